"""Convolutions and their gradients, as matrix products over the windows of a few images at a time.

Those few are first copied into a buffer that stays in cache. The copy pads them, changes their layout and turns bytes
into floats, so that none of that is ever done to the whole batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch

from harness.compiler.ir import Block, Loop, UncompilableError, View
from harness.compiler.lowering.statements import Arguments, Statements, scratch_like

_WIDEST_VECTOR = 16
_WINDOWS_AT_A_TIME, _NUMBERS_AT_A_TIME = 512, 1 << 14
_LONGEST_CONVERSION = 4
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)


def _convolution(statements: Statements, arguments: Arguments, out: View) -> None:
    source, weight = statements.view(arguments["input"]), statements.view(arguments["weight"])
    bias = None if arguments["bias"] is None else statements.view(arguments["bias"])
    if not arguments["transposed"]:
        _Convolution(statements, arguments, source, weight, out).find_features(bias)
        return
    _Convolution(statements, arguments, out, weight, source).find_images()
    if bias:
        statements.map("{0} + {1}", out, out, _by_channel(bias, out))


def _convolution_backward(statements: Statements, arguments: Arguments, *outs: View) -> None:
    """torch may give the weight's gradient unasked, where the bias's is wanted."""
    gradient, source, weight = (statements.view(arguments[name]) for name in ("grad_output", "input", "weight"))
    of_source, rest = (outs[0], outs[1:]) if arguments["output_mask"][0] else (None, outs)
    of_weight = next((out for out in rest if len(out.shape) > 1), None)
    of_bias = next((out for out in rest if len(out.shape) == 1), None)
    if arguments["transposed"]:
        if of_source:
            _Convolution(statements, arguments, gradient, weight, of_source).find_features(None)
        if of_weight:
            _Convolution(statements, arguments, gradient, of_weight, source).find_filters(None)
    else:
        if of_source:
            _Convolution(statements, arguments, of_source, weight, gradient).find_images()
        if of_weight:
            _Convolution(statements, arguments, source, of_weight, gradient).find_filters(of_bias)
    if of_bias and (arguments["transposed"] or not of_weight):
        statements.map("0", total := scratch_like(of_bias, torch.float64))
        statements.loop("sum", "{0}", gradient.shape, _by_channel(total, gradient), gradient)
        statements.copy(total, of_bias)


class _Convolution:
    """Filters that slide over images give feature maps. Each `find_` method writes one of those three from the others.

    For the images and the filters, that is their gradient, given the gradient of the feature maps.
    """

    def __init__(self, statements: Statements, arguments: Arguments, images: View, filters: View, features: View):
        if len(images.shape) > 4:
            raise UncompilableError("it has a convolution in three dimensions")
        if images.block.dtype != torch.float32:
            raise UncompilableError(f"it has a convolution of {images.block.dtype}, and not of torch.float32")
        self._statements, self._code, self._groups = statements, _Code(), arguments["groups"]
        self._stride, self._padding, self._dilation = (
            (default, arguments[name][0]) if len(images.shape) == 3 else (arguments[name][0], arguments[name][-1])
            for name, default in (("stride", 1), ("padding", 0), ("dilation", 1))
        )
        self._images, self._filters, self._features = map(_with_rows, (images, filters, features))
        count, _, height, width = self._images.shape
        self._outputs, self._channels = self._filters.shape[0] // self._groups, self._filters.shape[1]
        padded = self._channels, height + 2 * self._padding[0], width + 2 * self._padding[1]
        windows = math.prod(self._features.shape[2:])
        most = min(_WINDOWS_AT_A_TIME // windows, _NUMBERS_AT_A_TIME // math.prod(padded))
        self._few = next((few for few in range(most, 1, -1) if count % few == 0), 1)
        self._padded_shape, self._rounds = (self._few, *padded), count // self._few
        self._windows, self._taps = self._few * windows, math.prod(self._filters.shape[1:])

    def find_features(self, bias: View | None) -> None:
        code, (images, conversion) = self._code, _before_conversion(self._statements, self._images)
        padded, features = self._padded_like(images), self._features_by_window()
        filters, biases = self._filters_by_tap(padded), _buffer((self._groups * self._outputs,), (0,))
        if bias:
            self._statements.copy(bias, biases)
        else:
            self._statements.map("0", biases)
        windows = f"{{{code.read(padded)}, {self._window_offsets(padded)}, {self._tap_offsets(padded)}}}"
        rows = self._offsets((self._windows,), (self._outputs,))
        with code.loop("group", self._groups):
            code.copy(self._some_filters(), filters)
            with code.loop("round", self._rounds):
                code.copy(self._some(images), self._inside(padded), conversion)
                is_direct = _is_laid_out_like(self._some(self._features), features)
                into = code.write(self._some(self._features) if is_direct else features)
                operands = f"{windows}, {code.read(filters)}, {{{into}, {rows}}}"
                start = f"{code.read(biases)} + group * {self._outputs}"
                code.add(f"windows_product<{self._windows}, {self._outputs}, {self._taps}>({operands}, {start})")
                if not is_direct:
                    code.copy(features, self._some(self._features))
        code.record(self._statements)

    def find_filters(self, of_bias: View | None) -> None:
        code, (images, conversion) = self._code, _before_conversion(self._statements, self._images)
        padded, features = self._padded_like(images), self._features_by_window()
        filters, biases = self._filters_by_tap(padded), _buffer((self._groups * self._outputs,), (0,))
        taps = f"{{{code.read(padded)}, {self._tap_offsets(padded)}, {self._window_offsets(padded)}}}"
        rows = self._offsets((self._taps,), (self._outputs,))
        code.clear(biases)
        with code.loop("group", self._groups):
            code.clear(filters)
            with code.loop("round", self._rounds):
                code.copy(self._some(images), self._inside(padded), conversion)
                code.copy(self._some(self._features), features)
                operands = f"{taps}, {code.read(features)}, {{{code.write(filters)}, {rows}}}"
                code.add(f"windows_product<{self._taps}, {self._outputs}, {self._windows}>({operands}, nullptr)")
                if of_bias:
                    totals = f"{code.write(biases)} + group * {self._outputs}"
                    code.add(f"add_rows<{self._windows}, {self._outputs}>({code.read(features)}, {totals})")
            code.copy(filters, self._some_filters())
        if of_bias:
            code.copy(biases, of_bias)
        code.record(self._statements)

    def find_images(self) -> None:
        """Adds to each window its share. With the channels last, a row of a window is one run of memory."""
        code, padded = self._code, _buffer(self._padded_shape, _CHANNELS_LAST)
        features, (height, width) = self._features_by_window(), self._filters.shape[2:]
        is_dilated = self._dilation[1] > 1
        filters = _buffer(self._group_of_filters, (2, 3, 0, 1) if is_dilated else (2, 0, 3, 1))
        runs, length = (width, self._channels) if is_dilated else (1, width * self._channels)
        rows, columns = self._offsets((self._windows,), (self._outputs,)), self._offsets((self._outputs,), (1,))
        windows = self._window_offsets(padded)
        with code.loop("group", self._groups):
            code.copy(self._some_filters(), filters)
            with code.loop("round", self._rounds):
                code.copy(self._some(self._features), features)
                code.clear(padded)
                with code.loop("row", height), code.loop("run", runs):
                    part = f"{code.read(filters)} + row * {filters.strides[2]} + run * {filters.strides[3]}"
                    steps = [stride * gap for stride, gap in zip(padded.strides[2:], self._dilation, strict=True)]
                    into = f"{code.write(padded)} + row * {steps[0]} + run * {steps[1]}"
                    operands = f"{{{code.read(features)}, {rows}, {columns}}}, {part}, {{{into}, {windows}}}"
                    code.add(f"windows_product<{self._windows}, {length}, {self._outputs}>({operands}, nullptr)")
                code.copy(self._inside(padded), self._some(self._images))
        code.record(self._statements)

    @property
    def _group_of_filters(self) -> tuple[int, ...]:
        return self._outputs, *self._filters.shape[1:]

    def _some_filters(self) -> "_Moving":
        step = self._outputs * self._filters.strides[0]
        return _Moving(replace(self._filters, shape=self._group_of_filters), f" + group * {step}")

    def _some(self, batch: View) -> "_Moving":
        """The images or feature maps of one round, with the channels of one group."""
        channels = batch.shape[1] // self._groups
        steps = f" + round * {self._few * batch.strides[0]} + group * {channels * batch.strides[1]}"
        return _Moving(replace(batch, shape=(self._few, channels, *batch.shape[2:])), steps)

    def _features_by_window(self) -> View:
        return _buffer((self._few, self._outputs, *self._features.shape[2:]), _CHANNELS_LAST)

    def _filters_by_tap(self, padded: View) -> View:
        """The taps of a window come in the order in which they lie in memory."""
        return _buffer(self._group_of_filters, (*_order_of(padded)[1:], 0))

    def _padded_like(self, images: View) -> View:
        """Any layout serves the product, so the buffer has the one that is the quickest to fill."""
        padded = _buffer(self._padded_shape, _order_of(images))
        if any(self._padding):
            self._code.clear(padded)
        return padded

    def _inside(self, padded: View) -> View:
        offset = self._padding[0] * padded.strides[2] + self._padding[1] * padded.strides[3]
        return replace(padded, offset=offset, shape=(*padded.shape[:2], *self._images.shape[2:]))

    def _window_offsets(self, padded: View) -> str:
        image, _, row, column = padded.strides
        steps = image, row * self._stride[0], column * self._stride[1]
        return self._offsets((self._few, *self._features.shape[2:]), steps)

    def _tap_offsets(self, padded: View) -> str:
        steps = [stride * gap for stride, gap in zip(padded.strides, (0, 1, *self._dilation), strict=True)]
        order = _order_of(padded)[1:]
        return self._offsets([self._filters.shape[axis] for axis in order], [steps[axis] for axis in order])

    def _offsets(self, shape: Sequence[int], strides: Sequence[int]) -> str:
        """The address of a table of where each element of such a view lies."""
        size, missing = math.prod(shape), (1,) * (3 - len(shape))
        table = self._code.write(View(Block(torch.int64, 8 * size), 0, (size,), (1,)))
        self._code.add(f"list_offsets<{', '.join(map(str, (*missing, *shape, *missing, *strides)))}>({table})")
        return table


class _Moving(NamedTuple):
    view: View
    steps: str = ""
    """What the loops around it add to its address."""


class _Code:
    """The C++ of one call, and the views that it uses."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[View, str] = {}
        self._written: set[View] = set()

    def read(self, place: View | _Moving) -> str:
        view, steps = _moving(place)
        return self._names.setdefault(view, f"view{len(self._names)}") + steps

    def write(self, place: View | _Moving) -> str:
        self._written.add(_moving(place).view)
        return self.read(place)

    def add(self, statement: str) -> None:
        self._lines.append(f"{statement};")

    @contextmanager
    def loop(self, index: str, count: int) -> Iterator[None]:
        self._lines.append(f"for (long {index} = 0; {index} < {count}; {index}++) {{")
        yield
        self._lines.append("}")

    def clear(self, buffer: View) -> None:
        self.add(f"__builtin_memset({self.write(buffer)}, 0, {buffer.block.nbytes})")

    def copy(self, source: View | _Moving, target: View | _Moving, conversion: str = "Unchanged()") -> None:
        axes = ", ".join(f"Axis<{n}, {a}, {b}>" for n, a, b in _axes(_moving(source).view, _moving(target).view))
        self.add(f"rearrange<{axes}>({self.read(source)}, {self.write(target)}, {conversion})")

    def record(self, statements: Statements) -> None:
        outs = tuple(view for view in self._names if view in self._written)
        inputs = tuple(view for view in self._names if view not in self._written)
        names = [f"auto *{self._names[view]} = {{{number}}};" for number, view in enumerate((*outs, *inputs))]
        body = [line.replace("{", "{{").replace("}", "}}") for line in self._lines]
        statements.call("\n".join(["{{", *names, *body, "}}"]), outs, *inputs)


