"""Making an environment from its registration, whether that gives a single one or a `VectorEnv`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from harness.envs import extras
from harness.envs.instability import listen_to_mujoco
from harness.envs.vector import FirstSubEnv, Vector
from harness.registry.errors import InputError


class _IsVector(BaseException):
    """It carries a vector out of `gymnasium.make`, which would refuse it."""


def make(
    spec: EnvSpec, options: dict[str, Any], wrapper: Callable[[Any], Any] | None, num_envs: int | None = None
) -> gym.Env[Any, Any]:
    """Returns the environment, or for a vector its `FirstSubEnv`. Only what is known to be a vector gets `num_envs`."""
    listen_to_mujoco()
    creator: Any = spec.entry_point
    if not (isinstance(creator, type) and issubclass(creator, gym.Env)):
        spec = replace(spec, entry_point=functools.partial(_create, creator))
        options = _size(creator, num_envs) | spec.kwargs | options
    try:
        env = extras.make(spec, {"disable_env_checker": True, **options})
    except _IsVector as found:
        return _first_of(found.args[0], wrapper, options.get("max_episode_steps", spec.max_episode_steps))
    env = wrapper(env) if wrapper else env
    if not isinstance(env, gym.Env):
        raise InputError(f"its wrapper returned {env!r}, and not an environment.")
    return env


def _create(creator: Any, /, **options: Any) -> Any:
    if isinstance(made := creator(**options), VectorEnv):
        raise _IsVector(made)
    return made


def _size(creator: Any, num_envs: int | None) -> dict[str, int]:
    try:
        parameter = inspect.signature(creator).parameters["num_envs"]
    except (KeyError, ValueError):
        return {}
    return {"num_envs": num_envs or 1} if num_envs or parameter.default is parameter.empty else {}


def _first_of(vector: Vector, wrapper: Callable[[Any], Any] | None, time_limit: int | None) -> FirstSubEnv:
    if time_limit not in (None, -1):
        vector.close()
        raise InputError("max_episode_steps cannot be put on a VectorEnv. Give each environment a limit of its own.")
    vector = wrapper(vector) if wrapper else vector
    if not isinstance(vector, VectorEnv):
        raise InputError(f"its wrapper returned {vector!r}, and not a VectorEnv.")
    return FirstSubEnv(vector)
