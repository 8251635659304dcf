"""A column of images for a replay memory, in which each frame is stored once."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Frame = NDArray[np.uint8]


class Frames:
    """Stacked frames overlap from one step to the next. So a row is a list of planes, which rows share.

    A plane is freed with the last row that has it.
    """

    dtype = torch.uint8

    def __init__(self, rows: int, image: tuple[int, ...], follows: "Frames | None" = None) -> None:
        """`follows` is the column of observations, if this one holds what came next. They are written in turn."""
        self.shape = rows, *image
        self._rows: list[list[Frame]] = [[]] * rows
        self._latest: list[Frame] = follows._latest if follows else []

    def __len__(self) -> int:
        return len(self._rows)

    def __setitem__(self, row: int, image: Frame) -> None:
        for shift in (0, 1):
            kept = self._latest[shift:]
            if all(map(np.array_equal, kept, image)):
                break
        else:
            kept = []
        self._rows[row] = self._latest[:] = [*kept, *(plane.copy() for plane in image[len(kept) :])]

    def take(self, rows: NDArray[np.int64], to: Tensor) -> None:
        planes: list[Any] = [plane for row in rows.tolist() for plane in self._rows[row]]
        np.stack(planes, out=to.numpy().reshape(-1, *self.shape[2:]))