def _moving(place: View | _Moving) -> _Moving:
    return place if isinstance(place, _Moving) else _Moving(place)


def _axes(source: View, target: View) -> list[tuple[int, int, int]]:
    """The length and the two strides of each of a copy's loops, outermost first."""
    axes: list[tuple[int, int, int]] = []
    for size, read, written in sorted(
        zip(source.shape, source.strides, target.strides, strict=True), key=lambda axis: -axis[2]
    ):
        if axes and axes[-1][1:] == (size * read, size * written):
            axes[-1] = axes[-1][0] * size, read, written
        elif size > 1:
            axes.append((size, read, written))
    # An axis that is adjacent in the source goes next to the last, where the two can be transposed in registers.
    return [*sorted(axes[:-1], key=lambda axis: axis[1] == 1), *axes[-1:]] or [(1, 1, 1)]


def _is_laid_out_like(one: _Moving, other: View) -> bool:
    return all(read == written for _, read, written in _axes(one.view, other))


def _buffer(shape: tuple[int, ...], order: Sequence[int]) -> View:
    """A new block with its axes in this order in memory, and with room after it for reading a whole vector."""
    strides = [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
    return View(Block(torch.float32, 4 * (math.prod(shape) + _WIDEST_VECTOR)), 0, shape, tuple(strides))


def _order_of(images: View) -> tuple[int, ...]:
    return _CHANNELS_LAST if images.strides[1] == 1 else _CHANNELS_FIRST


def _with_rows(view: View) -> View:
    """A signal of one dimension is an image of one row."""
    if len(view.shape) == 4:
        return view
    return replace(view, shape=(*view.shape[:2], 1, view.shape[2]), strides=(*view.strides[:2], 0, view.strides[2]))


def _by_channel(vector: View, like: View) -> View:
    rest = len(like.shape) - 2
    return replace(vector, shape=(*vector.shape, *[1] * rest), strides=(*vector.strides, *[0] * rest))


def _before_conversion(statements: Statements, images: View) -> tuple[View, str]:
    """What these floats were made from, if that is bytes or they are a mere copy, and the C++ function that made them.

    Unless something else reads the floats, they are then never made.
    """
    found, view, formula, end = (images, "Unchanged()"), images.over(images.shape), "{0}", len(statements.recorded)
    writes = [{out.block for out in statement.outs} for statement in statements.recorded]
    for _ in range(_LONGEST_CONVERSION):
        end = next((position for position in reversed(range(end)) if view.block in writes[position]), -1)
        maker = statements.recorded[end] if end >= 0 else None
        if not (isinstance(maker, Loop) and maker.kind == "map" and maker.out == view and len(maker.inputs) == 1):
            break
        formula, view = formula.format(f"{view.block.c_type}({maker.line})"), maker.inputs[0]
        if any(view.block in written for written in writes[end:]):
            continue
        strides = iter(view.strides)
        source = View(
            view.block, view.offset, images.shape, tuple(0 if n == 1 else next(strides) for n in images.shape)
        )
        if view.block.dtype.itemsize == 1:
            return source, f"[]({view.block.c_type} x) {{ return {formula.format('x')}; }}"
        if view.block.dtype == torch.float32 and formula == "float(float({0}))":
            found = source, "Unchanged()"
    return found


CONVOLUTIONS: dict[str, Callable[..., None]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
