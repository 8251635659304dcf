"""What a command's Python processes have really read, as inputs of its trial."""

import json
import os
from pathlib import Path

from harness.registry.dependencies.inputs import Inputs, content_digest, name_of, variable_digest

_SET_BY_US = ("_THREADS", "HARNESS_LEDGER", "PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "PYTHONHASHSEED")
_SET_BY_THE_SHELL = ("PATH", "PWD", "OLDPWD", "SHLVL", "_")


class Reads:
    """Follows the list that `standalone/sitecustomize.py` writes, and hashes each file soon after it was opened."""

    def __init__(self, listing: Path, homes: list[Path], *, with_packages: bool) -> None:
        self._listing, self._homes, self._with_packages, self._position = listing, homes, with_packages, 0
        self._written: set[str] = set()
        self.inputs: Inputs = {}

    def update(self) -> None:
        if not self._listing.exists():
            return
        with self._listing.open("rb") as file:
            file.seek(self._position)
            *lines, unfinished = file.read().split(b"\n")
            self._position = file.tell() - len(unfinished)
        for kind, name in map(json.loads, lines):
            if kind == "written":
                self._written.add(name)
            elif kind == "variable" and not (name.endswith(_SET_BY_US) or name in _SET_BY_THE_SHELL):
                self.inputs[f"${name}"] = variable_digest(os.environ.get(name))
            elif kind == "read" and name not in self._written:
                self.add_file(name)
            elif kind == "packages" and self._with_packages and Path(name).is_dir():
                self.add_file(f"{name}/")  # whose listing has each package's version

    def add_file(self, path: str) -> None:
        if (name := name_of(path, self._homes)) not in self.inputs:
            self.inputs[name] = content_digest(path)
