"""A replay memory of whole stretches of play, for learners that follow returns along them."""

from collections.abc import Callable
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from harness.buffers.frames import Frames
from harness.buffers.minibatches import Batch, Gather
from harness.buffers.replay import Rows
from harness.rollout.columns import columns, map_columns


class Segments(Generic[Batch]):
    """Holds about `size` rows. A batch is `count` segments of `length` rows, in tuples that may be nested."""

    kept_attributes = ("_arrays", "_added")

    def __init__(self, size: int, count: int, length: int) -> None:
        self._count, self._length, self._capacity, self._added = count, length, max(count, size // length), 0
        self._arrays: list[Any] = []

    def add(self, batch: Batch) -> Rows:
        """Returns where it went."""
        if not self._arrays:
            stored = map_columns(self._new_column, batch)
            self.batch: Callable[[Rows], Batch] = Gather(stored, self._count * self._length)
        rows = self._rows((self._added + np.arange(self._count)) % self._capacity)
        images = []
        for array, column in zip(self._arrays, columns(batch), strict=True):
            if isinstance(array, Frames):
                images.append((array, column.numpy()))
            else:
                array[rows] = column.detach().numpy()
        for given, row in enumerate(rows.tolist() if images else ()):
            for frames, column in images:
                frames[row] = column[given]
        self._added += self._count
        return rows

    def _new_column(self, like: Tensor) -> Tensor | Frames:
        rows, shape = self._capacity * self._length, tuple(like.shape[1:])
        if like.dtype == torch.uint8:
            self._arrays.append(
                frames := Frames(rows, shape, next((a for a in self._arrays if type(a) is Frames), None))
            )
            return frames
        self._arrays.append((column := torch.zeros(rows, *shape)).numpy())
        return column

    def draw(self, rng: np.random.Generator) -> Rows:
        return self._rows(rng.integers(min(self._added, self._capacity), size=self._count))

    def _rows(self, segments: Rows) -> Rows:
        return (segments[:, None] * self._length + np.arange(self._length)).ravel()
