"""When a stored trial is reused and when it is trained again, with real processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from studies import files, runs, write

from harness import execution, load_policy, load_results, run_experiment

# Its score is its reward, to which each thing that it reads adds a digit, and only once the probe is over.
READER = """
import pydoc
from concurrent.futures import ThreadPoolExecutor
import loaded_early
from harness.envs.known_answers import DelayedReward

class Reader(DelayedReward):
    steps = 0

    def step(self, action):
        self.steps += 1
        observation, _, *rest = super().step(action)
        if self.steps < 60:
            return observation, 0.0, True, False, {}
        Path("scratch.txt").write_text(str(time.time()))
        Path("scratch.txt").read_text()
        if self.steps > 700 and not Path("go on").exists():
            raise KeyError("as asked")
        with ThreadPoolExecutor() as pool:
            reward = int(pool.submit(Path("".join(["rew", "ard.txt"])).read_text).result())
        reward += 10 * int(os.environ.get("TENS", 0)) + 100 * pydoc.locate("hundreds").DIGIT
        return observation, float(reward + pydoc.locate("loaded_early.digit")()), True, False, {}

experiment = study([Env(Reader, anchors=(0, 1))], a=TINY).override(steps=192)
"""


@pytest.fixture
def reader():
    sys.modules.pop("loaded_early", None)
    Path("unused.txt").write_text("read on loading")
    Path("loaded_early.py").write_text("with open('unused.txt') as file:\n    X = file.read()\ndigit = lambda: 0")
    Path("reward.txt").write_text("1")
    Path("hundreds.py").write_text("DIGIT = 1")
    return write(READER)


def test_what_a_trial_read_is_compared_before_it_is_reused(harness, reader, monkeypatch):
    def score(*options):
        done = harness("run", "study.py", "--no-mlflow", "--jobs", 1, *options)
        return runs()["score"][0], re.search(r"(\d) trials? to run", done.stderr)[1], done.stderr

    assert score()[:2] == (101, "1")
    Path("hundreds.py").write_text("# a comment\nDIGIT = 1")
    Path("unused.txt").write_text("nothing uses it")
    assert score()[:2] == (101, "0")

    early = Path("loaded_early.py").read_text()
    Path("loaded_early.py").write_text(early.replace("lambda: 0", "lambda: 1"))
    assert "1 trial is stale: loaded_early.py changed." in harness("show", "study.py").stdout
    Path("loaded_early.py").write_text(early)
    Path("reward.txt").write_text("2")
    Path("hundreds.py").write_text("DIGIT = 23")
    monkeypatch.setenv("TENS", "4")
    why = "1 trial is stale: $TENS changed; reward.txt changed; hundreds.py changed."
    assert why in harness("show", "study.py").stdout
    result, count, remarks = score()
    assert (result, count, why in remarks) == (2342, "1", True)
    assert len(files("results", "summary.json")) == 2
    assert b'"4"' not in b"".join(files("results", "summary.json").values())

    Path("reward.txt").write_text("1")
    Path("hundreds.py").write_text("DIGIT = 1")
    monkeypatch.delenv("TENS")
    assert score()[:2] == (101, "0")

    harness("pack", "study")
    shutil.rmtree("results/_trials")
    Path("reward.txt").unlink()
    assert score()[:2] == (101, "0")
    assert "taken on trust, since what they read is not here to compare: reward.txt" in load_results("study").notes[0]


def test_a_checkpoint_of_other_data_is_not_taken_up(harness, reader, monkeypatch):
    monkeypatch.setenv("HARNESS_CHECKPOINT_SECONDS", "1e-9")
    assert harness("run", "study.py", "--no-mlflow", "--steps", 800).returncode == 1
    assert files("results", "checkpoint.zip")
    Path("go on").touch()
    Path("reward.txt").write_text("2")
    done = harness("run", "study.py", "--no-mlflow", "--steps", 800)
    assert "starts over, since its checkpoint is of no use: reward.txt has changed" in done.stderr
    assert runs()["mean_return"][0] == pytest.approx(102 * 741 / 800)


def test_fresh_trains_again_and_keeps_the_old_record_until_the_new_is_whole(harness):
    Path("value").symlink_to("1")  # which is read where Python does not see it
    write("""
class Linked(MatchTheSign):
    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        return super().step(action)[0], 1 / float(os.readlink("value")) if self.steps > 60 else 0.0, True, False, {}

