"""The module in a script's `{env}` and `{eval_env}`. Importing it registers those two ids."""

from __future__ import annotations

import ast
import dataclasses
import importlib
import json
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from harness_recorder import Recorder, Unrecorded, ledger_in

_FOLDER = os.environ["HARNESS_LEDGER"]
_ORDER = json.loads(Path(_FOLDER, "order.json").read_text())
_PICKLE = Path(_FOLDER, "env.pickle")
_OPTIONS_OF_VIEWING = {"render_mode", "obs_type", "width", "height", "camera_id", "camera_name"}


def _registration() -> EnvSpec | None:
    """Returns the experiment's environment by its id, or None if the harness can make it from the user's code."""
    if _PICKLE.exists() and str(Path(sys.prefix).resolve()) == _ORDER["prefix"]:
        sys.path += [place for place in _ORDER["harness_path"] if place not in sys.path]
        return None
    if _ORDER["why_not_by_id"]:
        raise RuntimeError(f"The environment {_ORDER['why_not_by_id']}, so another virtual environment cannot make it")
    if _ORDER["has_side_effects"]:
        _note("It ran in another virtual environment, which saw nothing that the experiment's file changes or patches.")
    sys.path += _ORDER["path"]
    importlib.import_module(_ORDER["module"])
    if _ORDER["module"] == "minatar" and _ORDER["id"] not in gym.registry:  # importing it registers nothing
        importlib.import_module("minatar.gym").register_envs()
    spec, options = gym.spec(_ORDER["id"]), ast.literal_eval(_ORDER["options"])
    limit = options.pop("max_episode_steps", spec.max_episode_steps)
    return dataclasses.replace(
        spec, kwargs={**spec.kwargs, **options}, max_episode_steps=None if limit == -1 else limit
    )


def _make(options: dict[str, Any]) -> Any:
    if _spec:
        return gym.make(_spec, **options)
    if options.keys() - {"render_mode"}:
        raise ValueError("Give this environment's options in the experiment, with Env(..., options=...)")
    return pickle.loads(_PICKLE.read_bytes())()


def _note(text: str) -> None:
    ledger_in(_FOLDER).write("note", text=text)


def make_training_env(**options: Any) -> Any:
    frames = _ORDER["frames_per_step"]
    for name in sorted(options.keys() - _OPTIONS_OF_VIEWING - ({"frameskip"} if frames else set())):
        if _spec and repr(options[name]) != repr(_spec.kwargs.get(name)):
            _note(f"It made its environment with {name}={options[name]!r:.100}, which the experiment does not give.")
    return Recorder(_make(options), _FOLDER, _ORDER["metrics"], frames)


def make_evaluation_env(**options: Any) -> Any:
    return Unrecorded(_make(options), _FOLDER)


def _register(env_id: str, entry_point: str) -> None:
    # What a script may look up is copied. A vector entry point is not, since it would go around the recorder.
    copied = {name: getattr(_spec, name) for name in ("reward_threshold", "max_episode_steps", "kwargs") if _spec}
    spec = EnvSpec(env_id, f"{__name__}:{entry_point}", order_enforce=False, disable_env_checker=True, **copied)
    gym.registry[env_id] = gym.registry[f"{__name__}:{env_id}"] = spec  # `gymnasium.spec` knows of no modules


_spec = _registration()
_register(_ORDER["env"], "make_training_env")
_register(_ORDER["eval_env"], "make_evaluation_env")
