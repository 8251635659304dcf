"""Finding, reading and checking the action masks that an environment gives."""

import copy
import reprlib
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from harness.envs.wrapper_statistics import layers
from harness.registry.errors import InputError

Mask = NDArray[np.bool_]
MaskSource = Literal["action_masks()", 'info["action_mask"]']
SWITCH_OFF = "To train without masks, write Env(..., action_masks=False)."
IGNORED = (
    "The agent chose actions that the environment's masks forbid, which the random policy never does. Have it keep to "
    "`spaces.allowed_actions(observation)`, or write Env(..., action_masks=False)."
)


def find_source(env: gym.Env[Any, Any], info: dict[str, Any] | None, seed: int) -> tuple[MaskSource | None, list[str]]:
    """Returns where an environment that was just reset with the seed gives masks that can be used, and any notes."""
    source = _source(env, info)
    wrapper: Any = next(filter(_changes_actions, layers(env)), None)
    if source is None or wrapper is None or not _passes_through(wrapper, env, source, info, seed):
        return source, []
    fault = f"has the wrapper {type(wrapper).__name__}, which changes actions but not their {source}"
    if wrapper.action_space != wrapper.env.action_space:
        return None, [f"{fault}, so no action is masked. Have the wrapper give masks for its own actions."]
    return source, [f"{fault}. The masks are used, which is wrong if it renumbers the actions. {SWITCH_OFF}"]


def unused_masks(env: gym.Env[Any, Any], info: dict[str, Any] | None) -> list[str]:
    """Returns a note if an environment in which no masks were found seems, after a step, to have some."""
    if _source(env, info):
        return ['gives info["action_mask"] after `step` but not after `reset`, so no action is masked.']
    if isinstance(env.observation_space, gym.spaces.Dict) and "action_mask" in env.observation_space.spaces:
        return ["has 'action_mask' in its observation, where it is only an input. To mask actions, put it in `info`."]
    return []


def _changes_actions(layer: Any) -> bool:
    is_wrapper = isinstance(layer, gym.Wrapper)
    return isinstance(layer, gym.ActionWrapper) or (is_wrapper and layer.action_space != layer.env.action_space)


def _passes_through(wrapper: Any, env: gym.Env[Any, Any], source: MaskSource, info: Any, seed: int) -> bool:
    """Says whether the environment's mask is the one from beneath the wrapper."""
    if source == "action_masks()":
        outer = layers(env)[: -len(layers(wrapper.env))]
        return not any(hasattr(layer, "action_masks") for layer in outer)
    given = copy.deepcopy(read(source, env, info))
    return data_equivalence(given, read(source, wrapper.env, wrapper.env.reset(seed=seed)[1]))


def _source(env: gym.Env[Any, Any], info: dict[str, Any] | None) -> MaskSource | None:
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