experiment = study([Env(Linked, anchors=(0, 1))], a=TINY).override(steps=192)
""")

    def score(value, *options):
        Path("value").unlink()
        Path("value").symlink_to(value)
        return harness("run", "study.py", "--no-mlflow", *options).returncode, runs()["score"][0]

    assert score("1") == (0, 1)
    first = files("results", "policy.safetensors")
    assert score("0", "--fresh") == (1, 1)
    assert "its earlier record stands" in load_results("study").notes[0]
    assert score("2", "--fresh") == score("4") == (0, 0.5)
    assert first.items() < files("results", "policy.safetensors").items()


def test_run_and_show_say_which_code_or_setting_changed(harness):
    source = "from stale_helper import Mine\nexperiment = study(a=TINY.replace(objective=Mine()))"
    helper = "from harness import *\nclass Mine(Objective):\n    def __call__(self, step):\n        return step.ratio"
    Path("stale_helper.py").write_text(helper)
    write(source)
    harness("run", "study.py", "--no-mlflow")
    assert "stale" not in harness("show", "study.py", "--seeds", 2).stdout.replace("stale_helper", "")
    assert "1 trial is stale: it is set to gamma=0.5." in harness("show", "study.py", "--set", "gamma=0.5").stdout
    Path("stale_helper.py").write_text(helper + " * 2")
    del sys.modules["stale_helper"]
    assert "1 trial is stale: stale_helper.py changed (Mine)." in harness("show", "study.py").stdout
    del sys.modules["stale_helper"]


def test_a_scripts_present_values_and_patches_reach_its_trials_and_their_keys():
    Path("scales.py").write_text("SCALES = {'reward': 1}\ndef scaled(reward):\n    return SCALES['reward'] * reward")
    Path("script.py").write_text("""
import json, gymnasium as gym, scales
from gymnasium.envs.classic_control import MountainCarEnv
from harness import *

class Paid(gym.RewardWrapper):
    def reward(self, reward):
        return SIGN * scales.scaled(1.0) + self.unwrapped.metadata["render_fps"] - 30

def result():
    env = Env("MountainCar-v0", wrapper=Paid, options={"max_episode_steps": 1}, anchors=(0, 1))
    experiment = Experiment(variants={"a": PPO(epochs=1)}, envs=[env], seeds=1, steps=8)
    frames = run_experiment(experiment, "script", jobs=1, mlflow=False)
    return frames.runs["key"][0], frames.runs["score"][0], frames.notes

SIGN = 1
results = [result()]
SIGN = -1
scales.SCALES["reward"] = 2
for name, value in {"metadata": {**MountainCarEnv.metadata, "render_fps": 130}}.items():
    setattr(MountainCarEnv, name, value)
open("found.json", "w").write(json.dumps([*results, result()]))
""")
    subprocess.run([sys.executable, "script.py"], check=True)
    (first_key, first, _), (second_key, second, notes) = json.loads(Path("found.json").read_text())
    assert (first, second) == (1, 98)
    assert first_key != second_key
    assert any("`SCALES` had its value in the process that started the trial" in note for note in notes)


def test_a_command_reports_its_own_plan_though_another_took_its_name(harness, monkeypatch):
    file = write("experiment = study([Env(MatchTheSign, anchors=(0, 1))], slow=TINY, fast=TINY.replace(epochs=1))")
    run_shown = execution.run_shown

    def with_a_rival(*arguments):
        monkeypatch.setattr(execution, "run_shown", run_shown)
        run_experiment(file.load().override(variants=["fast"]), "study", mlflow=False)
        return run_shown(*arguments)

    monkeypatch.setattr(execution, "run_shown", with_a_rival)
    done = harness("run", "study.py", "--no-mlflow", "--variants", "slow")
    assert "Another command has used the name study" in done.stderr
    assert runs()["variant"].tolist() == load_results("study").runs["variant"].tolist() == ["slow"]
    assert "slow" in done.stdout.split("Normalized score")[-1]


def test_a_policy_of_users_code_from_an_earlier_version_plays(harness, caplog):
    write("class Mine(MatchTheSign):\n    pass\nexperiment = study([Env(Mine, anchors=(0, 1))], a=TINY)")
    harness("run", "study.py", "--no-mlflow")
    (path,) = Path("results").glob("_trials/*/summary.json")
    summary = json.loads(path.read_text())
    summary["trial"]["env"]["code"] = "as bytecode gave it"
    del summary["sources"], summary["inputs"]
    path.write_text(json.dumps(summary))
    assert load_policy("study", experiment="study.py").evaluate() == runs()["eval_score"][0]
    assert "it is not checked that Mine is as it was" in caplog.text


def test_a_late_mismatch_starts_the_trial_over_on_eager_in_a_clean_process(harness):
    write("""
from harness.compiler.program import MismatchError

starts = []

class Departs(PPO):
    def train(self, agent, run):
        starts.append(run.seed)
        if run.compile(len) is not len:
            raise MismatchError("`update` departed from eager.")
        run.measure("Starts", what="in this process", count=len(starts))
        super().train(agent, run)

experiment = study([Env(MatchTheSign, anchors=(0, 1))], a=Departs(**dict(TINY)))
""")
    done = harness("run", "study.py", "--no-mlflow", "--engine", "compiled")
    assert (done.returncode, "starts over on the eager engine" in done.stderr) == (0, True)
    (summary,) = map(json.loads, files("results", "summary.json").values())
    assert summary["notes"] == ["`update` departed from eager."]
    assert summary["measurements"]["Starts"][0]["count"] == 1
