"""Programs as variants."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest
from outside import borrowing_venv, planned, run_trials
from studies import PRELUDE, survivors, wait_for, write
from support import experiment_file

from harness import InputError

SCRIPT = """
import json, os, subprocess, sys, time
import gymnasium as gym
from its_settings import ACTION

case, env_id, eval_id, seed, steps, *rest = sys.argv[1:]

def play(env, steps, action=ACTION):
    env.reset(seed=int(seed))
    for _ in range(steps):
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            yield info
            env.reset()

if case == "fails":
    print("Starting.")
    raise ValueError("the batch is too large")
if case == "hangs":
    list(play(gym.make(env_id), 10))
    time.sleep(1000)
if case == "ignores":
    env_id = "CartPole-v1"
if case == "endless":
    steps = 10**9
if case in ("leaves", "stays"):
    daemon = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    print(os.getpid(), daemon.pid, file=open("pids", "w"), flush=True)
    time.sleep(1000 * (case == "stays"))
if case == "reads":
    print(os.environ.get("ITS_LEVEL"), open(os.path.dirname(__file__) + "/data.txt").read(), __import__("its_part"))
if case == "vector":
    envs = gym.make_vec(env_id, 2, "async")
    envs.reset(seed=0)
    for _ in range(int(steps) // 2):
        envs.step([0, 0])
    sys.exit()
options = {"options": {"sutton_barto_reward": True}, "frames": {"frameskip": 1}}.get(case, {})
list(play(gym.make(eval_id), 50))
env = gym.wrappers.RecordEpisodeStatistics(gym.make(env_id, **options))
returns = [info["episode"]["r"] for info in play(gym.wrappers.TransformReward(env, lambda reward: 0.0), int(steps))]
told = {"returns": returns, "rest": rest, "limit": env.spec.max_episode_steps, "shape": env.observation_space.shape}
told |= {"threads": os.getenv("OMP_NUM_THREADS"), "has_harness": "harness" in sys.modules, "prefix": sys.prefix}
json.dump(told, open("told.json", "w"))
print("All done.")
os._exit(0)
"""
LOGS = """
echo time/total_timesteps,rollout/ep_rew_mean > progress.csv
for row in $(seq $3); do echo ${row}00,$row.5 >> progress.csv; done
"""
COMMANDS = """
class Script(Command):
    case: str = "plain"
    python: str = "python"
    words: tuple = ()
    command = "{python} {here}/script.py {case} {env} {eval_env} {seed} {steps} {words}"

class Wide(Script):
    cores = 3

    def train(self, run):
        super().train(run)
        assert (run.folder / "told.json").exists()
        return lambda observation: 0

class Logging(Command):
    rows: int
    command = "sh {here}/logs.sh {env_id} {seed} {rows}"

class Evaluating(Logging):
    columns = {"eval_return": "rollout/ep_rew_mean"}

def on(env, steps=500, **variants):
    return Experiment(variants=variants, envs=[env], steps=steps, seeds=1, evaluation=Evaluation(episodes=2))
"""


def project(folder, source):
    for name, text in {
        "script.py": SCRIPT,
        "its_settings.py": "ACTION = 0",
        "its_part.py": "",
        "data.txt": "1",
        "logs.sh": LOGS,
    }.items():
        if not (folder / name).exists():
            (folder / name).write_text(text)
    return experiment_file(folder, PRELUDE + COMMANDS + textwrap.dedent(source))


def told(trial):
    assert trial.status == "finished", trial.log
    return json.loads((trial.folder / "files/told.json").read_text())


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("a project; of {mine}"), list(sys.path)
    borrowing_venv(folder / "its venv")
    source = f"""
    cases = {{case: Script(case=case) for case in "fails ignores endless leaves reads vector options".split()}}
    experiment = on(
        Env("CartPole-v1", options={{"max_episode_steps": 9}}), **cases, wide=Wide(),
        logs=Logging(rows=7), few_logs=Logging(rows=2), no_logs=Logging(rows=0), named=Evaluating(rows=5),
        plain=Script(words=("a b; $HOME", 2)), other=Script(python={str(folder / "its venv/bin/python")!r}),
    )
    """
    file = project(folder, source)
    yield run_trials(file, folder / "results") | {"file": file, "results": folder / "results"}
    sys.path[:] = path


@pytest.mark.parametrize("label", ["plain", "other"])
def test_the_raw_episodes_are_recorded_though_the_script_closes_nothing(trials, label):
    trial = trials[label]
    assert trial.episode_rows[:, 1].tolist() == told(trial)["returns"]
    assert (trial.steps, trial.notes, told(trial)["limit"], trial.episode_rows[:, 2].max()) == (500, [], 9, 9)
    assert not told(trial)["has_harness"]
    assert "All done." in trial.log


def test_a_value_stays_one_word(trials):
    assert trials["plain"].provenance["command"].startswith("{python} {here}/script.py {case}")
    assert told(trials["plain"])["rest"] == ["a b; $HOME", "2"]


def test_another_virtual_environments_versions_are_recorded(trials):
    assert told(trials["other"])["prefix"].endswith("its venv")
    assert set(trials["other"].provenance["trainer"]) == {"python", "gymnasium"}
    assert {"gymnasium", "numpy"} < set(trials["other"].trial["program"]["packages"])


def test_it_has_one_thread_unless_it_declares_cores(trials):
    assert [(told(trials[one])["threads"], trials[one].processes) for one in ("plain", "wide")] == [("1", 1), ("3", 3)]


def test_a_subclass_can_return_a_policy(trials):
    assert [step for step, _ in trials["wide"].evaluations] == [500]


def test_a_vector_made_by_id_is_recorded(trials):
    assert trials["vector"].episodes > 45
    assert 440 < trials["vector"].steps < 460  # of 500, since a tenth went on resets


def test_a_script_that_ignores_its_budget_is_stopped(trials):
    assert trials["endless"].episode_rows.tolist() == trials["plain"].episode_rows.tolist()
    assert (trials["endless"].steps, "was stopped" in trials["endless"].note) == (10_500, True)


def test_other_options_are_noted(trials):
    assert "sutton_barto_reward=True, which the experiment does not give" in trials["options"].note


def test_a_crash_has_its_cause(trials):
    assert trials["fails"].cause.endswith("its command ended with status 1: ValueError: the batch is too large")
    assert "Starting." in trials["fails"].log
    assert "must pass that id to `gymnasium.make`" in trials["ignores"].cause


def test_a_program_without_gymnasium_is_scored_from_its_logs(trials):
    trial = trials["logs"]
    assert (trial.training_score, trial.scored_from, trial.steps, trial.notes) == (5.5, "means", 700, [])
    assert trial.inputs == {}
    assert (trials["named"].training_score, trials["named"].scored_from) == (5.5, "evaluations")
    assert (trial.curve_steps[-1], trial.curves["return"][-1]) == (500, 5.5)
    assert "ended after 40% of its budget" in trials["few_logs"].note
    assert "so it is scored from its logs, but" in trials["no_logs"].cause


def test_nothing_outlives_it(trials):
    assert not any(map(psutil.pid_exists, map(int, (trials["leaves"].folder / "files/pids").read_text().split())))


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("script.py", "\n# A comment.", None),
        ("script.py", "\nprint()", "8 trials are stale: script.py changed."),
        ("its_settings.py", "\nACTION = 1", "8 trials are stale: its_settings.py changed."),
        ("its_part.py", "\nX = 1", "1 trial is stale: its_part.py changed."),
        ("data.txt", "2", "1 trial is stale: data.txt changed."),
    ],
)
def test_what_it_imports_and_reads_makes_it_stale(trials, name, text, why):
    path = trials["file"].path.with_name(name)
    before = path.read_text()
    try:
        path.write_text(before + text)
        assert planned(trials["file"], trials["results"], save=False).stale == ([why] if why else [])
    finally:
        path.write_text(before)


def test_a_variable_that_it_reads_is_an_input(trials):
    assert {name for name in trials["reads"].inputs if name.startswith("$")} == {"$ITS_LEVEL"}


def test_a_package_of_its_virtual_environment_is_in_its_key(tmp_path):
    packages = borrowing_venv("venv")
    (tmp_path / "its_settings.py").write_text("import its_library")
    (packages / "its_library.py").touch()
    (info := packages / "its_library-1.dist-info").mkdir()
    (info / "RECORD").write_text("its_library.py,,")
    file, versions = (
        project(tmp_path, f"experiment = on('CartPole-v1', a=Script(python='{tmp_path}/venv/bin/python'))"),
        [],
    )
    for version in "12":
        (info / "METADATA").write_text(f"Name: its-library\nVersion: {version}")
        versions += [
            job.trial.identity["program"]["packages"]["its-library"] for job in planned(file).current.trials.values()
        ]
    assert versions == ["1", "2"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "needs a line such as command ="),
        ("command = 'no-such-program {env}'", "no-such-program is not there"),
        ("command = 'python {here}/scrpt.py {env}'", "Did you mean '.*script.py'"),
        ("command = 'python script.py {env}'", "write {here}/script.py for script.py"),
        ("command = 'python {here}/script.py --data=data.txt'", "write {here}/data.txt"),
        ("command = 'python {here}/script.py {sed}'", "Unknown placeholder 'sed'. Did you mean 'seed'"),
        ("command = 'python {here}/script.py {env} > out'", "without a shell"),
        ("command = 'python {here}/script.py \"{env}'", "No closing quotation"),
        ("command = 'python {here}/script.py {env'", "for plain braces"),
        ("rate: float = 1; command = 'python {here}/script.py {env}'", "no {rate}, so that field would change nothing"),
        ("steps: int = 1; command = 'python {here}/script.py {steps}'", "a field cannot have that name"),
        ("command = '{here}/bare/bin/python {here}/script.py {env}'", "its Python has no Gymnasium"),
    ],
)
def test_a_fault_shows_before_any_trial(tmp_path, body, message):
    if "bare" in body:
        borrowing_venv("bare", lend=False)
    with pytest.raises(InputError, match=f"Cannot run 'mine' on CartPole-v1: .*{message}"):
        planned(project(tmp_path, f"class Mine(Command):\n    {body}\nexperiment = on('CartPole-v1', mine=Mine())"))


def test_a_command_has_no_evaluation_to_be_scored_on(tmp_path):
    source = "experiment = Experiment(variants={'a': Script()}, envs='CartPole-v1', steps=9, score='evaluation')"
    with pytest.raises(InputError, match="no policy to evaluate"):
        planned(project(tmp_path, source))


def test_another_virtual_environment_takes_only_registered_ids(tmp_path):
    borrowing_venv("venv")
    with pytest.raises(InputError, match="only registered ids, and this environment is made by your own code"):
        planned(project(tmp_path, f"experiment = on(MatchTheSign, a=Script(python='{tmp_path}/venv/bin/python'))"))


DOUBLED = """
import gymnasium as gym
def doubled(env=None):
    return gym.wrappers.TransformReward(env or gym.make("CartPole-v1"), lambda reward: 2 * reward)
"""


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("env", "python"),
    [("Env('CartPole-v1', wrapper=doubled)", "python"), ("'its_envs:Doubled-v0'", "{}/venv/bin/python")],
)
def test_the_users_own_environment_reaches_the_script(tmp_path, env, python):
    borrowing_venv("venv")
    Path("its_envs.py").write_text(f"{DOUBLED}\ngym.register('Doubled-v0', doubled)")
    source = f"{DOUBLED}\nexperiment = on({env}, a=Script(python={python.format(tmp_path)!r}))"
    trial = run_trials(project(tmp_path, source))["a"]
    assert trial.episode_rows[:, 1].tolist() == told(trial)["returns"] == (2 * trial.episode_rows[:, 2]).tolist()
    assert trial.notes == []


@pytest.mark.matrix
def test_an_atari_game_is_raw_and_a_step_is_four_frames(tmp_path):
    game = "Env('ALE/Breakout-v5', options={'max_num_frames_per_episode': 200})"
    source = f"experiment = on({game}, 400, a=Script(), b=Script(case='frames'))"
    trials = run_trials(project(tmp_path, source))
    assert told(trials["a"])["shape"] == [210, 160, 3]
    assert (trials["a"].steps, trials["b"].steps) == (400, 100)
    assert (
        np.unique(trials["a"].episode_rows[:, 2]).tolist() == np.unique(trials["b"].episode_rows[:, 2]).tolist() == [50]
    )


@pytest.mark.matrix
def test_a_hang_is_a_crash_whose_log_shows_where(tmp_path, monkeypatch):
    file = project(tmp_path, "experiment = on('CartPole-v1', a=Script(case='hangs'))")
    monkeypatch.setenv("HARNESS_STALL_SECONDS", "20")
    trial = run_trials(file)["a"]
    assert "no sign of life for 20 seconds" in trial.cause
    assert f'script.py", line {SCRIPT.splitlines().index("    time.sleep(1000)") + 1}' in trial.log


@pytest.mark.matrix
def test_nothing_outlives_a_command_that_is_killed(tmp_path, start):
    project(tmp_path, "experiment = on(Env('CartPole-v1', anchors=(0, 1)), a=Script(case='stays'))")
    command = start("run", "study.py", "--no-mlflow")
    wait_for(lambda: any(path.read_text() for path in tmp_path.glob("results/_trials/*/files/pids")), command)
    family = psutil.Process(command.pid).children(recursive=True)
    assert set(map(int, next(tmp_path.glob("results/_trials/*/files/pids")).read_text().split())) < {
        one.pid for one in family
    }
    os.kill(command.pid, signal.SIGKILL)
    assert survivors(family) == []


@pytest.mark.matrix
@pytest.mark.usefixtures("without_curves")
def test_it_runs_on_a_cluster_and_verifies(tmp_path, harness):
    project(tmp_path, "experiment = on(Env('CartPole-v1', anchors=(0, 1)), a=Script())")
    done = harness("run", "study.py", "--cluster", "local", "--jobs", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    (folder,) = tmp_path.glob("results/_trials/*")
    assert (folder / "files/told.json").exists()
    assert f"/root{tmp_path}/script.py" in (folder / "log.txt").read_text()
    assert "ran on python" in Path("results/study/report.html").read_text()
    assert "1 trial done and 0 missing" in harness("show", "study.py").stdout
    assert "1 of 1 match" in harness("verify", "study", "--file", "study.py").stdout


@pytest.mark.matrix
@pytest.mark.usefixtures("without_curves")
def test_tune_finds_a_scripts_learning_rate(harness):
    script = """
    import sys, gymnasium as gym
    env, rate = gym.make(sys.argv[1]), float(sys.argv[3])
    observation, _ = env.reset(seed=int(sys.argv[2]))
    for _ in range(500):
        observation, _, *ends, _ = env.step(int(rate > 1e-3 and observation[2] > 0))
        observation = env.reset()[0] if any(ends) else observation
    """
    Path("learn.py").write_text(textwrap.dedent(script))
    write("""
class Learn(Command):
    learning_rate: LearningRate = 1e-4
    command = "python {here}/learn.py {env} {seed} {learning_rate}"
experiment = Experiment(variants={"learn": Learn()}, envs=[Env("CartPole-v1", anchors=(0, 50))], steps=500)
""")
    options = "--search learning_rate=1e-4,1e-2 --trials 2 --seeds 1 --test-seeds 1 --jobs 1 --no-mlflow"
    assert harness("tune", "study.py", *options.split()).returncode == 0
    assert "0.01" in Path("results/study-tuned/winner.py").read_text()


def test_metrics_are_recorded_in_a_script_and_in_its_policys_evaluation(tmp_path):
    source = """
    envs, metric = [Env("Taxi-v4", options={"max_episode_steps": 7})], Metric("prob", reduce="sum")
    experiment = Experiment(variants={"a": Wide()}, envs=envs, steps=70, seeds=1, metric=metric)
    """
    trial = run_trials(project(tmp_path, source))["a"]
    assert np.load(trial.folder / "history.npz")["metrics/sum_prob"].tolist() == [7] * 10
    assert trial.info_keys == ["action_mask", "prob"]
    assert [(step, tally.total / tally.given) for step, tally in trial.metrics["sum_prob"].evaluations] == [(70, 7)]
