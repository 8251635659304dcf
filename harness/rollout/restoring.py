"""Bringing an environment back to the middle of an episode, by playing that episode's actions again."""

from array import array
from typing import Any

import gymnasium as gym
import numpy as np

from harness.envs import stepping
from harness.envs.spaces import Floats, Spaces
from harness.process import heartbeat


class RestorableEnv:
    """How the present episode began, and the actions since."""

    def __init__(self, env: gym.Env[Any, Any], spaces: Spaces) -> None:
        self._env, self._spaces, self._actions = env, spaces, array("f")
        self._seed: int | None = None
        self._generator: Any = None
        self._emulator: bytes | None = None
        self._end: Any = None

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._seed, self._generator = seed, None if seed is not None else self._env.np_random.bit_generator.state
        has_emulator = seed is None and self._env.has_wrapper_attr("saved_emulator")
        self._emulator = self._env.get_wrapper_attr("saved_emulator") if has_emulator else None
        del self._actions[:]
        return self._env.reset(seed=seed)

    def step(self, action: Floats) -> Any:
        self._actions.frombytes(action.tobytes())
        return stepping.step(self._env, self._spaces.decode(action))

    def state_dict(self) -> dict[str, Any]:
        start = {"seed": self._seed, "generator": self._generator, "emulator": self._emulator}
        return start | {"actions": np.array(self._actions, np.float32)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["generator"]:
            self._env.np_random.bit_generator.state = state["generator"]
        if state["emulator"]:
            self._env.set_wrapper_attr("saved_emulator", state["emulator"])
        observation, total = self.reset(state["seed"])[0], 0.0
        for action in state["actions"].reshape(-1, self._spaces.action_width):
            observation, reward, terminated, truncated, _ = self.step(action)
            total += reward
            heartbeat.beat()
            if terminated or truncated:  # it has gone another way this time
                observation = self.reset(None)[0]
                break
        self._end = np.array(self._spaces.encode(observation), self._spaces.observation_type), total

    def is_exact(self, observation: Any, episode_return: float) -> bool:
        """Whether the latest restoring led to this encoded observation and this return."""
        return np.array_equal(self._end[0], observation) and self._end[1] == episode_return
