"""Max and average pooling over the last two axes, with their gradients. torch pools one axis by way of two."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MOST_TAPS_UNROLLED = 16


class _Sliding(NamedTuple):
    """How windows of one size move along an axis."""

    length: int
    size: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    @property
    def starts(self) -> range:
        room = self.length + 2 * self.padding - self.dilation * (self.size - 1)
        room = min(room + self.stride - 1, self.length + self.padding) if self.ceil_mode else room
        return range(-self.padding, room - self.padding, self.stride)

    @property
    def windows(self) -> list[list[int]]:
        """The positions in each window, without those in the padding."""
        spans = (range(start, start + self.size * self.dilation, self.dilation) for start in self.starts)
        return [[position for position in span if 0 <= position < self.length] for span in spans]

    @property
    def margins(self) -> tuple[int, int]:
        return self.padding, max(0, self.starts[-1] + self.dilation * (self.size - 1) + 1 - self.length)

    def tap(self, number: int) -> slice:
        """That element of every window, along the axis with its margins."""
        first = number * self.dilation
        return slice(first, first + (len(self.starts) - 1) * self.stride + 1, self.stride)


def _sliding(
    image: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[_Sliding]:
    """One number stands for both axes."""
    settings = size, stride or size, padding, dilation
    return [_Sliding(image.shape[axis - 2], *(one[-axis] for one in settings), ceil_mode) for axis in (0, 1)]  # type: ignore[call-arg,arg-type]


def _adaptive_windows(image: Tensor, output_size: Sequence[int]) -> list[list[list[int]]]:
    return [
        [list(range(i * length // count, -(-(i + 1) * length // count))) for i in range(count)]
        for length, count in zip(image.shape[-2:], output_size, strict=True)
    ]


def _padded(image: Tensor, down: _Sliding, across: _Sliding, value: float) -> Tensor:
    margins = (*across.margins, *down.margins)
    return functional.pad(image, margins, value=value) if any(margins) else image


def _positions(windows: list[list[int]]) -> Tensor:
    """A row for each window, where a short one repeats its last position."""
    longest = max(map(len, windows))
    return torch.tensor([window + window[-1:] * (longest - len(window)) for window in windows])


def _max_of_windows(image: Tensor, rows: list[list[int]], columns: list[list[int]]) -> tuple[Tensor, Tensor]:
    places = (_positions(rows)[:, None, :, None] * image.shape[-1] + _positions(columns)[:, None]).flatten(-2)
    # Of several NaNs torch takes the last, and `max` the first. Either way the gradient is no use.
    largest, tap = image.flatten(-2).index_select(-1, places.flatten()).unflatten(-1, places.shape).max(-1)
    return largest, places.expand(*tap.shape, -1).gather(-1, tap[..., None])[..., 0]


def _max_pool(self: Tensor, kernel_size: list[int], **window: Any) -> tuple[Tensor, Tensor]:
    down, across = _sliding(self, kernel_size, **window)
    if down.size * across.size > _MOST_TAPS_UNROLLED or not self.is_floating_point():
        return _max_of_windows(self, down.windows, across.windows)
    padded, width = _padded(self, down, across, -math.inf), self.shape[-1]
    corner, first = (
        torch.tensor([[row * width + column for column in columns] for row in rows], dtype=torch.int32)
        for rows, columns in (
            (down.starts, across.starts),
            ([one[0] for one in axis.windows] for axis in (down, across)),
        )
    )
    # Columns a stride apart are put side by side, so that all the rest fuses into one loop of whole vectors.
    phases = [padded[..., phase :: across.stride].clone() for phase in range(across.stride)]
    largest = torch.full_like(padded[..., down.tap(0), across.tap(0)], -math.inf)
    place = torch.empty_like(largest, dtype=torch.int32).copy_(first)
    for row, column in itertools.product(range(down.size), range(across.size)):
        start, phase = divmod(column * across.dilation, across.stride)
        rival = phases[phase][..., down.tap(row), start : start + len(across.starts)]
        wins = (rival > largest) | rival.isnan()
        largest = torch.where(wins, rival, largest)
        shift = row * down.dilation * width + column * across.dilation
        place = torch.where(wins, torch.empty_like(place).copy_(corner) + shift, place)
    return largest, place.long()


def _max_pool_backward(grad_output: Tensor, self: Tensor, indices: Tensor, **window: Any) -> Tensor:
    gradient = torch.zeros_like(self).flatten(-2).scatter_add_(-1, indices.flatten(-2), grad_output.flatten(-2))
    return torch.unflatten(gradient, -1, self.shape[-2:])


def _divisors(down: _Sliding, across: _Sliding, count_include_pad: bool, divisor_override: int | None) -> Any:
    """What each window's sum is divided by."""
    if divisor_override:
        return divisor_override
    rows, columns = (
        [min(axis.size, axis.length + axis.padding - start) for start in axis.starts]
        if count_include_pad
        else list(map(len, axis.windows))
        for axis in (down, across)
    )
    return torch.tensor([[float(row * column) for column in columns] for row in rows])


def _average_pool(
    self: Tensor, kernel_size: list[int], stride: list[int], padding: list[int], ceil_mode: bool, **counting: Any
) -> Tensor:
    down, across = _sliding(self, kernel_size, stride, padding, [1], ceil_mode)
    padded = _padded(self, down, across, 0)
    rows = _total([padded[..., down.tap(row), :] for row in range(down.size)])
    sums = _total([rows[..., across.tap(column)] for column in range(across.size)])
    return torch.div(sums, _divisors(down, across, **counting))


def _average_pool_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    **counting: Any,
) -> Tensor:
    down, across = _sliding(self, kernel_size, stride, padding, [1], ceil_mode)
    gradient: Tensor = grad_output / _divisors(down, across, **counting)
    for axis in across, down:  # each by turns is the last
        spread = gradient.new_zeros(*gradient.shape[:-1], axis.length + sum(axis.margins))
        spread = spread if axis is across else spread.mT.contiguous().mT
        for number in range(axis.size):
            spread[..., axis.tap(number)].add_(gradient)
        gradient = spread.narrow(-1, axis.padding, axis.length).mT
    return gradient


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _adaptive_average_pool(self: Tensor, output_size: list[int]) -> Tensor:
    for axis, windows in zip((-2, -1), _adaptive_windows(self, output_size), strict=True):
        self = torch.stack([self.narrow(axis, window[0], len(window)).mean(axis) for window in windows], axis)
    return self


def _adaptive_average_pool_backward(grad_output: Tensor, self: Tensor) -> Tensor:
    for axis, windows in zip((-2, -1), _adaptive_windows(self, grad_output.shape[-2:]), strict=True):
        shape = list(grad_output.shape)
        shape[axis] = self.shape[axis]
        spread = grad_output.new_zeros(shape)
        for window, share in zip(windows, grad_output.split(1, axis), strict=True):
            spread.narrow(axis, window[0], len(window)).add_(share, alpha=1 / len(window))
        grad_output = spread
    return grad_output


REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["adaptive_max_pool2d_backward", "max_pool2d_with_indices_backward"], _max_pool_backward),
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "_adaptive_avg_pool2d_backward": _adaptive_average_pool_backward,
    "adaptive_max_pool2d": lambda self, output_size: _max_of_windows(self, *_adaptive_windows(self, output_size)),
    "avg_pool2d": _average_pool,
    "avg_pool2d_backward": _average_pool_backward,
    "max_pool2d_with_indices": _max_pool,
}
