"""What compiled code refers to: global names, modules that it imports, and text that may name a file."""

import ast
import dis
import functools
import importlib.machinery
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from harness.registry.dependencies.syntax import instructions, nested_code, parse, run_at_once
from harness.registry.errors import INSTALLED
from harness.registry.fingerprint import is_users

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
# Any other instruction that takes a name counts as reading a global, so one that Python adds later is not missed.
_NOT_GLOBAL = (*_ATTRIBUTE, "LOAD_SUPER_ATTR", "STORE_", "DELETE_", "IMPORT_")


class Import(NamedTuple):
    module: str
    """The name starts with dots if it is relative."""
    names: tuple[str, ...] = ()

    def modules(self, package: str | None) -> list[str]:
        """Returns the full names that it may import, since a name after `from` may be a module's."""
        try:
            full = importlib.util.resolve_name(self.module, package)
        except ImportError:
            return []
        return [*itertools.accumulate(full.split("."), "{}.{}".format), *(f"{full}.{name}" for name in self.names)]


class References(NamedTuple):
    names: list[tuple[str, ...]]
    """Each global, with the attributes that are taken from it at once."""
    imports: list[Import]
    texts: list[str]


def references(code: CodeType) -> References:
    found = References([], [], [])
    for inner in nested_code(code):
        steps = instructions(inner)
        for position, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = steps[position - 2].argval, steps[position - 1].argval
                found.imports.append(Import("." * level + step.argval, names or ()))
            elif step.opcode in dis.hasname and not step.opname.startswith(_NOT_GLOBAL):
                following = itertools.islice(steps, position + 1, None)
                attributes = itertools.takewhile(lambda one: one.opname in _ATTRIBUTE, following)
                found.names.append((step.argval, *(one.argval for one in attributes)))
        found.texts.extend(constant for constant in inner.co_consts if isinstance(constant, str))
    return found


def imports_in(nodes: Iterator[ast.AST]) -> Iterator[tuple[Import, str | None]]:
    """Yields each import with the name that it binds, which is None for a star."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((Import(alias.name), alias.asname or alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                bound = None if alias.name == "*" else alias.asname or alias.name
                yield Import("." * node.level + (node.module or ""), (alias.name,)), bound


@functools.lru_cache(maxsize=512)
def imports_on_loading(tree: ast.Module) -> list[tuple[Import, str | None]]:
    """Returns the imports that run when the module is loaded, each with the name that it binds."""
    return list(imports_in(run_at_once(tree)))


def imported_modules(tree: ast.Module, namespace: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the globals of each module of the user's that loading this one has imported."""
    for imported, _ in imports_on_loading(tree):
        for name in imported.modules(namespace.get("__package__")):
            if sys.modules.get(name) and is_users(name):
                yield vars(sys.modules[name])


def users_files(imported: Import, package: str | None) -> dict[str, Path]:
    """Finds, by module name and without running any, the user's files that an import leads to, however indirectly."""
    files: dict[str, Path] = {}
    for name in (names := imported.modules(package)):
        if name not in files and (path := _users_file(name)):
            files[name] = path
            tree = parse(path.read_bytes()) if path.suffix == ".py" else None
            own_package = name if path.stem == "__init__" else name.rpartition(".")[0]
            names += [inner for one in _all_imports(tree) for inner in one.modules(own_package)] if tree else []
    return files


def modules_named_in(path: Path) -> list[str]:
    tree = parse(path.read_bytes()) if path.suffix == ".py" else None
    return [imported.module for imported in _all_imports(tree)] if tree else []


@functools.lru_cache(maxsize=512)
def _all_imports(tree: ast.Module) -> list[Import]:
    return [imported for imported, _ in imports_in(ast.walk(tree))]


def _users_file(name: str) -> Path | None:
    package, *inner = name.split(".")
    with suppress(ValueError, ImportError):  # a module that was made by hand has no spec
        spec = None if package in ("harness", "__main__") else importlib.util.find_spec(package)
        for part in inner:
            places = spec.submodule_search_locations if spec else None
            spec = importlib.machinery.PathFinder.find_spec(part, list(places)) if places else None
        if spec and spec.origin and spec.has_location and not spec.origin.startswith(INSTALLED):
            return Path(spec.origin)
    return None
