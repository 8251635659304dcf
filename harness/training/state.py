"""Taking the state of live objects as plain data, and putting it back into them.

It goes back in place, since compiled code holds the addresses of tensors. Nothing is ever constructed from a name in
the data, so restoring runs no code but that of the objects given.

An object's state is its `state_dict()`, or its `kept_attributes`, or else all its attributes. Another package's object
cannot be saved: where a user's holds one, its hash is, and restoring fails unless it is as it was.
"""

import random
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from harness.registry.config import Config
from harness.registry.fingerprint import fingerprint, is_users

State = Any
"""JSON data: a scalar, or a list of a kind and its content. Arrays are in it as whatever `put` made of them."""
Put = Callable[[NDArray[Any]], Any]
Get = Callable[[Any], NDArray[Any]]

_SCALARS = (type(None), bool, int, float, str)
_OPEN_PACKAGES = ("harness.", "gymnasium.wrappers.", "gymnasium.spaces.")
_RETRACED_PACKAGES = {"harness", "gymnasium", "mujoco", "Box2D", "ale_py", "pybullet", "dm_control", "pygame"}
_GENERATORS = (np.random.Generator, np.random.RandomState, torch.Generator, random.Random)


def capture(thing: Any, put: Put = np.array) -> State:
    return _Capture(put).walk(thing)


class _Capture:
    def __init__(self, put: Put) -> None:
        self._put, self._is_users = put, False
        self._seen: dict[int, Any] = {}  # holds each, so that its id is not reused

    def walk(self, value: Any) -> State:
        walk, put = self.walk, self._put
        if type(value) in _SCALARS:
            return value
        match value:
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                return ["array" if isinstance(value, np.ndarray) else "number", put(np.asarray(value))]
            case bytes() | array():
                return ["bytes", put(np.frombuffer(bytes(value), np.uint8))]
            case np.random.Generator():
                return ["generator", walk(value.bit_generator.state)]
            case np.random.RandomState() | torch.Generator():
                return ["other generator", walk(value.get_state())]
            case random.Random():
                return ["Python's generator", walk(value.getstate())]
            case Enum():
                return ["enum", walk(value.value)]
            case tuple():
                return ["tuple", [*map(walk, value)]]
            case set():
                return ["set", [*map(walk, value)]]
            case list() | deque():
                return ["list", [*map(walk, value)]]
            case dict():
                return ["dict", [[walk(key), walk(item)] for key, item in value.items()]]
            case Config():
                return ["config", {name: walk(field) for name, field in value}]
            case Pieces():
                return ["list", [*map(walk, value.pieces)]]
        return self._object(value)

    def _object(self, value: Any) -> State:
        if id(value) in self._seen:
            return ["as it is", None]
        if not has_state(value) or isinstance(value, np.ndarray):
            is_retraced = type(value).__module__.partition(".")[0] in _RETRACED_PACKAGES
            return ["as it is", fingerprint(value) if self._is_users and not (callable(value) or is_retraced) else None]
        self._seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            return ["tensor", self._put(value.detach().numpy())]
        outer, self._is_users = self._is_users, isinstance(value, SimpleNamespace) or is_users(type(value).__module__)
        if hasattr(value, "state_dict"):
            state = ["state_dict", self.walk(value.state_dict())]
        else:
            names = getattr(value, "kept_attributes", vars(value))
            state = ["object", {name: self.walk(getattr(value, name)) for name in names}]
        self._is_users = outer
        return state


class Pieces:
    """In a `state_dict`, a list that would be too large to make all at once."""

    def __init__(self, pieces: Iterator[Any]) -> None:
        self.pieces = pieces


def has_state(value: Any) -> bool:
    if isinstance(value, type | FunctionType | ModuleType):
        return False
    if isinstance(value, (torch.Tensor, np.ndarray, SimpleNamespace, gym.Env, *_GENERATORS)):
        return True
    module = type(value).__module__
    is_open = module.startswith(_OPEN_PACKAGES) or is_users(module)
    return hasattr(value, "state_dict") or (is_open and hasattr(value, "__dict__"))


def restore(live: Any, state: State, get: Get = np.array) -> Any:
    """Returns `live`, changed; or where it cannot be changed, what is to take its place."""
    if not isinstance(state, list):
        return state
    kind, content = state
    match kind:
        case "as it is":
            if content and content != fingerprint(live):
                raise TypeError(f"a {type(live).__name__} had changed, and cannot be saved")
        case "enum":
            return type(live)(restore(None, content, get)) if isinstance(live, Enum) else _missing()
        case "other generator":
            live.set_state(restore(None, content, get))
        case "Python's generator":
            live.setstate(restore(None, content, get))
        case "set":
            live = live if isinstance(live, set) else set()
            live.clear()
            live.update(restore(None, item, get) for item in content)
        case "number":
            return get(content)[()]
        case "array":
            return _into(live, get(content))
        case "tensor":
            present = live.detach().numpy() if isinstance(live, torch.Tensor) else None
            return live if (values := _into(present, get(content))) is present else torch.from_numpy(values)
        case "bytes":
            return array(live.typecode, get(content).tobytes()) if isinstance(live, array) else get(content).tobytes()
        case "generator":
            live.bit_generator.state = restore(None, content, get)
        case "tuple" | "list":
            fellows = live if isinstance(live, tuple | list | deque) and len(live) == len(content) else None
            items = [restore(fellows[i] if fellows else None, item, get) for i, item in enumerate(content)]
            if kind == "tuple":
                return getattr(live, "_make", tuple)(items)
            if not isinstance(live, list | deque):
                return items
            live.clear()
            live.extend(items)
        case "dict":
            live, keys = live if isinstance(live, dict) else {}, [restore(None, key, get) for key, _ in content]
            pairs = {key: restore(live.get(key), item, get) for key, (_, item) in zip(keys, content, strict=True)}
            live.clear()
            live.update(pairs)
        case "config":
            return live.model_copy(update={name: restore(field, content[name], get) for name, field in live})
        case "state_dict":
            live.load_state_dict(restore(None, content, get))
        case "object":
            _restore_attributes(live, content, get)
    return live


def _missing() -> NoReturn:
    raise TypeError("an object that had been made by then is missing")


def _restore_attributes(live: Any, attributes: dict[str, State], get: Get) -> None:
    if not has_state(live):
        _missing()
    for name, state in attributes.items():
        if hasattr(live, "kept_attributes") and name in live.kept_attributes:
            present = getattr(live, name)
            if (restored := restore(present, state, get)) is not present:
                setattr(live, name, restored)
        else:
            vars(live)[name] = restore(vars(live).get(name), state, get)


def _into(live: Any, saved: NDArray[Any]) -> NDArray[Any]:
    if not (isinstance(live, np.ndarray) and (live.shape, live.dtype) == (saved.shape, saved.dtype)):
        return saved
    # Only what differs is written: a constant may be read-only, and a replay memory's empty pages stay unused.
    differs = live.view(f"V{live.itemsize}") != saved.view(f"V{live.itemsize}")
    if differs.any():
        np.copyto(live, saved, where=differs)
    return live
