"""Which of a module's statements may change how other code behaves, as `AcrobotEnv.LINK_MASS_1 = 2` does.

Such a statement matters to every trial, though nothing refers to it. One is passed over only if it is plainly harmless.
"""

import ast
import builtins
import functools
import inspect
from argparse import Namespace
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from harness.registry.dependencies.references import imports_in
from harness.registry.dependencies.syntax import Function, dotted, function_tree, root_name, run_at_once
from harness.registry.fingerprint import is_users

_HARMLESS = """
    abc argparse collections copy dataclasses datetime decimal enum fractions functools harness itertools json logging
    math matplotlib mlflow numba operator os.environ.get os.getenv os.makedirs os.path pathlib pprint pydantic re rich
    seaborn statistics string sys.path textwrap time tomllib typing warnings yaml
    gymnasium.register gymnasium.register_envs gymnasium.registry.pop gymnasium.envs.registration.register
"""  # A registration is followed from the id that an experiment uses.
_HARMLESS_FOR_THEIR_RESULT = "contextlib csv glob gymnasium mujoco numpy os pandas pickle random scipy threading torch"
_CHANGING_BUILTINS = ("setattr", "delattr", "exec", "eval", "__import__")
_INITIALIZERS = ("__new__", "__init__", "__post_init__")


def statements_with_effects(tree: ast.Module, namespace: dict[str, Any]) -> list[ast.stmt]:
    return [statement for statement in tree.body if _Scope(tree, namespace, set()).has_effect(statement)]


class _Scope:
    def __init__(self, tree: ast.AST, namespace: dict[str, Any], entered: set[Any]) -> None:
        self._tree, self._namespace, self._entered = tree, namespace, entered

    def has_effect(self, statement: ast.AST) -> bool:
        nodes = list(run_at_once(statement))
        discarded = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_target = isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
            if is_target and self._changes_anothers(node):
                return True
            if isinstance(node, ast.Call) and self._call_has_effect(node.func, is_discarded=node in discarded):
                return True
            if any(self._call_has_effect(one, is_discarded=False) for one in getattr(node, "decorator_list", ())):
                return True
        return False

    def _changes_anothers(self, target: ast.AST) -> bool:
        name = root_name(target)
        value = self._namespace.get(name or "")
        if name in _borrowed(self._tree) or isinstance(value, ModuleType) or name in ("globals", "vars"):
            return True
        is_own = name == "self" or isinstance(value, SimpleNamespace | Namespace) or is_users(type(value).__module__)
        is_own |= isinstance(value, type | FunctionType) and value.__module__ == self._namespace.get("__name__")
        return isinstance(target, ast.Attribute) and not is_own

    def _call_has_effect(self, callee: ast.expr, *, is_discarded: bool) -> bool:
        if not (path := dotted(callee)):  # a method of a result, whose own call is judged apart
            return False
        if path[0] not in self._namespace:
            inner = [one for one in ast.walk(self._tree) if isinstance(one, ast.FunctionDef) and one.name == path[0]]
            is_borrowed = path[0] in _borrowed(self._tree) and is_discarded
            return path[0] in _CHANGING_BUILTINS or is_borrowed or any(map(self._body_has_effect, inner))
        first, called = self._namespace[path[0]], resolve(path, self._namespace)
        if isinstance(called, type | FunctionType) and is_users(called.__module__):
            return any(map(self._function_has_effect, _run_by_calling(called)))
        if isinstance(first, ModuleType):
            name = ".".join([first.__name__, *path[1:]])
        elif path[0] in _borrowed(self._tree) or isinstance(first, type):
            owner = getattr(first, "__module__", None) or type(first).__module__
            name = ".".join([owner, getattr(first, "__name__", path[0]), *path[1:]])
        else:  # a method of the module's own data, which counts if anything refers to that data
            return False
        harmless = _HARMLESS.split() + ([] if is_discarded else [*_HARMLESS_FOR_THEIR_RESULT.split(), "builtins"])
        return not any(f"{name}.".startswith(f"{prefix}.") for prefix in harmless)

    def _function_has_effect(self, function: FunctionType) -> bool:
        tree = function_tree(function.__code__, function.__globals__)
        return tree is None or _Scope(tree, function.__globals__, self._entered)._body_has_effect(tree)

    def _body_has_effect(self, function: Function) -> bool:
        if function in self._entered:
            return False
        self._entered.add(function)
        return any(map(self.has_effect, function.body if isinstance(function.body, list) else [function.body]))


@functools.lru_cache(maxsize=512)
def _borrowed(tree: ast.AST) -> set[str | None]:
    """Returns the names that stand for things of other modules: imports, and aliases of their attributes."""
    nodes = list(ast.walk(tree) if isinstance(tree, Function) else run_at_once(tree))
    names = {name for _, name in imports_in(iter(nodes)) if name}
    for node in nodes:
        if isinstance(node, ast.Assign) and (path := dotted(node.value)) and path[0] in names:
            names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    return {*names}


def _run_by_calling(called: Any) -> Iterator[FunctionType]:
    for function in [getattr(called, name, None) for name in _INITIALIZERS] if isinstance(called, type) else [called]:
        function = inspect.unwrap(function) if function else None
        if isinstance(function, FunctionType) and is_written_by_user(function):
            yield function


def is_written_by_user(function: FunctionType) -> bool:
    """Returns whether the user wrote the function.

    The methods that `dataclass` and `namedtuple` generate seem to be the user's, and differ between Pythons.
    """
    code, module = function.__code__, function.__globals__.get("__name__") or ""
    is_generated = code.co_qualname.startswith("__create_fn__") or code.co_name.startswith("__annotate")
    return is_users(module) and not is_generated and not module.startswith("namedtuple_")


def resolve(path: tuple[str, ...], namespace: dict[str, Any]) -> Any:
    """Returns what a dotted name stands for, or None. It runs none of the user's code to find out."""
    value = namespace.get(path[0], vars(builtins).get(path[0])) if path else None
    for name in path[1:]:
        value = inspect.getattr_static(value, name, None)
        value = getattr(value, "__func__", value) if isinstance(value, staticmethod | classmethod) else value
    return value
