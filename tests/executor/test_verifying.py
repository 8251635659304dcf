import json
import sys
from pathlib import Path

import pytest
from stored import CRASHED, store
from studies import files, write

from harness import InputError
from harness.executor.recorded import task_today
from harness.store.records import NUMERICS_VERSION

STUDY = """
class Scaled(Objective):
    def __call__(self, step):
        return {} * step.ratio * step.advantage + step.ratio**2

experiment = study(clip=TINY, mine=TINY.replace(objective=Scaled()))
"""


def test_verify_says_which_trials_repeat_and_what_differs(harness):
    write(STUDY.format(1))
    harness("run", "study.py", "--no-mlflow", "--jobs", 1)
    for path in Path().glob("results/_trials/*/summary.json"):
        summary = json.loads(path.read_text())
        summary["provenance"]["versions"]["torch"] = "1.0"
        path.write_text(json.dumps(summary))
    before = files("results", "summary.json")
    assert "--file" in harness("verify", "study").stderr

    write(STUDY.format(-1))
    done = harness("verify", "study", "--all", "--file", "study.py", "--jobs", 1)
    clip, mine = done.stdout.split("mine on MatchTheSign, seed 0: DOES NOT MATCH")
    assert "clip on MatchTheSign, seed 0: matches bit for bit, although\n    torch was 1.0, and is now 2." in clip
    assert "the code of Scaled was" in mine
    assert "numerics" not in done.stdout
    assert (done.returncode, files("results", "summary.json")) == (1, before)


def test_a_trial_of_other_numerics_is_done_and_verify_names_them(harness):
    write("experiment = study(clip=TINY)")
    harness("run", "study.py", "--no-mlflow", "--jobs", 1)
    (path,) = Path().glob("results/_trials/*/summary.json")
    summary = json.loads(path.read_text())
    assert summary.pop("numerics") == NUMERICS_VERSION
    path.write_text(json.dumps(summary | {"outcome": "rounded otherwise"}))
    assert "1 trial done and 0 missing" in harness("show", "study.py").stdout
    done = harness("verify", "study", "--file", "study.py", "--jobs", 1)
    assert f"version 1 of rl-harness's numerics, and this is version {NUMERICS_VERSION}." in done.stdout
    assert done.returncode == 1


def test_what_cannot_repeat_is_not_run(harness):
    store({"a": {"E": [{"score": 1, "mode": "processes", "workers": 2}, CRASHED]}}, {"E": 0})
    assert "never repeat exactly" in harness("verify", "study").stderr
    assert "seed 1 crashed" in harness("verify", "study", "--seed", 1).stderr


def test_a_record_cannot_have_a_module_imported(harness):
    Path("planted.py").write_text("open('ran', 'w').close()")
    store({"a": {"E": [1]}}, {"E": 0})
    (path,) = Path().glob("results/_trials/*/summary.json")
    summary = json.loads(path.read_text())
    summary["trial"]["env"] = {"id": "planted:Task-v0"}
    path.write_text(json.dumps(summary))
    path.with_name("policy.safetensors").touch()
    assert [harness(command, "study").returncode for command in ("verify", "play")] == [2, 2]
    assert not Path("ran").exists()


def test_a_module_is_imported_once_the_user_names_it():
    Path("typed.py").write_text("import gymnasium as gym; gym.register('Typed-v0', lambda: gym.make('CartPole-v1'))")
    sys.path.append(str(Path.cwd()))
    with pytest.raises(InputError, match="--env typed:Typed-v0"):
        task_today("typed:Typed-v0", {"id": "Typed-v0"}, None, None)
    assert task_today("typed:Typed-v0", {"id": "Typed-v0"}, None, "typed:Typed-v0").spec.id == "Typed-v0"
