"""Tiny tasks whose values and best actions are known, for testing algorithms."""

import math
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

    The best action is 0 or 1 in turn, or if continuous, a quarter of the state. That reward is a bump, which is near 0
    at the bounds, so that clipping a wide Gaussian hardly moves its best mean.
    """

    def _start(self) -> float:
        return float(self.np_random.choice((-1, 1)))

    def step(self, action: Any) -> Step:
        if isinstance(self.action_space, gym.spaces.Discrete):
            return self._arrive(0.0, float(action == (self.state > 0)), terminated=True)
        return self._arrive(0.0, math.exp(-4 * float(action[0] - self.state / 4) ** 2), terminated=True)


def _is_second(action: Any) -> bool:
    """Whether a discrete action is 1, or a continuous one above 0."""
    return bool(np.ravel(action)[0] > 0)


class Fork(_Toy):
    """Two steps. The first action, if it is the second kind, leads to the state whose step pays 1; the other pays 0."""

    def _start(self) -> float:
        return 0.0

    def step(self, action: Any) -> Step:
        if self.time == 0:
            return self._arrive(1.0 if _is_second(action) else -1.0, 0.0)
        return self._arrive(0.0, float(self.state > 0), terminated=True)


class StayOrLeave(_Toy):
    """One state, with a time limit of one step. Staying pays 0.8, and leaving pays 1 and terminates as time runs out.

    A learner stays only if it bootstraps at a time limit and does not at a termination, given a gamma over 0.2.
    A continuous action sets the chance of staying, so that Q has a slope to climb.
    """

    def step(self, action: Any) -> Step:
        continuous = isinstance(self.action_space, gym.spaces.Box)
        stays = _is_second(action - self.np_random.uniform(-1, 1) if continuous else action)
        return self._arrive(-1.0, 0.8 if stays else 1.0, terminated=not stays, truncated=True)


class OddSpaces(gym.Env[Any, Any]):
    """One step, with a nested observation and actions that are not centred on 0. An action out of bounds is an error.

    The best return is 1, for the lowest action in one state and the highest in the other.
    """

    observation_space = gym.spaces.Dict(
        wanted=gym.spaces.Discrete(2, start=5), rest=gym.spaces.Tuple([gym.spaces.Box(-1, 1, (1, 2))])
    )

    low: Any
    high: Any

    def __init__(self, continuous: bool = False) -> None:
        self.low, self.high = (np.array([-3.0, 10]), np.array([1, 10.3])) if continuous else (-4, -2)
        self.action_space = gym.spaces.Discrete(3, start=-4)
        if continuous:
            self.action_space = gym.spaces.Box(self.low, self.high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation = {"wanted": 5 + int(self.np_random.integers(2)), "rest": (np.zeros((1, 2), np.float32),)}
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise AssertionError(f"The action {action} is not in {self.action_space}.")
        height = float(np.mean((action - self.low) / (self.high - self.low)))
        return self.observation, height if self.observation["wanted"] == 6 else 1 - height, True, False, {}


class Eventful(gym.Env[Floats, Any]):
    """Short episodes that end both ways, with observations, actions and rewards of odd sizes, to meet every switch."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, continuous: bool = False) -> None:
        self.action_space = gym.spaces.Box(-0.5, 1.5, (2,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.state = 0, self.np_random.normal(1, (0.1, 1, 2)).astype(np.float32)
        return self.state, {}

    def step(self, action: Any) -> Step:
        push = np.resize(action, 3).astype(np.float32)
        self.time, self.state = self.time + 1, 0.8 * self.state + push * np.float32(0.3)
        reward = 3 - float(np.square(self.state - push).sum())
        return self.state, reward, bool(self.np_random.random() < 0.1), self.time == 6, {}


class Recall(MatchTheSign):
    """The sign shows at the start, and is to be matched two blank steps later. Without memory the best is 1/2."""

    def _start(self) -> float:
        self.cue = super()._start()
        return self.cue

    def step(self, action: Any) -> Step:
        if self.time < 2:
            return self._arrive(0.0, 0.0)
        self.state = self.cue
        return super().step(action)


class FindTheSquare(gym.Env[Any, Any]):
    """One step. A square is somewhere in the left or the right half of an image, and naming that half pays 1."""

    observation_space, action_space = gym.spaces.Box(0, 255, (32, 40, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.half, top, left = self.np_random.integers((2, 24, 12))
        self.image = np.zeros((32, 40, 3), np.uint8)
        self.image[top : top + 8, 20 * self.half + left :][:, :8, 0] = 255
        return self.image, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.image, float(action == self.half), True, False, {}
