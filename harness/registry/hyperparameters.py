"""What each hyperparameter means, read on request from the docstring under its field."""

import ast
import functools
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from harness.registry.config import Config, Validated


class Hyperparameter(NamedTuple):
    path: str
    value: Any
    meaning: str


def hyperparameters(config: Config, prefix: str = "") -> Iterator[Hyperparameter]:
    """Yields every field by its dotted path, with those of nested configs after their parent."""
    for name, value in config:
        yield Hyperparameter(prefix + name, value, meaning(type(config), name))
        if isinstance(value, Config):
            yield from hyperparameters(value, f"{prefix}{name}.")


def meaning(kind: type[Validated], name: str) -> str:
    """Returns the field's docstring as one paragraph, with any of its choices that the docstring leaves out."""
    text = " ".join(attribute_docstring(kind, name).split())
    choices = list(_choices(kind.model_fields[name].annotation))
    if all(str(choice) in text for choice in choices):
        return text
    return f"{text} Choices: {', '.join(f'`{choice}`' for choice in choices)}.".lstrip()


def _choices(annotation: Any) -> Iterator[object]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for member in get_args(annotation):
            yield from _choices(member)


def attribute_docstring(kind: type, name: str) -> str:
    """Returns the docstring under the attribute, from the nearest class that has one, or else an empty string."""
    return next((found for base in kind.__mro__ if (found := attribute_docstrings(base).get(name))), "")


@functools.cache
def attribute_docstrings(owner: type | ModuleType) -> dict[str, str]:
    """Returns the docstrings under the attributes in the class's or the module's own body.

    Pydantic can do this, but only as each class is defined, which would parse every file at every start.
    """
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    except (OSError, TypeError, SyntaxError):  # a class of C's, or one that was typed at a prompt
        return {}
    found = {}
    for pair in itertools.pairwise(getattr(tree.body[0], "body", []) if isinstance(owner, type) else tree.body):
        match pair:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found
