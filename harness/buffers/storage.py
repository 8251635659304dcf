"""The ring of columns in which a buffer keeps its transitions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.frames import Frames
from harness.envs.jit import kernel

Indices = NDArray[np.int64]
Entries = Mapping[str, NDArray[Any]]
"""For each column, an array with an entry for each of some transitions."""
Layout = tuple[tuple[int, ...], str]
"""The shape of one entry of a column, and NumPy's code for its type."""
_SMALL_FRAME = 256
"""Up to so many pixels, a frame takes less memory than the object that would share it."""


def as_entries(tensors: Mapping[str, Any]) -> Entries:
    """Returns NumPy's views of the tensors that are to be stored."""
    for name, tensor in tensors.items():
        if not (isinstance(tensor, Tensor) and tensor.ndim):
            what = "a single number" if isinstance(tensor, Tensor) else f"a {type(tensor).__name__}"
            raise TypeError(f"A buffer takes tensors with an entry for each transition, and {name} is {what}.")
    entries = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    if len(lengths := set(map(len, entries.values()))) != 1:
        raise ValueError(f"The tensors that are added to a buffer must have one length, not {sorted(lengths)}.")
    return entries


def layouts_of(entries: Entries) -> dict[str, Layout]:
    """Returns the layouts of columns that can hold the entries."""
    return {name: (array.shape[1:], array.dtype.str) for name, array in entries.items()}


@kernel
def uniform_indices(uniform: NDArray[np.float64], start: int, stop: int, capacity: int, out: Indices) -> None:
    """Turns numbers in [0, 1) into the indices of transitions from `start` to `stop`. `rng.integers` takes 10 µs."""
    first = start % capacity
    for i in range(len(uniform)):
        index = first + int(uniform[i] * (stop - start))
        out[i] = index if index < capacity else index - capacity


class Storage:
    """Transitions are numbered as they are added, and each lies at the index `number % capacity` of every column.

    The actors take turns of `turn` transitions. Columns of images store each frame of an actor once.
    """

    def __init__(self, capacity: int, actors: int, turn: int = 1) -> None:
        self.capacity, self.actors, self._turn = capacity, actors, turn
        self.added = 0
        """How many transitions were ever added, which is the next one's number."""
        self.layouts: dict[str, Layout] = {}
        self.arrays: dict[str, NDArray[Any]] = {}
        self.images: dict[str, Frames] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def oldest(self) -> int:
        """The number of the oldest transition that it still holds."""
        return max(0, self.added - self.capacity)

    def allocate(self, layouts: Mapping[str, Layout]) -> None:
        """Makes the columns."""
        self.layouts = dict(layouts)
        for name, (shape, dtype) in layouts.items():
            if np.dtype(dtype) == np.uint8 and len(shape) == 3 and math.prod(shape[1:]) > _SMALL_FRAME:
                alike = (frames for frames in self.images.values() if frames.shape[1:] == shape)
                self.images[name] = Frames(self.capacity, shape, next(alike, None))
            else:
                self.arrays[name] = np.zeros((self.capacity, *shape), dtype)  # NumPy's pages come on first use

    def check(self, layouts: Mapping[str, Layout]) -> None:
        """Refuses other layouts than its own, which NumPy would silently broadcast or round."""
        if layouts != self.layouts:
            name = next(name for name in {**self.layouts, **layouts} if layouts.get(name) != self.layouts.get(name))
            first, now = _spelled(self.layouts.get(name)), _spelled(layouts.get(name))
            raise ValueError(f"At the buffer's first `add`, {name} was {first}, and now it is {now}.")

    def column(self, name: str) -> Tensor | Frames:
        """Returns a column in the form that `Gather` reads."""
        return self.images[name] if name in self.images else torch.from_numpy(self.arrays[name])

    def append(self, entries: Entries, count: int) -> None:
        """Adds `count` transitions, over the oldest ones if it is full."""
        start = self.added % self.capacity
        if (room := self.capacity - start) < count:
            for part in (slice(room), *(slice(at, at + self.capacity) for at in range(room, count, self.capacity))):
                self.append({name: array[part] for name, array in entries.items()}, len(range(count)[part]))
            return
        for name, array in entries.items():
            if name not in self.images:
                self.arrays[name][start : start + count] = array
        if self.images:
            images = [(frames, entries[name]) for name, frames in self.images.items() if name in entries]
            for i in range(count):
                for frames, array in images:
                    frames.store(start + i, array[i], self._actor_of(self.added + i))
        self.added += count

    def fill(self, name: str, numbers: Indices, entry: NDArray[Any]) -> None:
        """Gives these transitions one and the same entry in a column."""
        if name in self.images:
            for number in numbers.tolist():
                self.images[name].store(number % self.capacity, entry, self._actor_of(number))
        else:
            self.arrays[name][numbers % self.capacity] = entry

    def _actor_of(self, number: int) -> int:
        return number // self._turn % self.actors

    def state_dict(self) -> dict[str, Any]:
        """Returns the layouts and the filled part of each column, without copying it."""
        return {
            "added": self.added,
            "layouts": self.layouts,
            "arrays": {name: array[: len(self)] for name, array in self.arrays.items()},
            "images": {name: frames.state_dict() for name, frames in self.images.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the entries into its columns, which it makes if it has none yet."""
        if not self.layouts:
            self.allocate(state["layouts"])
        self.added = state["added"]
        for name, saved in state["arrays"].items():
            self.arrays[name][: len(saved)] = saved
        for name, saved in state["images"].items():
            self.images[name].load_state_dict(saved)


def _spelled(layout: Layout | None) -> str:
    return f"{np.dtype(layout[1])} of the shape {layout[0]}" if layout else "missing"
