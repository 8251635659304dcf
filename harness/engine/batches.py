"""Drawing rows into tensors that stay where they are, so that a compiled update has nothing to look up."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.envs.jit import floats_at, kernel

Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Gather(Generic[Batch]):
    """Copies chosen rows of `source` into `batch`. Both are tuples, perhaps nested, of float32 tensors or None."""

    def __init__(self, source: Batch, size: int) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self.batch: Batch = self._mirror(source, size)
        lengths = {len(column) for column, _ in self._pairs}
        if len(lengths) != 1:
            raise ValueError(f"The tensors of a batch must have one length, not {sorted(lengths)}.")
        self.available = lengths.pop()
        self._table = np.array([(column.data_ptr(), to.data_ptr(), to[0].numel()) for column, to in self._pairs])

    def _mirror(self, source: Any, size: int) -> Any:
        if source is None:
            return None
        if isinstance(source, tuple):
            return getattr(source, "_make", tuple)([self._mirror(item, size) for item in source])
        if source.dtype != torch.float32:
            raise TypeError(f"The tensors of a batch must be float32, not {source.dtype}.")
        self._pairs.append((source.detach().contiguous(), torch.empty(size, *source.shape[1:])))
        return self._pairs[-1][1]

    def __call__(self, rows: NDArray[np.int64]) -> Batch:
        """`rows` are `size` indices, each below `available`."""
        _copy_rows(self._table, rows)
        return self.batch


@kernel
def _copy_rows(table: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
    for column in range(len(table)):
        source, to, width = floats_at(table[column, 0]), floats_at(table[column, 1]), table[column, 2]
        for i in range(len(rows)):
            for j in range(numba.uint64(width)):
                to[i * width + j] = source[rows[i] * width + j]


def minibatches(batch: Batch, size: int, epochs: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Shuffled passes over the batch. Each minibatch overwrites the one before.

    Where `size` does not divide the batch, a pass's last minibatch is filled up from the start of that pass.
    """
    gather = Gather(batch, size)
    count = -(-gather.available // size)
    for _ in range(epochs):
        yield from map(gather, np.resize(rng.permutation(gather.available), (count, size)))
