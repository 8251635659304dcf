"""From the emulator's last two screens to one small grey frame. Only rows that have changed are worked on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.envs.jit import kernel

Pixels = NDArray[np.uint8]
Areas = tuple[NDArray[np.uint64], NDArray[np.float32]]
"""For each pixel of a shrunk axis, the pixels that it covers and their shares in it."""


class Screens:
    """Gives what `getScreenGrayscale`, `np.maximum` and OpenCV's `INTER_AREA` would, in a fraction of their time."""

    def __init__(self, height: int, width: int, side: int) -> None:
        self._latest = np.zeros((height, width), np.uint8)
        self._colours, self._greys = (np.zeros((2, height, width), np.uint8) for _ in range(2))  # colour 0 is black
        self._palette = np.full(256, -1, np.int16)
        self._has_changed = np.zeros(height, bool)
        self._frame = np.zeros((side, side), np.uint8)
        self._areas = *_areas(height, side), *_areas(width, side)

    def read(self, ale: Any, which: int) -> None:
        """Takes the emulator's present screen as the first or the second of the two."""
        ale.getScreen(self._latest)
        while not _to_grey(self._latest, self._palette, self._colours[which], self._greys[which], self._has_changed):
            self._palette[self._latest] = ale.getScreenGrayscale()  # which is the only way to its palette

    def frame(self) -> Pixels:
        """Returns the brighter of the two at each pixel, since sprites flicker. The next call overwrites it."""
        _shrink(self._greys, self._has_changed, *self._areas, self._frame)
        return self._frame


def _areas(length: int, side: int) -> Areas:
    starts = np.arange(side)[:, None] * length  # in units of 1 / side of a pixel, so that they are whole
    pixels = starts // side + np.arange(-(-length // side) + 1)
    overlaps = np.minimum(starts + length, (pixels + 1) * side) - np.maximum(starts, pixels * side)
    return pixels.clip(max=length - 1).astype(np.uint64), (overlaps.clip(min=0) / length).astype(np.float32)


@kernel
def _to_grey(screen: Pixels, palette: Any, colours: Pixels, greys: Pixels, has_changed: Any) -> bool:
    """Brings `colours` and `greys` up to date, unless the screen has a colour that is not in the palette yet."""
    for row in range(len(screen)):
        difference = np.uint8(0)
        for column in range(screen.shape[1]):
            difference = np.uint8(difference | (screen[row, column] ^ colours[row, column]))
        if difference:
            for column in range(screen.shape[1]):
                grey = palette[screen[row, column]]
                if grey < 0:
                    return False
                greys[row, column] = grey
            for column in range(screen.shape[1]):
                colours[row, column] = screen[row, column]
            has_changed[row] = True
    return True


@kernel
def _shrink(
    greys: Pixels, has_changed: Any, rows: Any, row_shares: Any, columns: Any, shares: Any, frame: Pixels
) -> None:
    """It adds in OpenCV's order and precision, which decide how a half is rounded."""
    brighter, totals = np.empty(greys.shape[2], np.float32), np.empty(frame.shape[1], np.float32)
    for y in range(len(frame)):
        if not has_changed[rows[y, 0] : rows[y, -1] + np.uint64(1)].any():
            continue
        totals[:] = 0
        for i in range(np.count_nonzero(row_shares[y])):
            for column in range(len(brighter)):
                brighter[column] = max(greys[0, rows[y, i], column], greys[1, rows[y, i], column])
            for x in range(len(totals)):
                across = np.float32(0)
                for j in range(columns.shape[1]):
                    across += brighter[columns[x, j]] * shares[x, j]
                totals[x] += row_shares[y, i] * across
        for x in range(len(totals)):
            frame[y, x] = np.rint(totals[x])
    has_changed[:] = False
