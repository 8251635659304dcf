"""One step of a Gymnasium environment, with what it returns made plain or refused by name."""

from typing import Any

import gymnasium as gym
import numpy as np

from harness.registry.errors import InputError

_NUMBERS = int, np.number


def step(env: gym.Env[Any, Any], action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    observation, reward, terminated, truncated, info = env.step(action)
    if type(reward) is not float:
        reward = float(reward) if isinstance(reward, _NUMBERS) else _one_number(reward)
    return observation, reward, bool(terminated), bool(truncated), info


def _one_number(reward: Any) -> float:
    """Arithmetic on an action of shape (1,) gives a reward of that shape."""
    try:
        return float(reward.item() if hasattr(reward, "item") else np.asarray(reward).item())
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"a reward is one number, but `step` returned {reward!r}.") from None
