"""Holding each action for several steps of an environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from harness.envs import stepping
from harness.envs.episode_metrics import EARLIER_INFOS
from harness.registry.errors import InputError
from harness.registry.experiment import Env


class ActionRepeat(gym.Wrapper[Any, Any, Any, Any]):
    """A step is so many of the environment's, or fewer at an episode's end. Its reward is their sum."""

    def __init__(self, env: gym.Env[Any, Any], repeat: int) -> None:
        super().__init__(env)
        self._repeat = repeat
        if rate := env.metadata.get("render_fps"):
            self.metadata = env.metadata | {"render_fps": rate / repeat}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, infos = 0.0, []
        for _ in range(self._repeat):
            # A copy, since some environments change an action in place.
            own = action.copy() if hasattr(action, "copy") else action
            observation, reward, terminated, truncated, info = stepping.step(self.env, own)
            total += reward
            infos.append(dict(info or {}))
            if terminated or truncated or infos[-1].get("life_lost"):
                break
        return observation, total, terminated, truncated, infos[-1] | {EARLIER_INFOS: infos[:-1]}


@dataclass(frozen=True)
class _Repeating:
    wrapper: Callable[[Any], Any] | None
    repeat: int

    def __call__(self, env: Any) -> Any:
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError("action_repeat cannot be put on a VectorEnv. Repeat actions in each of its environments.")
        env = self.wrapper(env) if self.wrapper else env
        return ActionRepeat(env, self.repeat) if isinstance(env, gym.Env) else env


def whole_wrapper(env: Env) -> Callable[[Any], Any] | None:
    """Returns its `wrapper`, with the action repeat outside that, so that the wrapper sees every step."""
    return env.wrapper if env.action_repeat == 1 else _Repeating(env.wrapper, env.action_repeat)
