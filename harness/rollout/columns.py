"""Batches are tuples of columns, perhaps nested, with a row for each step."""

from collections.abc import Callable, Iterator
from typing import Any


def columns(batch: Any) -> Iterator[Any]:
    if isinstance(batch, tuple):
        for item in batch:
            yield from columns(item)
    elif batch is not None:
        yield batch


def map_columns(function: Callable[..., Any], batch: Any, *others: Any) -> Any:
    """The same nest of tuples, with the function applied to each column, and to its fellows in the others."""
    if isinstance(batch, tuple):
        items = [map_columns(function, *fellows) for fellows in zip(batch, *others, strict=True)]
        return getattr(batch, "_make", tuple)(items)
    return None if batch is None else function(batch, *others)
