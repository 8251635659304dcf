"""Noting which files, modules and environment variables a process and its forks really read.

Its hooks cannot be removed, so it is for a process that ends with its job.
"""

import fcntl
import json
import os
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal

from harness.registry.dependencies.inputs import (
    NOT_INPUTS,
    Inputs,
    content_digest,
    files_of_model,
    name_of,
    variable_digest,
)
from harness.registry.fingerprint import is_users

_EVENTS = frozenset({"open", "exec", "os.listdir", "os.scandir", "sqlite3.connect", "os.rename"})
_CACHES = (".pyc", ".nbi", ".nbc")
# The first are set for every trial, and the shell changes the others.
_NOT_VARIABLES = ("_NUM_THREADS", "_MAXIMUM_THREADS", "PYTHONHASHSEED", "$_", "$OLDPWD", "$SHLVL")
_PASS_VARIABLES_ON = ("os", "posixpath", "collections.abc", "_collections_abc")
_Kind = Literal["read", "named", "written", "appended"]


class InputRecorder:
    is_listening = False
    """Whether this process has one, or was forked from a process that has."""

    def __init__(self) -> None:
        InputRecorder.is_listening = True
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lasts as long as the process)
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # so that forks' lines stay whole
        self._noted: set[tuple[str, _Kind, str | None]] = set()
        self._counted_loaders: set[str | None] = {None}
        self._busy, self._has_loaded = threading.local(), False
        self._homes: Sequence[Path] = ()
        self._folders: list[Path] = []
        self._earlier: Inputs = {}
        sys.addaudithook(self._audit)
        self._watch_variables()

    def begin(self, homes: Sequence[Path], named: Collection[Path], loading: Collection[str] = ()) -> None:
        """Starts on the job itself. Of what was read before, it keeps only what loading these modules read."""
        self._counted_loaders = {None, *loading}
        self._noted = {noted for noted in self._noted if noted[2] in self._counted_loaders}
        self._homes, self._has_loaded = homes, True
        self._folders = [Path.cwd(), *homes, *(path.absolute() for path in named if path.is_dir())]
        self.add_files(named)

    def add_files(self, paths: Iterable[Path]) -> None:
        """Counts files that may be opened in C, unless they turn out to be written."""
        for path in filter(Path.is_file, paths):
            if not (str(path.absolute()).startswith(NOT_INPUTS) or _is_loaded_module(str(path.absolute()))):
                self._note(str(path), "named")

    def resume(self, earlier: Inputs) -> None:
        self._earlier = earlier

    def inputs(self) -> Inputs:
        events = self._events()
        first_use: dict[str, _Kind] = {}
        for name, kind, _ in events:
            if kind in ("read", "written"):
                first_use.setdefault(_absolute(name), kind)
        # What is appended to is an output, unless it is also read, and with it all that earlier trials left there.
        first_use = {_absolute(name): kind for name, kind, _ in events if kind == "appended"} | first_use
        found: Inputs = {}
        for name, kind, value in events:
            if kind in ("read", "named") and first_use.get(_absolute(name), "named") == kind:
                found.setdefault(name if name.startswith("$") else name_of(name, self._homes), value)
        return dict(sorted((found | self._earlier).items()))

    def modules(self) -> set[Path]:
        """Returns the user's files that this process has imported since `begin`."""
        return {Path(name).absolute() for name, kind, _ in self._events() if kind == "read" and name.endswith(".py")}

    def has_written(self) -> bool:
        return any(kind == "written" and not name.startswith("$") for name, kind, _ in self._events())

    def watch_modules(self, hashed: Collection[tuple[str, str]]) -> None:
        """Counts a loaded module whole once a name that is not in the key is taken from it, as unpickling does."""
        note = self._note

        class Watched(ModuleType):
            def __getattribute__(self, name: str) -> Any:
                names = super().__getattribute__("__dict__")
                if name in names and not name.startswith("__") and (names["__name__"], name) not in hashed:
                    self.__class__ = ModuleType  # type: ignore[assignment]
                    note(names["__file__"], "read")
                return ModuleType.__getattribute__(self, name)

        for module in list(sys.modules.values()):
            file = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
            if file.endswith(".py") and not file.startswith(NOT_INPUTS):
                module.__class__ = Watched

    def _events(self) -> list[tuple[str, _Kind, str | None]]:
        lines = os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).splitlines()
        return [event[:3] for event in map(json.loads, lines) if event[3] in self._counted_loaders]

    def _note(self, name: str, kind: _Kind, value: str | None = None) -> None:
        if (noted := (name, kind, None if self._has_loaded else _module_being_loaded())) in self._noted:
            return
        self._noted.add(noted)
        is_file = not name.startswith("$") and kind in ("read", "named")
        was_busy, self._busy.is_on = getattr(self._busy, "is_on", False), True
        try:
            event = name, kind, content_digest(name) if is_file else value, noted[2]
            self._log.write(json.dumps(event).encode() + b"\n")
            if is_file and name.endswith(".xml"):
                self.add_files(files_of_model(Path(name)))
        finally:
            self._busy.is_on = was_busy

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and not getattr(self._busy, "is_on", False):
            self._busy.is_on = True
            try:
                self._hear(event, arguments, sys._getframe().f_back)
            finally:
                self._busy.is_on = False

    def _hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event == "exec":  # a module that was loaded before the job is in the key, as far as it matters
            file = getattr(arguments[0], "co_filename", "")
            if self._has_loaded and file.endswith(".py") and not file.startswith(NOT_INPUTS):
                self._note(file, "read")
            return
        target = arguments[1] if event == "os.rename" else arguments[0] or "."
        if not isinstance(target, str | bytes | os.PathLike):  # it is a descriptor
            return
        path = os.fsdecode(target)
        path, absolute = "./" * path.startswith("$") + path, _absolute(f"./{path}" if path[0] == "$" else path)
        if absolute.startswith(NOT_INPUTS) or path.endswith(_CACHES):
            return
        if event == "os.rename" or (event == "open" and _writes(arguments[2])):
            self._note(path, "appended" if event == "open" and arguments[2] & os.O_APPEND else "written")
        elif self._is_for_user(frame, Path(absolute)) and not _is_loaded_module(absolute):
            self._note(path.rstrip("/") + "/" * event.startswith("os."), "read")

    def _is_for_user(self, frame: FrameType | None, path: Path) -> bool:
        """Returns whether the user's code asked for the file, or a library did for one in the user's folders."""
        by_library = False
        while frame:
            module = frame.f_globals.get("__name__") or ""
            package = module.partition(".")[0]
            if package in ("importlib", "linecache", "_frozen_importlib", "_frozen_importlib_external"):
                return False
            if package == "harness":
                break
            if is_users(module):
                return True
            by_library |= package not in sys.stdlib_module_names
            frame = frame.f_back
        if frame is None and not by_library:  # a thread that was handed one of Python's own functions
            return True
        inside = [path.relative_to(folder) for folder in self._folders if path.is_relative_to(folder)]
        return by_library and path.is_file() and any("/." not in f"/{one}" for one in inside)

    def _watch_variables(self) -> None:
        kind: Any = type(os.environ)
        get, put = kind.__getitem__, kind.__setitem__

        def getitem(environ: Any, name: Any) -> Any:
            value, frame = None, sys._getframe().f_back
            while frame and frame.f_globals.get("__name__") in _PASS_VARIABLES_ON:
                frame = frame.f_back
            try:
                return (value := get(environ, name))
            finally:
                noted = f"${os.fsdecode(name)}"
                if frame and is_users(frame.f_globals.get("__name__")) and not noted.endswith(_NOT_VARIABLES):
                    self._note(noted, "read", variable_digest(None if value is None else os.fsdecode(value)))

        def setitem(environ: Any, name: Any, value: Any) -> None:
            put(environ, name, value)
            self._note(f"${os.fsdecode(name)}", "written")

        kind.__getitem__, kind.__setitem__ = getitem, setitem


def _module_being_loaded() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and is_users(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def _absolute(name: str) -> str:
    return name if name.startswith("$") else os.path.normpath(Path(name).absolute())


def _writes(flags: int) -> bool:
    return bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL))


def _is_loaded_module(path: str) -> bool:
    """Tracebacks and `inspect` read such a file, and that is no reason to count all of it."""
    modules = list(sys.modules.values()) if path.endswith(".py") else []
    return any(getattr(module, "__dict__", {}).get("__file__") == path for module in modules)
