"""Restoring an environment to the middle of an episode."""

from array import array
from typing import Any

import gymnasium as gym
import numpy as np

from harness.envs import stepping
from harness.envs.spaces import Floats, Spaces
from harness.process import heartbeat
from harness.snapshots.encoding import checksum
from harness.snapshots.loading import load
from harness.snapshots.originals import Originals
from harness.snapshots.parts import generator_state, set_generator_state
from harness.snapshots.saving import Node, save


class RestorableEnv:
    """An environment with a `state_dict`. Give it one that has just been made.

    Playing the episode's actions again restores what the environment hides, such as a simulator. Rebinding its
    attributes then restores what it carries from one episode to the next.
    """

    def __init__(self, env: gym.Env[Any, Any], spaces: Spaces) -> None:
        self._env, self._spaces, self._actions = env, spaces, array("f")
        self._start: dict[str, Any] = {}
        self._has_emulator = env.has_wrapper_attr("saved_emulator")
        self._originals = Originals()
        self._originals.add(env)
        self._replay_end: tuple[Any, float] = None, 0.0
        self._is_whole = False

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._start = {"seed": seed} if seed is not None else {"generator": generator_state(self._env.np_random)}
        if self._has_emulator and seed is None:
            self._start["emulator"] = self._env.get_wrapper_attr("saved_emulator")
        del self._actions[:]
        return self._env.reset(seed=seed)

    def step(self, action: Floats) -> Any:
        self._actions.frombytes(action.tobytes())
        return stepping.step(self._env, self._spaces.decode(action))

    def state_dict(self) -> dict[str, Any]:
        attributes = save(self._env, self._originals, is_environment=True)
        return {"start": self._start, "actions": np.array(self._actions, np.float32), "attributes": attributes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Raises `InexactError` if an attribute cannot be brought back as it was."""
        self._replay_end = self._replay(state)
        nodes = [Node(*node) for node in state["attributes"]]
        # With nothing hidden, the attributes alone restore it, unless it draws from a generator that has no seed.
        is_open = not any(node.is_shared or (node.kind == "opaque" and node.value is None) for node in nodes)
        self._is_whole = is_open and checksum(self._replay(state)) == checksum(self._replay(state))

    def is_exact(self, observation: Any, episode_return: float) -> bool:
        """Says whether the latest restoring is known to be exact, given what was saved of the episode."""
        reached, total = self._replay_end
        return self._is_whole or (np.array_equal(reached, observation) and total == episode_return)

    def _replay(self, state: dict[str, Any]) -> tuple[Any, float]:
        """Plays the episode and restores the attributes. Returns the encoded observation and the return it led to."""
        env, spaces, start = self._env, self._spaces, state["start"]
        if "generator" in start:
            set_generator_state(env.np_random, start["generator"])
        if "emulator" in start:
            env.set_wrapper_attr("saved_emulator", start["emulator"])
        (observation, info), total = self.reset(start.get("seed")), 0.0
        for action in state["actions"].reshape(-1, spaces.action_width):
            observation, reward, terminated, truncated, info = self.step(action)
            total += reward
            heartbeat.beat()
            if terminated or truncated:  # the saved episode had not ended, so this one has gone another way
                observation, info = self.reset(None)
                break
        reached = np.array(spaces.encode(observation, spaces.action_mask(env, info)), spaces.observation_type)
        load(env, self._originals, state["attributes"])
        self._start, self._actions = start, array("f", state["actions"].tobytes())
        return reached, total
