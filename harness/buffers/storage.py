"""The columns in which a replay buffer keeps its transitions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.frames import Frames

Indices = NDArray[np.int64]
Layout = tuple[tuple[int, ...], str]
"""The shape of one entry of a column, and NumPy's name for its type."""
_SMALL_FRAME = 256
"""Up to so many pixels, a frame takes less memory than the object that would share it."""


def layout_of(array: NDArray[Any]) -> Layout:
    """Returns the layout of a column that can hold the array's entries."""
    return array.shape[1:], array.dtype.name


class Storage:
    """Columns of one length. Those of images store each frame once."""

    def __init__(self, capacity: int, layouts: Sequence[Layout]) -> None:
        self.layouts = [(tuple(shape), dtype) for shape, dtype in layouts]
        self.columns: list[Any] = []
        """Each is a tensor or `Frames`."""
        self.arrays: list[Any] = []
        """The same columns, with NumPy's views in place of tensors."""
        self.frames: dict[int, Frames] = {}
        for index, (shape, dtype) in enumerate(self.layouts):
            if dtype == "uint8" and len(shape) == 3 and math.prod(shape[1:]) > _SMALL_FRAME:
                self.frames[index] = Frames(capacity, shape, next(iter(self.frames.values()), None))
                self.arrays.append(self.frames[index])
                self.columns.append(self.frames[index])
            else:
                self.arrays.append(np.zeros((capacity, *shape), dtype))  # NumPy's pages come on first use
                self.columns.append(torch.from_numpy(self.arrays[-1]))

    def check(self, given: Sequence[NDArray[Any]]) -> None:
        """Refuses what NumPy would silently broadcast or round into the first columns."""
        if len(lengths := set(map(len, given))) != 1:
            raise ValueError(f"The tensors that are added to a buffer must have one length, not {sorted(lengths)}.")
        if (found := [*map(layout_of, given)]) != self.layouts[: len(given)]:
            raise ValueError(f"The buffer holds entries of the shapes and types {self.layouts}, not {found}.")

    def write(self, places: Indices | slice, given: Sequence[NDArray[Any]], actors: int) -> None:
        """Writes to the first columns. `given` has one actor's entries in order of time, then the next one's."""
        if not self.frames:
            for array, entries in zip(self.arrays, given, strict=False):
                array[places] = entries
            return
        images = []
        for index, entries in enumerate(given):
            if index in self.frames:
                images.append((self.frames[index], entries))
            else:
                self.arrays[index][places] = entries
        each = range(places.start, places.stop) if isinstance(places, slice) else places.tolist()
        for entry, place in enumerate(each):
            for frames, entries in images:
                frames.store(place, entries[entry], actor=entry * actors // len(each))

    def fill(self, index: int, places: Indices, entry: NDArray[Any], actor: int) -> None:
        """Writes one entry to many places of a column."""
        if index in self.frames:
            for place in places.tolist():
                self.frames[index].store(place, entry, actor)
        else:
            self.arrays[index][places] = entry

    def state_dict(self, length: int) -> dict[str, Any]:
        """Returns the layouts, and the first `length` entries of each column."""
        entries = [array.state_dict() if isinstance(array, Frames) else array[:length] for array in self.arrays]
        return {"layouts": self.layouts, "columns": entries}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the entries into the columns that it has."""
        for array, saved in zip(self.arrays, state["columns"], strict=True):
            if isinstance(array, Frames):
                array.load_state_dict(saved)
            else:
                array[: len(saved)] = saved


def as_arrays(tensors: Sequence[Any]) -> list[NDArray[Any]]:
    """Returns NumPy's views of what is to be stored."""
    for tensor in tensors:
        if not (isinstance(tensor, Tensor) and tensor.ndim):
            what = "a single number" if isinstance(tensor, Tensor) else f"a {type(tensor).__name__}"
            raise TypeError(f"A buffer takes tensors with an entry for each transition, not {what}.")
    return [tensor.detach().numpy() for tensor in tensors]
