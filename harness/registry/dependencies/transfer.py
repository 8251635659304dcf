"""What goes with a job to its process, so that it sees the user's code with the values that its key was made from."""

import importlib
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from harness.registry import loading
from harness.registry.dependencies.recording import InputRecorder
from harness.registry.dependencies.users_code import SIDE_EFFECTS, Global, UsersCode, global_digest

_LARGEST_VALUE = 1_000_000


@dataclass(frozen=True)
class Dependencies:
    home: Path
    """The folder of the experiment's file, from which paths count."""
    sources: dict[str, str] = field(default_factory=dict)
    """A hash for each part of the user's code."""
    globals: dict[Global, bytes | None] = field(default_factory=dict)
    """Each global has its pickled value, if that is small and is not code."""
    patches: tuple[tuple[Any, str, Any], ...] = ()
    named_paths: frozenset[Path] = frozenset()
    depends_on_loading: frozenset[str] = frozenset()

    def including(self, code: UsersCode) -> "Dependencies":
        """Returns these with the code's. Call it at once, while the globals are as they were hashed."""
        values = {one: _pickled(vars(sys.modules[one.module]).get(one.name)) for one in code.globals}
        own = Dependencies(self.home, code.parts, values, (), code.named_paths, code.depends_on_loading)
        return self | own

    def __or__(self, other: "Dependencies") -> "Dependencies":
        return replace(
            self,
            sources=self.sources | other.sources,
            globals=self.globals | other.globals,
            named_paths=self.named_paths | other.named_paths,
            depends_on_loading=self.depends_on_loading | other.depends_on_loading,
        )

    @property
    def homes(self) -> list[Path]:
        """Returns the folders from which paths count. On a cluster's worker, the home's copy comes first."""
        return [*dict.fromkeys([loading.below(loading.root, self.home), self.home])]

    def install(self, recorder: InputRecorder) -> list[str]:
        """Sets up a job's process, and returns a note on each global that loading had given another value."""
        for owner, name, value in self.patches:
            setattr(importlib.import_module(owner) if isinstance(owner, str) else owner, name, value)
        notes = list(self._restore_globals())
        recorder.begin(self.homes, self.named_paths, self.depends_on_loading)
        recorder.watch_modules({(one.module, one.name) for one in self.globals})
        return notes

    def _restore_globals(self) -> Iterator[str]:
        modules = {one.module: importlib.import_module(one.module) for one in self.globals}

        def differs(one: Global) -> bool:
            return global_digest(modules[one.module], one.name, self.homes) != one.digest

        # A function that came as a patch has left its source behind, and so has another hash.
        patched = {
            (owner, name) if isinstance(owner, str) else (owner.__module__, owner.__name__)
            for owner, name, _ in self.patches
        }
        differing = [one for one in self.globals if (one.module, one.name) not in patched and differs(one)]
        for one in differing:
            if (value := self.globals[one]) is not None and one.name != SIDE_EFFECTS and differs(one):
                _assign(modules[one.module], one.name, pickle.loads(value))
        for one in differing:
            file = Path(str(modules[one.module].__file__)).name
            if differs(one):
                what = "Its side effects are" if one.name == SIDE_EFFECTS else f"`{one.name}` is"
                yield (
                    f"It ran {file} as that is on disk. {what} not the same in the process that started the trial, "
                    "which has changed the module or needs to reload it."
                )
            else:
                yield f"`{one.name}` had its value in the process that started the trial, and not the one in {file}."


def _pickled(value: Any) -> bytes | None:
    if isinstance(value, type | FunctionType | ModuleType):
        return None
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception:  # then it is compared, and not sent
        return None
    return pickled if len(pickled) <= _LARGEST_VALUE else None


def _assign(module: ModuleType, name: str, value: Any) -> None:
    """Sets a global. A dict, a set or a list is filled in place, since other names may stand for it too."""
    present: Any = vars(module).get(name)
    if type(present) is type(value) and type(present) in (dict, set):
        present.clear()
        present.update(value)
    elif type(present) is type(value) and type(present) is list:
        present[:] = value
    else:
        setattr(module, name, value)
