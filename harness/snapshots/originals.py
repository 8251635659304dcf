"""Recognising the same object in two processes, by where it was at a moment that both pass through."""

from collections.abc import Iterator
from typing import Any

from harness.registry.dependencies.syntax import nested_code
from harness.registry.fingerprint import is_users
from harness.snapshots.memory import Block
from harness.snapshots.parts import functions_of, is_leaf, kind_of, parts_of, settings_of


class Originals:
    """Objects by their paths. Those of a module's or a class's variable start with its name, and not with a slash."""

    def __init__(self) -> None:
        self.by_path: dict[str, Any] = {}
        self._paths: dict[int, str] = {}
        self._classes: set[type] = set()
        self._rounds = 0

    def add(self, root: Any) -> None:
        """Adds all that the root holds by now, and the variables that the user's classes among that can name."""
        self._rounds += 1
        found = dict(reachable(root, f"/{self._rounds}"))
        classes = {kind: None for value in found.values() for kind in type(value).__mro__}
        # Variables come first, so that a part of one is known as such.
        for kind in classes:
            if kind not in self._classes and is_users(kind.__module__):
                self._classes.add(kind)
                for name, value in _variables(kind):
                    self._add(dict(reachable(value, f"{kind.__qualname__}.{name}", self._paths)))
        self._add(found)

    def _add(self, found: dict[str, Any]) -> None:
        for path, value in found.items():
            if id(value) not in self._paths and path not in self.by_path:
                self._paths[id(value)], self.by_path[path] = path, value

    def path_of(self, value: Any) -> str | None:
        return self._paths.get(id(value))

    def blocks(self) -> dict[tuple[int, int], str]:
        """Returns the path of an array in each block. An optimiser may have moved a tensor since it was added."""
        arrays = ((path, value) for path, value in reversed(self.by_path.items()) if kind_of(value) == "array")
        return {Block(value).key: path for path, value in arrays}


def reachable(root: Any, path: str = "", known: Any = ()) -> Iterator[tuple[str, Any]]:
    """Yields each object that the root holds, with the first path to it, but for those whose ids are known."""
    waiting, seen = [(path, root)], {}
    for path, value in waiting:
        if not (is_leaf(value) or id(value) in seen or id(value) in known):
            seen[id(value)] = value
            yield path, value
            items, attributes = parts_of(value, kind_of(value))
            # A set's order differs from process to process.
            held = [*enumerate(() if isinstance(value, set | frozenset) else items), *attributes.items()]
            held += [("settings", setting) for setting in settings_of(value)]
            waiting += [(f"{path}/{key}", one) for key, one in held if not is_leaf(one)]


def _variables(kind: type) -> Iterator[tuple[str, Any]]:
    yield "class", kind
    yield from ((name, value) for name, value in vars(kind).items() if not name.startswith(("__", "_abc_", "model_")))
    for function in functions_of(kind):
        names = sorted({name for code in nested_code(function.__code__) for name in code.co_names})
        yield from ((f"global {name}", function.__globals__[name]) for name in names if name in function.__globals__)
