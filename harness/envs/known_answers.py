"""Tiny tasks whose values and best actions are known, for testing algorithms."""

from typing import Any

import gymnasium as gym
import numpy as np

from harness.envs.spaces import Floats

Step = tuple[Floats, float, bool, bool, dict[str, Any]]


class _Toy(gym.Env[Floats, Any]):
    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous: bool = False) -> None:
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self.time, self.state = 0, 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.state = 0, self._start()
        return np.array([self.state], np.float32), {}

    def _start(self) -> float:
        return -1.0

    def _arrive(self, state: float, reward: float, *, terminated: bool = False, truncated: bool = False) -> Step:
        self.time, self.state = self.time + 1, state
        return np.array([state], np.float32), reward, terminated, truncated, {}


class DelayedReward(_Toy):
    """Two steps, from state -1 to state 1, and a reward of 1 on the second: V(-1) = gamma and V(1) = 1."""

    def step(self, action: Any) -> Step:
        return self._arrive(1.0, float(self.time), terminated=self.time == 1)


class Endless(_Toy):
    """One state that pays 1 forever, with a time limit of one step.

    V = 1 / (1 - gamma) for a learner that bootstraps at the limit, and 1 for one that takes it as the end.
    """

    def step(self, action: Any) -> Step:
        return self._arrive(-1.0, 1.0, truncated=True)


class MatchTheSign(_Toy):
    """One step, from state -1 or 1. The best return is 1.

    The best action is 0 or 1 in turn, or if continuous, half the state.
    """

    def _start(self) -> float:
        return float(self.np_random.choice((-1, 1)))

    def step(self, action: Any) -> Step:
        if isinstance(self.action_space, gym.spaces.Discrete):
            return self._arrive(0.0, float(action == (self.state > 0)), terminated=True)
        return self._arrive(0.0, 1 - float(action[0] - self.state / 2) ** 2, terminated=True)
