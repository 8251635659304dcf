"""A task: an environment that has been found, checked and identified, and can be made in any process."""

import importlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any
from unittest import mock

import gymnasium as gym
import mujoco
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec, load_env_creator

from harness.envs import extras
from harness.envs.spaces import Spaces
from harness.registry.errors import InputError, explain, unknown
from harness.registry.experiment import Env
from harness.registry.fingerprint import fingerprint, is_users, package_version

_SIMULATORS = {"mujoco", "Box2D", "ale_py", "pybullet", "dm_control"}
_PROBE_STEPS = 50


@dataclass(frozen=True)
class Task:
    spec: EnvSpec
    options: dict[str, Any]
    spaces: Spaces
    identity: dict[str, Any]
    """All about the environment that decides a trial's result."""
    step_seconds: float
    """What one step takes, roughly, for estimates of time."""
    wrapper: Callable[[Any], Any] | None = None

    def make(self) -> gym.Env[Any, Any]:
        return _make(self.spec, self.options, self.wrapper)


def resolve(env: Env) -> Task:
    """Finds the environment and tries it out, so that a fault shows before any trial starts."""
    spec = _find(env.source) if isinstance(env.source, str) else EnvSpec("Custom", entry_point=env.source)
    try:
        spec = replace(spec, entry_point=(creator := _creator(spec)))
        # Before it is made, since running code can change the variables that it refers to.
        code = fingerprint(_code(spec), env.options, env.wrapper)
        with (
            redirect_stdout(sys.stderr),
            _specs_looked_up() as inner_specs,
            closing(_make(spec, env.options, env.wrapper)) as made,
        ):
            spaces = Spaces.of(made)
            inner = fingerprint(*(type(layer) for layer in _layers(made) if type(layer) is not creator), *inner_specs)
            identity = {"id": spec.id, "code": code, "versions": _versions(made), "inner": inner}
            return Task(spec, env.options, spaces, identity, _probe(made, spaces), env.wrapper)
    except Exception as error:
        raise InputError(f"Cannot use {env.name}: {explain(error)}") from None


def _find(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise InputError(f"Cannot import {module!r} for {env_id}: {explain(error)}") from None
    extras.load_extra(name)
    if name not in gym.registry:
        # Nearness alone would suggest a retired version.
        by_version = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
        newest = {(spec.namespace, spec.name): spec.id for spec in by_version}
        raise unknown("environment", name, newest.values())
    return gym.registry[name]


def _make(spec: EnvSpec, options: dict[str, Any], wrapper: Callable[[Any], Any] | None) -> gym.Env[Any, Any]:
    mujoco.set_mju_user_warning(_report_mujoco_warning)
    env = extras.make(spec, {"disable_env_checker": True, **options})
    env = wrapper(env) if wrapper else env
    if not isinstance(env, gym.Env):
        raise InputError(f"its wrapper returned {env!r}, and not an environment.")
    return env


def _report_mujoco_warning(message: str) -> None:
    """Keeps MuJoCo from writing a log into the working folder, and from complaining about Gymnasium's own model."""
    if "settotalmass" not in message:
        print(f"MuJoCo: {message}", file=sys.stderr)


def _probe(env: gym.Env[Any, Any], spaces: Spaces) -> float:
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    if (size := spaces.encode(observation).size) != spaces.observation_size:
        raise InputError(f"it returned an observation of size {size}, but its space is {env.observation_space}.")
    seconds = 0.0
    for _ in range(_PROBE_STEPS):
        action = env.action_space.sample()
        start = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        seconds += time.perf_counter() - start
        if terminated or truncated:
            env.reset()
    return seconds / _PROBE_STEPS


def _layers(env: gym.Env[Any, Any]) -> list[gym.Env[Any, Any]]:
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


@contextmanager
def _specs_looked_up() -> Iterator[list[str]]:
    """The fingerprints of the registrations that a user's code reaches by id, through `gymnasium.make`."""
    found, find = [], registration._find_spec

    def noting(env_id: str) -> EnvSpec:
        found.append(_code(spec := find(env_id)))
        return spec

    with mock.patch.object(registration, "_find_spec", noting):
        yield found


def _code(spec: EnvSpec) -> str:
    return fingerprint(_creator(spec), spec.kwargs, spec.max_episode_steps, spec.additional_wrappers)


def _creator(spec: EnvSpec) -> Any:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _versions(env: gym.Env[Any, Any]) -> dict[str, str | None]:
    """The installed packages that the environment's classes come from, and the simulators that those import."""
    packages = set()
    for module in {kind.__module__ for layer in _layers(env) for kind in type(layer).__mro__}:
        if not is_users(module):
            packages.add(module.partition(".")[0])
            imported = vars(sys.modules[module]).values()
            packages |= _SIMULATORS & {value.__name__ for value in imported if isinstance(value, ModuleType)}
    return {name: package_version(name) for name in sorted(packages - sys.stdlib_module_names - {"harness"})}
