"""The real Stable-Baselines3 as a variant."""

import importlib.util
import re
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from outside import planned, run_trials
from studies import write

from harness import InputError

MONITORED = """
from stable_baselines3 import A2C as Theirs
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

class Monitored(Trainer):
    start: str | None = None

    def train(self, run):
        makers = [lambda i=i: Monitor(run.make_env(), str(run.folder / str(i))) for i in range(2)]
        envs = SubprocVecEnv(makers, self.start) if self.start else DummyVecEnv(makers)
        Theirs("MlpPolicy", VecNormalize(envs), n_steps=50, seed=run.seed).learn(run.budget)

variants = {"alone": Monitored(), "processes": Monitored(start=%r)}
experiment = Experiment(variants=variants, envs=["Hopper-v5"], steps=600, seeds=1)
"""


@pytest.mark.parametrize("start", ["fork", pytest.param("forkserver", marks=pytest.mark.matrix)])
def test_our_record_equals_its_monitors_episode_by_episode(start):
    for trial in run_trials(write(MONITORED % start)).values():
        logs = [pd.read_csv(path, skiprows=1) for path in trial.folder.glob("files/*monitor.csv")]
        theirs = pd.concat(log.assign(step=2 * log["l"].cumsum()) for log in logs).sort_values(["step", "r"])
        assert len(theirs) > 10
        np.testing.assert_allclose(trial.episode_rows, theirs[["step", "r", "l"]], rtol=0, atol=1e-6)  # it rounds
        assert trial.provenance["trainer"].keys() == {"python", "stable-baselines3"}


@pytest.mark.matrix
def test_each_preset_trains_for_its_budget_and_is_evaluated():
    source = """
small = {"net_arch": (8,), "anneal_learning_rate": True}
on_policy, off_policy = small | {"n_steps": 64, "normalize": True}, small | {"batch_size": 8}
variants = {name: preset(f"sb3-{name}").replace(on_policy if name in ("ppo", "a2c") else off_policy) for name in %r}
experiment = Experiment(variants=variants, envs=[%r], steps=210, seeds=1, evaluation=Evaluation(episodes=1, every=100))
"""
    trials = run_trials(write(source % (["ppo", "sac", "td3"], "Pendulum-v1")))
    trials |= run_trials(write(source % (["a2c", "dqn"], "CartPole-v1")))
    for trial in trials.values():
        assert (trial.status, trial.notes) == ("finished", []), trial.log
        assert trial.steps in (210, 211)
        assert [step for step, _ in trial.evaluations] == [100, 200, 210]
        assert "n_updates" in trial.curves
        assert (trial.folder / "files/policy.pt").exists()


@pytest.mark.matrix
def test_the_manuals_trainer_with_normalisation_and_a_callback_runs():
    page = (Path(__file__).parents[2] / "docs/trainers.md").read_text()
    method = re.search(r"```python\n(def train.*?)```", page, re.S)[1].replace(
        "seed=run.seed)\n", "seed=run.seed, n_steps=16)\n"
    )
    source = f"""
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
class Theirs(Trainer):
{textwrap.indent(method, "    ")}
experiment = study(["CartPole-v1"], a=Theirs())
"""
    trial = run_trials(write(source))["a"]
    assert (trial.status, trial.steps, trial.notes, len(trial.evaluations)) == ("finished", 128, [], 1), trial.log


@pytest.mark.matrix
def test_weights_that_are_not_finite_are_a_divergence():
    source = 'experiment = study(["Pendulum-v1"], a=preset("sb3-a2c").replace(learning_rate=1e37))'
    assert run_trials(write(source))["a"].status == "diverged"


def test_a_preset_refuses_actions_that_it_cannot_take():
    with pytest.raises(InputError, match="SB3SAC needs continuous actions"):
        planned(write('experiment = study(a=preset("sb3-sac"))'))


def test_the_extra_is_named_if_it_is_missing(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "stable_baselines3" else find(name))
    with pytest.raises(InputError, match=r"rl-harness\[sb3\]"):
        planned(write('experiment = study(a=preset("sb3-ppo"))'))
