"""The environments of the optional packages: their ids, their seeds and their checkpoints."""

import copy
import importlib.util

import numpy as np
import pytest
from support import TINY_PPO, run, task_of

from harness import CNN, Env, InputError
from harness.envs.task import resolve
from harness.registry.notation import parse_assignments
from harness.rollout.restoring import RestorableEnv
from harness.snapshots.encoding import decode, encode

GAMES = [f"MinAtar/{game}-v0" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")]
SWING_UP = "dm_control/cartpole-swingup-v0"


@pytest.mark.parametrize(
    ("env", "extra"),
    [("MinAtar/Breakout-v1", "minatar"), (SWING_UP, "dm-control"), ("MiniGrid-Empty-5x5-v0", "minigrid")],
)
def test_a_missing_extra_gets_the_command_that_installs_it(env, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf"pip install 'rl-harness\[{extra}\]'"):
        resolve(Env(env))


def play(env, spaces, start, stop):
    """Each step's action is a function of its number."""
    seen = []
    for step in range(start, stop):
        rng = np.random.default_rng(step)
        action = rng.integers(spaces.action_size, size=1) if spaces.discrete else rng.uniform(*spaces.bounds)
        observation, reward, terminated, truncated, _ = env.step(action.astype(np.float32))
        seen.append([*spaces.encode(observation), reward, terminated, truncated])
        if terminated or truncated:
            env.reset(None)
    return np.array(seen, float)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((game, {"max_episode_steps": 60}) for game in GAMES), (SWING_UP, {"task_kwargs": {"time_limit": 0.6}})],
)
def test_an_environment_that_is_restored_in_a_later_episode_goes_on_as_the_unbroken_one(name, options):
    task = task_of(name, **options)

    def started(seed):
        (env := RestorableEnv(task.make(), task.spaces)).reset(seed)
        return env

    expected = play(started(1), task.spaces, 0, 400)
    assert not np.array_equal(play(started(2), task.spaces, 0, 400), expected)
    env = started(1)
    assert np.array_equal(play(env, task.spaces, 0, 170), expected[:170])
    (restored := started(1)).load_state_dict(decode(copy.deepcopy(encode(env.state_dict()))))
    assert np.array_equal(play(restored, task.spaces, 170, 400), expected[170:])


def test_the_time_limit_of_deepmind_control_is_a_truncation_and_its_simulator_is_in_the_key():
    task = task_of(SWING_UP)
    (env := RestorableEnv(task.make(), task.spaces)).reset(0)
    terminated, truncated = play(env, task.spaces, 0, 1000)[:, -2:].T
    assert not terminated.any()
    assert truncated.nonzero()[0].tolist() == [999]
    assert {"dm_control", "mujoco", "shimmy"} <= task.identity["versions"].keys()


def test_on_a_small_image_an_unfit_network_is_told_which_to_set():
    assert ["network=CNN.small()" in note for note in run(TINY_PPO, GAMES[1], 64).history.notes] == [True]
    with pytest.raises(InputError, match=r"too small .* network=CNN.small\(\)"):
        run(TINY_PPO.replace(network=CNN()), GAMES[1], 64)
    outcome = run(TINY_PPO.replace(parse_assignments(["network=CNN.small()"])), GAMES[1], 64)
    assert outcome.history.notes == []
    assert {(16, 4, 3, 3), (128, 16 * 8 * 8)} <= {tuple(one.shape) for one in outcome.agent.parameters()}
