from dataclasses import replace

import numpy as np
import pytest
from support import TINY_PPO, run, task_of

from harness.envs import classic_steps
from harness.envs.classic_steps import CLASSIC_STEPS
from harness.envs.mujoco_steps import MUJOCO_STEPS
from harness.envs.native import agrees, native_step

NAMES = [*CLASSIC_STEPS, *MUJOCO_STEPS]


@pytest.mark.parametrize("name", NAMES)
def test_each_native_step_is_gymnasiums(name):
    task = task_of(name)
    assert agrees(native_step(task), task, steps=3000)


@pytest.mark.parametrize("name", ["MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"])
def test_so_it_is_at_goals_that_random_play_never_reaches(name):
    task = task_of(name)
    native, env, reference = native_step(task), task.make(), task.make().unwrapped
    sim, (observation, _), terminated = native.attach(env), reference.reset(seed=0), False
    for _ in range(500):
        sim.qpos[:] = reference.state
        push = 1 if observation[-1] >= 0 else -1  # along the motion, which pumps energy in
        action = np.float32([push + 1 if task.spaces.discrete else push])
        expected, expected_reward, terminated, _, _ = reference.step(task.spaces.decode(action))
        assert native.step(sim, action, observation) == (pytest.approx(expected_reward), terminated)
        np.testing.assert_allclose(observation, expected, atol=1e-6)
        if terminated:
            break
    assert terminated


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Hopper-v5", "Reacher-v5"])
def test_training_sees_the_same_episodes_either_way(name):
    limit = task_of(name).spec.max_episode_steps
    algorithm = TINY_PPO.replace(horizon=600)
    native, python = run(algorithm, name, 600), run(algorithm, name, 600, max_episode_steps=limit)
    assert (native.native, python.native) == (True, False)
    np.testing.assert_allclose(native.history.episodes(), python.history.episodes(), rtol=1e-5)


def test_a_customised_environment_has_no_native_step():
    assert native_step(task_of("Hopper-v5", ctrl_cost_weight=0.5)) is None


def test_the_check_notices_a_difference():
    task = task_of("Hopper-v5")
    assert not agrees(replace(native_step(task), step=MUJOCO_STEPS["Walker2d-v5"]), task)


def test_a_step_that_differs_gives_way_with_a_note(monkeypatch):
    monkeypatch.setitem(CLASSIC_STEPS, "MountainCar-v0", classic_steps.continuous_mountain_car)
    outcome = run(TINY_PPO, "MountainCar-v0", 200)
    assert not outcome.native
    assert "differs from Gymnasium's" in outcome.history.notes[0]
    assert outcome.history.episodes().tolist() == [[200, -200, 200]]


def test_mujoco_leaves_no_log_and_no_noise(tmp_path, capfd):
    run(TINY_PPO, "HalfCheetah-v5", 10)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
