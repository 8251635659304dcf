"""Reading and checking the action masks that an environment gives."""

import reprlib
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from harness.registry.errors import InputError

Mask = NDArray[np.bool_]
MaskSource = Literal["action_masks()", 'info["action_mask"]']
SWITCH_OFF = "To train without masks, write Env(..., action_masks=False)."


def find_source(env: gym.Env[Any, Any], info: dict[str, Any] | None) -> MaskSource | None:
    """Returns where the environment gives its masks, if it does. The method comes before the info."""
    if env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")):
        return "action_masks()"
    return 'info["action_mask"]' if (info or {}).get("action_mask") is not None else None


def read(source: MaskSource, env: gym.Env[Any, Any], info: dict[str, Any] | None) -> Any:
    """Returns the present mask as the environment gives it."""
    return env.get_wrapper_attr("action_masks")() if source == "action_masks()" else (info or {}).get("action_mask")


def checked(given: Any, choices: tuple[int, ...], source: str, *, may_be_empty: bool = False) -> Mask:
    """Returns the mask as one flat array, with an entry for each choice on each axis of the action in turn.

    Where a mask may be empty, as in the last state of an episode, one that is empty or missing allows every action.
    """
    size = sum(choices)
    if given is None:
        if may_be_empty:
            return np.ones(size, bool)
        raise InputError(f"its {source} is missing. `reset` and every `step` must give a mask. {SWITCH_OFF}")
    numbers = _flat(given)
    mask = numbers if numbers.dtype == bool else numbers == 1
    if len(mask) != size or not (mask is numbers or (mask | (numbers == 0)).all()):
        raise InputError(
            f"its {source} is {reprlib.repr(numbers.tolist())}, of {len(mask)} entries. A mask here has {size}, one "
            f"for each choice on each axis of the action: 1 or True if it is allowed, else 0 or False. {SWITCH_OFF}"
        )
    if mask.any() if len(choices) == 1 else np.logical_or.reduceat(mask, np.cumsum((0, *choices[:-1]))).all():
        return mask
    if may_be_empty:
        return np.ones(size, bool)
    where = "" if len(choices) == 1 else " on one of the axes"
    raise InputError(f"its {source} allows no action{where}, in a state where the episode has not ended.")


def _flat(given: Any) -> NDArray[Any]:
    """Gymnasium writes the mask of a `MultiDiscrete` as a tuple of arrays, which may differ in length."""
    if isinstance(given, tuple | list) and given and isinstance(given[0], tuple | list | np.ndarray):
        return np.concatenate([_flat(part) for part in given])
    return np.ravel(np.asarray(given))
