"""Python runs this before a script. It notes which of the user's files and which variables the script really reads."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_PASS_VARIABLES_ON = ("os", "posixpath", "collections.abc", "_collections_abc")


def _watch(folder: Path) -> None:
    homes = tuple(f"{home}/" for home in json.loads((folder / "order.json").read_text())["homes"])
    packages = [*site.getsitepackages(), *(place for place in sys.path if place.endswith("-packages"))]
    not_users = (sysconfig.get_path("stdlib"), *packages, f"{Path(__file__).parents[2]}/", "/proc/", "/sys/", "/dev/")
    log, noted = os.open(folder / "reads", os.O_WRONLY | os.O_APPEND | os.O_CREAT), set()

    def note(kind: str, name: str) -> None:
        if (kind, name) not in noted:
            noted.add((kind, name))
            os.write(log, json.dumps([kind, name]).encode() + b"\n")

    def is_users(file: str) -> bool:
        return not file.startswith((*not_users, "<"))

    def is_at_home(path: str) -> bool:
        """Libraries keep their caches and settings in hidden folders."""
        return any(path.startswith(home) and "/." not in path[len(home) - 1 :] for home in homes)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and is_users(file := getattr(arguments[0], "co_filename", "<")):
            note("read", str(Path(file).absolute()))
        elif event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            with contextlib.suppress(OSError, ValueError):  # the working folder has gone, or nobody called
                path = os.path.normpath(Path(os.fsdecode(arguments[0])).absolute())
                if is_users(path) and "/__pycache__/" not in path:
                    if arguments[2] & _WRITES:
                        note("written", path)
                    elif is_at_home(path) or is_users(sys._getframe(1).f_code.co_filename):
                        note("read", path)

    kind: Any = type(os.environ)
    get = kind.__getitem__

    def getitem(environ: Any, name: Any) -> Any:
        frame = sys._getframe().f_back
        while frame and frame.f_globals.get("__name__") in _PASS_VARIABLES_ON:
            frame = frame.f_back
        if frame and is_users(frame.f_code.co_filename):
            note("variable", os.fsdecode(name))
        return get(environ, name)

    for place in packages:
        note("packages", place)
    kind.__getitem__ = getitem
    sys.addaudithook(audit)


def _run_the_one_that_this_hides() -> None:
    others = [place for place in sys.path if Path(place) != Path(__file__).parent]
    if (spec := importlib.machinery.PathFinder.find_spec(__name__, others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_the_one_that_this_hides()
    _is_supervisor = str(Path(__file__).parents[2] / "process/supervisor.py") in getattr(sys, "orig_argv", ())
    if "HARNESS_LEDGER" in os.environ and not _is_supervisor:
        _watch(Path(os.environ["HARNESS_LEDGER"]))
