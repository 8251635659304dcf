"""Environments that come from the optional packages."""

import importlib
import importlib.util
import os
import re
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from harness.envs.atari import Preprocessed
from harness.registry.errors import InputError

# By a pattern of ids: the extra, and the modules that it brings, of which the first registers the ids.
_EXTRAS = {
    r"ALE/.*|.*NoFrameskip-v\d": ("atari", ("ale_py", "cv2")),
    r"MiniWorld-.*": ("pixels", ("miniworld",)),
    r"(CarRacing|LunarLander|BipedalWalker).*": ("pixels", ("Box2D", "pygame")),
}
# With no screen, and with none of Mesa's threads, for which a forked worker would wait for ever.
_DRAWING = {"PYGLET_HEADLESS": "true", "LP_NUM_THREADS": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


def load_extra(env_id: str) -> None:
    for pattern, (extra, modules) in _EXTRAS.items():
        if re.fullmatch(pattern, env_id):
            if not all(map(importlib.util.find_spec, modules)):
                raise InputError(f"{env_id} needs the extra `{extra}`: pip install 'rl-harness[{extra}]'")
            os.environ.update(_DRAWING | dict(os.environ))
            try:
                importlib.import_module(modules[0])
            except Exception as error:
                hint = " It draws with Mesa: apt install libegl1 libglu1-mesa libgl1-mesa-dri" * (
                    "miniworld" in modules
                )
                raise InputError(f"Cannot import {modules[0]} for {env_id}: {str(error).rstrip('.')}.{hint}") from None


def make(spec: EnvSpec, options: dict[str, Any]) -> gym.Env[Any, Any]:
    """Atari games get the standard preprocessing, unless the options choose what is observed."""
    if getattr(spec.entry_point, "__module__", "") != "ale_py.env" or "obs_type" in options:
        return gym.make(spec, **options)
    if "frameskip" in options:
        raise InputError("the standard preprocessing repeats each action four times. Give obs_type too, to go without.")
    ale: Any = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    frames = {"max_episode_steps": 4 * options["max_episode_steps"]} if options.get("max_episode_steps") else {}
    # It reads the screen itself, and only where it needs to.
    return Preprocessed(gym.make(spec, **options | frames, obs_type="ram", frameskip=1))
