"""Resuming on each kind of environment and engine. The conformance suite does so for each preset."""

import enum
import itertools
import math
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from quick import quick
from support import TINY_PPO, task_of

from harness import A2C, CNN, MLP, PPO, Env, Evaluation, Memory, preset
from harness.conformance.resuming import MemoryFile, fault_in_resuming, findings
from harness.envs.known_answers import Eventful, FindTheSquare
from harness.envs.task import resolve
from harness.registry.trial import Trial
from harness.store.checkpoint import CheckpointFile
from harness.training.checkpoints import CannotResumeError, Checkpoints
from harness.training.trial import train

TINY_CNN = CNN(convolutions=((2, 8, 8),), hidden=(8,))
PIXEL_DQN = preset("dqn-atari").replace(network=TINY_CNN, memory=Memory(size=100, batch=4, warm_up=20))


def trial_of(algorithm, task, steps, engine="eager"):
    return Trial(
        algorithm, task.identity, 0, steps, Evaluation(episodes=1, every=steps // 3, max_episode_steps=20), engine
    )


@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "engine"),
    [
        pytest.param(TINY_PPO, Env("Hopper-v5"), 1000, "compiled", id="native MuJoCo, compiled"),
        pytest.param(TINY_PPO, Env("Reacher-v5"), 1000, "eager", id="a goal drawn at each reset"),
        pytest.param(TINY_PPO, Env("Hopper-v5", options={"ctrl_cost_weight": 1}), 1000, "eager", id="MuJoCo in Python"),
        pytest.param(TINY_PPO, Env("FrozenLake-v1"), 1000, "eager", id="random transitions"),
        pytest.param(quick("sac")[0], Env("Pendulum-v1"), 500, "compiled", id="replay, compiled"),
        pytest.param(
            A2C(network=MLP(hidden=(8,)), actors=2, processes=True), Env("Acrobot-v1"), 500, "eager", id="remote actors"
        ),
        pytest.param(PIXEL_DQN, Env(FindTheSquare), 300, "eager", id="frames"),
        pytest.param(PIXEL_DQN, Env("ALE/Breakout-v5"), 400, "eager", id="Atari, sticky"),
    ],
)
def test_a_resumed_trial_ends_as_the_unbroken_one(algorithm, env, steps, engine):
    task, shelf = resolve(env), MemoryFile()
    trial = trial_of(algorithm, task, steps, engine)
    unbroken = train(trial, task, checkpoints=Checkpoints(shelf, seconds=0, check_steps=steps // 10))
    assert len(shelf.documents) >= 3
    assert findings(train(trial, task, checkpoints=Checkpoints(shelf, seconds=math.inf))) == findings(unbroken)
    assert findings(train(trial, task)) == findings(unbroken)


def test_real_workers_go_on_from_their_checkpoint(caplog):
    task, shelf = task_of("CartPole-v1"), MemoryFile()
    trial = trial_of(quick("a3c")[0].replace(mode="processes", workers=2), task, 3000)
    train(trial, task, checkpoints=Checkpoints(shelf, seconds=0))
    outcome = train(trial, task, checkpoints=Checkpoints(shelf, seconds=math.inf))
    assert "goes on from its checkpoint" in caplog.text
    assert 2000 < outcome.history.episodes()[:, 2].sum() <= outcome.steps < 3100


class Unseeded(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(size=observation.shape).astype(observation.dtype)


def test_an_environment_that_cannot_be_restored_is_named_in_the_record():
    task, shelf = resolve(Env("Pendulum-v1", wrapper=Unseeded)), MemoryFile()
    train(trial := trial_of(TINY_PPO, task, 1000), task, checkpoints=Checkpoints(shelf, seconds=0))
    resumed = train(trial, task, checkpoints=Checkpoints(shelf, seconds=math.inf))
    assert "could not be restored" in " ".join(resumed.history.notes)


class Forgetful(gym.RewardWrapper):
    """It counts steps across episodes, in an object that cannot be saved."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = itertools.count()

    def reward(self, reward):
        return reward * next(self.steps)


def test_state_that_outlasts_an_episode_is_never_resumed_in_silence():
    task = resolve(Env("Pendulum-v1", wrapper=Forgetful))
    assert "a count had changed, and cannot be saved" in fault_in_resuming(trial_of(TINY_PPO, task, 1500), task)


class Level(enum.Enum):
    EASY, HARD = 1, 2


class Moody(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.level, self.seen, self.torch = Level.EASY, set(), torch.Generator().manual_seed(0)
        self.numpy, self.python = np.random.RandomState(0), random.Random(0)

    def reward(self, reward):
        self.seen.add(self.python.randrange(10**6))
        self.level = Level.HARD if len(self.seen) == 250 else self.level
        return self.level.value + len(self.seen) + self.numpy.rand() + torch.rand((), generator=self.torch).item()


def test_generators_sets_and_enums_come_back():
    task, shelf = resolve(Env("Pendulum-v1", wrapper=Moody)), MemoryFile()
    unbroken = train(trial := trial_of(TINY_PPO, task, 1500), task, checkpoints=Checkpoints(shelf, seconds=0))
    resumed = train(trial, task, checkpoints=Checkpoints(shelf, seconds=math.inf))
    np.testing.assert_array_equal(resumed.history.episodes(), unbroken.history.episodes())
    assert Level.EASY.value == 1


class Counts(PPO):
    def train(self, agent, run):
        run.keep()
        for count, _ in enumerate(run.rollouts(agent.sampling(), 64)):
            run.log(late=count > 20)


def test_a_counter_that_was_not_kept_is_noticed_at_once():
    task = task_of("Pendulum-v1")
    assert "did not go on as it had" in fault_in_resuming(trial_of(Counts(), task, 1500), task)


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:200] + bytes(900) + data[1100:]])
def test_a_damaged_checkpoint_is_refused(damage):
    task, path = task_of(Eventful), Path("checkpoint.zip")
    trial = trial_of(TINY_PPO, task, 600)
    unbroken = train(trial, task, checkpoints=Checkpoints(shelf := CheckpointFile(path), seconds=0))
    shelf.abandon()
    assert findings(train(trial, task, checkpoints=Checkpoints(CheckpointFile(path)))) == findings(unbroken)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CannotResumeError):
        train(trial, task, checkpoints=Checkpoints(CheckpointFile(path)))
