"""Prints what a script imports, without running it: the user's files, and the versions of installed packages.

Its one argument is JSON: the `scripts`, further `modules` by name, and the folders that go first on the `path`.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import json
import platform
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    *(place for place in sys.path if place.endswith("-packages")),
)


def imports_of(file: Path, package: str) -> Iterator[str]:
    """Yields the full name of all that the file may import, in a function or not."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError, ValueError):
                    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{module}.{alias.name}" for alias in node.names)


def file_of(name: str) -> str | None:
    first, *inner = name.split(".")
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(first)
        for part in inner:
            places = spec.submodule_search_locations if spec else None
            spec = importlib.machinery.PathFinder.find_spec(part, list(places)) if places else None
        return spec.origin if spec and spec.has_location else None
    return None


def follow(scripts: list[str], modules: list[str]) -> tuple[list[str], set[str]]:
    """Returns the user's files that are reached, and the top-level names of the other modules."""
    files, others, seen = list(scripts), set(), {"harness"}
    waiting = modules + [name for script in scripts for name in imports_of(Path(script), "")]
    for imported in waiting:
        for name in itertools.accumulate(imported.split("."), "{}.{}".format):
            if name not in seen and not name.startswith("harness."):
                seen.add(name)
                if (file := file_of(name)) and not file.startswith(_INSTALLED):
                    files.append(file)
                    package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
                    waiting += imports_of(Path(file), package)
                elif "." not in name:
                    others.add(name)
    return files, others


def versions(modules: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the versions of the distributions that have these modules, and of those with all that they require."""
    modules, installed, direct = set(modules), {}, []
    for distribution in importlib.metadata.distributions():
        if (name := _plain(distribution.metadata["Name"] or "")) not in installed:  # the first on the path is imported
            installed[name] = distribution
            listed = distribution.read_text("top_level.txt") or distribution.read_text("RECORD") or ""
            direct += [name] * bool(modules.intersection(re.findall(r"(?m)^\w+(?=[/.\r\n]|$)", listed)))
    required = list(direct)
    for name in required:
        always = (one for one in installed[name].requires or () if not re.search(r"extra\s*==", one))
        required += {_plain(re.split(r"[^\w.-]", one)[0]) for one in always} & installed.keys() - {*required}
    found = {name: installed[name].version for name in sorted(required)}
    return {name: found[name] for name in sorted(direct)}, found


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    sys.path[:1] = asked["path"]
    sys.path += asked["later_path"]
    files, others = follow(asked["scripts"], asked["modules"])
    direct, required = versions(others)
    found = {"files": files, "modules": sorted(others), "versions": direct, "required": required}
    print("\n" + json.dumps({**found, "python": platform.python_version(), "prefix": sys.prefix}))
