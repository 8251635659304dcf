"""A replay memory of whole stretches of play, for learners that follow returns along them."""

from collections.abc import Callable, Iterator
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from harness.engine.batches import Batch, Gather
from harness.parts.replay import Rows


class Segments(Generic[Batch]):
    """Holds about `size` rows. A batch is `count` segments of `length` rows, in tuples that may be nested."""

    def __init__(self, size: int, count: int, length: int) -> None:
        self._count, self._length, self._capacity, self._added = count, length, max(count, size // length), 0
        self._arrays: list[Any] = []

    def add(self, batch: Batch) -> Rows:
        """Returns where it went."""
        if not self._arrays:
            stored = _map(lambda column: torch.zeros(self._capacity * self._length, *column.shape[1:]), batch)
            self._arrays = [column.numpy() for column in _columns(stored)]
            self.batch: Callable[[Rows], Batch] = Gather(stored, self._count * self._length)
        rows = self._rows((self._added + np.arange(self._count)) % self._capacity)
        for array, column in zip(self._arrays, _columns(batch), strict=True):
            array[rows] = column.detach().numpy()
        self._added += self._count
        return rows

    def draw(self, rng: np.random.Generator) -> Rows:
        return self._rows(rng.integers(min(self._added, self._capacity), size=self._count))

    def _rows(self, segments: Rows) -> Rows:
        return (segments[:, None] * self._length + np.arange(self._length)).ravel()


def _map(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    return function(batch) if isinstance(batch, Tensor) else batch._make(_map(function, item) for item in batch)


def _columns(batch: Any) -> Iterator[Tensor]:
    for item in batch:
        yield from _columns(item) if isinstance(item, tuple) else [item]
