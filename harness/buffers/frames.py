"""A column of images for a replay buffer, in which each frame is stored once."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.snapshots.encoding import Pieces

Frame = NDArray[np.uint8]
_PIECE = 4096


class Frames:
    """Stacked frames overlap from one step to the next. So an image is a list of frames, which images share.

    A frame is freed with the last image that has it.
    """

    dtype = torch.uint8

    def __init__(self, rows: int, image: tuple[int, ...], follows: "Frames | None" = None) -> None:
        """`follows` is the column of observations, if this one holds what came next. They are written in turn."""
        self.shape = rows, *image
        self._rows: list[list[Frame]] = [[]] * rows
        self._latest: dict[int, list[Frame]] = follows._latest if follows else {}
        self._family: list[Frames] = follows._family if follows else []
        self._family.append(self)

    def __len__(self) -> int:
        return len(self._rows)

    def store(self, row: int, image: Frame, actor: int = 0) -> None:
        """Stores an image, sharing the frames that it has in common with that actor's previous one."""
        for shift in (0, 1):
            kept = self._latest.get(actor, [])[shift:]
            if all(map(np.array_equal, kept, image)):
                break
        else:
            kept = []
        self._rows[row] = self._latest[actor] = [*kept, *(plane.copy() for plane in image[len(kept) :])]

    def take(self, rows: NDArray[np.int64], to: Tensor) -> None:
        """Copies the chosen images into a batch."""
        planes: list[Any] = [plane for row in rows.tolist() for plane in self._rows[row]]
        np.stack(planes, out=to.numpy().reshape(-1, *self.shape[2:]))

    def state_dict(self) -> dict[str, Any]:
        """The first column speaks for all that share its planes."""
        if self is not self._family[0]:
            return {}
        rows = [row for column in self._family for row in column._rows]
        planes = list({id(plane): plane for row in rows for plane in row}.values())
        numbers = {id(plane): number for number, plane in enumerate(planes)}
        table = np.full((len(rows), self.shape[1]), -1)
        for place, row in enumerate(rows):
            table[place, : len(row)] = [numbers[id(plane)] for plane in row]
        stacks = (np.stack(planes[start : start + _PIECE]) for start in range(0, len(planes), _PIECE))
        return {"table": table, "planes": Pieces(stacks)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            planes = [plane for stack in state["planes"] for plane in stack]
            for column, table in zip(self._family, np.split(state["table"], len(self._family)), strict=True):
                column._rows = [[planes[number] for number in row if number >= 0] for row in table.tolist()]
