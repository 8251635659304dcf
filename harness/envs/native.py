"""Choosing a native step for a task, and checking it against the installed Gymnasium first."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from harness.envs.classic_steps import CLASSIC_STEPS
from harness.envs.mujoco_steps import MUJOCO_STEPS, link_mujoco, view_of
from harness.envs.simulation import Doubles, NativeStep, Simulation
from harness.envs.task import Task

_CHECKED_STEPS = 200
_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


@dataclass(frozen=True)
class Native:
    """Steps a Gymnasium environment without Python. Resets stay Gymnasium's own, so starting states are too."""

    step: NativeStep
    is_mujoco: bool
    time_limit: int

    def attach(self, env: gym.Env[Any, Any]) -> Simulation:
        if self.is_mujoco:
            return view_of(env.unwrapped)
        env.reset(seed=0)
        return Simulation(np.zeros(len(env.get_wrapper_attr("state"))))

    def after_reset(self, env: gym.Env[Any, Any], sim: Simulation) -> None:
        if not self.is_mujoco:
            sim.qpos[:] = env.unwrapped.state  # type: ignore[attr-defined]

    def physics(self, env: Any, sim: Simulation) -> Doubles:
        """All that the next step depends on."""
        if not self.is_mujoco:
            return sim.qpos
        model, data = env.unwrapped.model, env.unwrapped.data
        mujoco.mj_getState(model, data, state := np.zeros(mujoco.mj_stateSize(model, _WHOLE_STATE)), _WHOLE_STATE)
        return state

    def set_physics(self, env: Any, sim: Simulation, state: Doubles) -> None:
        if self.is_mujoco:
            mujoco.mj_setState(env.unwrapped.model, env.unwrapped.data, state, _WHOLE_STATE)
        else:
            sim.qpos[:] = state


def native_step(task: Task) -> Native | None:
    """The task's native step, unless it has none or has been customised."""
    spec = task.spec
    step = CLASSIC_STEPS.get(spec.id) or MUJOCO_STEPS.get(spec.id)
    stock = getattr(spec.entry_point, "__module__", "").startswith("gymnasium.envs.")
    if step is None or not stock or task.options or task.wrapper or spec.kwargs or spec.additional_wrappers:
        return None
    if task.spaces.mask_source or task.metrics:  # a native step gives no mask and no `info`
        return None
    if spec.max_episode_steps is None or (spec.id in MUJOCO_STEPS and not link_mujoco()):
        return None
    return Native(step, spec.id in MUJOCO_STEPS, spec.max_episode_steps)


def agrees(native: Native, task: Task, steps: int = _CHECKED_STEPS) -> bool:
    """Plays the same actions both ways, some of them out of bounds."""
    spaces, rng = task.spaces, np.random.default_rng(0)
    low, high = spaces.bounds
    observation = np.zeros(spaces.observation_size, np.float32)
    with task.make() as reference, task.make() as env:
        sim, ended = native.attach(env), True
        for step in range(steps):
            if ended:
                reference.reset(seed=step)
                env.reset(seed=step)
                native.after_reset(env, sim)
            drawn = rng.integers(spaces.action_size, size=1) if spaces.discrete else 1.5 * rng.uniform(low, high)
            action = np.asarray(drawn, np.float32)
            expected, expected_reward, terminated, truncated, _ = reference.step(spaces.decode(action))
            reward, stopped = native.step(sim, action, observation)
            ours, theirs = np.append(observation, reward), np.append(expected, float(expected_reward))
            if stopped != terminated or ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-5, 1e-6):
                return False
            ended = terminated or truncated
    return True
