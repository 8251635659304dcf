"""Other values that each of a config's hyperparameters could take."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, get_args

from harness.registry.config import AddedLater, Config
from harness.registry.errors import InputError


def switches(config: Config, prefix: str = "") -> Iterator[str]:
    """Yields the path of each field, but not of one added later and left alone, which older code cannot have read."""
    for name, value in config:
        if AddedLater(value) not in type(config).model_fields[name].metadata:
            yield prefix + name
            yield from switches(value, f"{prefix}{name}.") if isinstance(value, Config) else ()


def changed_copies(config: Config, path: str) -> Iterator[Config]:
    """Yields valid configs that differ in this hyperparameter alone, the mildest first."""
    leaves = dict(config.leaves())
    owner, _, name = path.rpartition(".")
    annotation = type(leaves.get(owner, config)).model_fields[name].annotation
    for value in _candidates(leaves[path], annotation):
        with contextlib.suppress(InputError):
            if (copy := config.replace({path: value() if inspect.isclass(value) else value})) != config:
                yield copy


def _candidates(value: Any, annotation: Any) -> list[Any]:
    match value:
        case bool():
            return [not value]
        case int():
            return [max(1, value // 2), 1, 2, 30]
        case float():
            return [value / 2, value / 1000, value * 1000, 0.5, 1.0]
        case tuple():
            return [(*value, 4)]
    return [None, *_named_in(annotation), 2, 30, 0.01]


def _named_in(annotation: Any) -> Iterator[Any]:
    """The words and the config classes in a type."""
    if isinstance(annotation, str) or (
        inspect.isclass(annotation) and issubclass(annotation, Config) and not inspect.isabstract(annotation)
    ):
        yield annotation
    for argument in get_args(annotation):
        yield from _named_in(argument)
