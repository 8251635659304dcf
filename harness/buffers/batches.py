"""Minibatches, gathered into tensors that stay where they are, so that a compiled update has nothing to look up."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.frames import Frames
from harness.envs.jit import floats_at, kernel
from harness.rollout.columns import columns, map_columns

Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Gather(Generic[Batch]):
    """Copies chosen entries of `source` into `batch`. Both are tuples, perhaps nested, of columns or None."""

    def __init__(self, source: Batch, size: int) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._others: list[tuple[Tensor | Frames, Tensor]] = []
        self.batch: Batch = map_columns(lambda column: self._mirror(column, size), source)
        lengths = set(map(len, columns(source)))
        if len(lengths) != 1:
            raise ValueError(f"The tensors of a batch must have one length, not {sorted(lengths)}.")
        self.available = lengths.pop()
        addresses = [(column.data_ptr(), to.data_ptr(), to[0].nbytes // 4) for column, to in self._pairs]
        self._table = np.array(addresses, np.int64).reshape(-1, 3)

    def _mirror(self, source: Any, size: int) -> Tensor:
        if not isinstance(source, Tensor | Frames):
            raise TypeError(f"A batch is a tuple of tensors, and cannot hold a {type(source).__name__}.")
        to = torch.empty(size, *source.shape[1:], dtype=source.dtype)
        if isinstance(source, Tensor) and to.element_size() % 4 == 0:  # the kernel moves four bytes at a time
            self._pairs.append((source.detach().contiguous(), to))
        else:
            self._others.append((source, to))
        return to

    def __call__(self, indices: NDArray[np.int64]) -> Batch:
        """`indices` are `size` indices, each below `available`."""
        _copy_indices(self._table, indices)
        for source, to in self._others:
            if isinstance(source, Frames):
                source.take(indices, to)
            else:
                torch.index_select(source.detach(), 0, torch.from_numpy(indices), out=to)
        return self.batch


@kernel
def _copy_indices(table: NDArray[np.int64], indices: NDArray[np.int64]) -> None:
    for column in range(len(table)):
        source, to, width = floats_at(table[column, 0]), floats_at(table[column, 1]), table[column, 2]
        if width == 1:  # as most are, and an inner loop would cost more than the copy
            for i in range(len(indices)):
                to[i] = source[indices[i]]
            continue
        for i in range(len(indices)):
            for j in range(numba.uint64(width)):
                to[i * width + j] = source[indices[i] * width + j]


def minibatches(batch: Batch, size: int, epochs: int, rng: np.random.Generator, *, span: int = 1) -> Iterator[Batch]:
    """Yields `epochs` shuffled passes over a tuple of tensors. Each minibatch overwrites the one before.

    Where `size` does not divide the batch, a pass's last minibatch is filled up from the start of that pass.
    Each `span` transitions, a number that divides `size`, stay together and in order.
    """
    if size < 1 or span < 1 or size % span:
        raise ValueError(f"A minibatch's size is 1 or more, and a multiple of span. They cannot be {size} and {span}.")
    gather = Gather(batch, size)
    count = -(-gather.available // size)
    for _ in range(epochs):
        indices = rng.permutation(-(-gather.available // span))
        if span > 1:
            indices = (span * indices[:, None] + np.arange(span)) % gather.available
        yield from map(gather, np.resize(indices, (count, size)))
