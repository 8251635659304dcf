"""The statements that each primitive torch operation becomes."""

import functools
import math
import string
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from harness.compiler.ir import C_TYPES, Block, Loop, Product, Statement, UncompilableError, View, memory_of
from harness.compiler.lowering import elementwise

Arguments = dict[str, Any]
_LONG_SUM = 1 << 13
"""Beyond so many terms in turn, float32 can lose its fifth digit, where torch's pairwise sum does not."""
_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"}


class Lowering:
    """Collects statements. It holds on to external tensors only, or it would take many times a call's memory."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._external: dict[int, Block] = {}
        self._intermediate: dict[StorageWeakRef, Block] = {}

    def view(self, tensor: Tensor, *, fresh: bool = False) -> View:
        if tensor.dtype not in C_TYPES or tensor.device.type != "cpu" or tensor.numel() == 0:
            raise UncompilableError(
                f"it uses a {tensor.dtype} tensor of shape {tuple(tensor.shape)} on {tensor.device}"
            )
        storage = tensor.untyped_storage()
        block = self._intermediate.get(StorageWeakRef(storage)) or self._external.get(storage.data_ptr())
        if block is None and fresh:
            block = self._intermediate[StorageWeakRef(storage)] = Block(tensor.dtype, storage.nbytes())
        elif block is None:
            block = self._external[storage.data_ptr()] = Block(tensor.dtype, storage.nbytes(), memory_of(tensor))
        if block.dtype != tensor.dtype:
            raise UncompilableError("it reads one piece of memory as two types")
        return View(block, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def rule(self, name: str, arguments: Arguments) -> Callable[[View], None] | None:
        """What writes this operation down, given its result. None if it is not a primitive."""
        if name in _UNFILLED:
            return lambda out: None
        if line := elementwise.expression(name, arguments):
            return functools.partial(self._map, line, name in elementwise.PREDICATES, arguments)
        if name == "mm" and arguments["self"].dtype == torch.float32:
            left, right = self.view(arguments["self"]), self.view(arguments["mat2"])
            return lambda out: self.statements.append(Product(out, (left, right)))
        if name in ("argmax", "argmin"):
            return functools.partial(self._locate, name, arguments)
        if name in ("cumsum", "cumprod") and arguments["self"].dim():
            return functools.partial(self._scan, name, arguments)
        if name in ("scatter", "scatter_add") and "reduce" not in arguments:
            return functools.partial(self._scatter, "+=" if name == "scatter_add" else "=", arguments)
        others = {"sum": self._sum, "gather": self._gather, "arange": self._arange}
        return functools.partial(others[name], arguments) if name in others else None

    def copy(self, source: View, out: View) -> None:
        self._loop("map", "{0}", out.shape, out, source)

    def _loop(self, kind: Any, line: str, shape: tuple[int, ...], out: View, *inputs: View) -> None:
        self.statements.append(Loop(kind, line, out.over(shape), tuple(view.over(shape) for view in inputs)))

    def _map(self, line: str, is_predicate: bool, arguments: Arguments, out: View) -> None:
        used = {name: arguments[name] for _, name, _, _ in string.Formatter().parse(line) if name}
        working = out.block.dtype
        if is_predicate:
            working = torch.result_type(arguments["self"], arguments["other" if "other" in arguments else "self"])
        inputs: list[View] = []
        spelled = {}
        for name, value in used.items():
            term = f"{{{len(inputs)}}}" if isinstance(value, Tensor) else elementwise.literal(value)
            spelled[name] = f"{C_TYPES[working]}({term})"
            if isinstance(value, Tensor):
                inputs.append(self.view(value))
        self._loop("map", line.format(**spelled), out.shape, out, *inputs)

    def _sum(self, arguments: Arguments, out: View) -> None:
        source = self.view(arguments["self"])
        axes = arguments.get("dim") or range(len(source.shape))
        total = out
        if out.block.dtype == torch.float32 and _terms_in_turn(source, axes) > _LONG_SUM:
            total = replace(out, block=Block(torch.float64, 2 * out.block.nbytes))
        self._loop("map", "0", out.shape, total)
        self._loop(
            "sum", f"{out.block.c_type}({{0}})", source.shape, _with_axes(total, axes, len(source.shape)), source
        )
        if total is not out:
            self.copy(total, out)

    def _locate(self, name: str, arguments: Arguments, out: View) -> None:
        source, axis = self.view(arguments["self"]), arguments["dim"]
        if axis is None and len(source.shape) != 1:
            raise UncompilableError(f"it takes the {name} over several axes")
        axis = axis or 0
        out = _with_axes(out, [axis], len(source.shape))
        line = f"{{out}} = {name}(&{{0}}, {source.shape[axis]}, {source.strides[axis]})"
        self._loop("indexed", line, out.shape, out, _pinned(source, axis, out.shape))

    def _scan(self, name: str, arguments: Arguments, out: View) -> None:
        source, axis = self.view(arguments["self"]), arguments["dim"] % len(out.shape)
        line = f"{name}(&{{out}}, {out.strides[axis]}, &{{0}}, {source.shape[axis]}, {source.strides[axis]})"
        shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
        self._loop("indexed", line, shape, _pinned(out, axis, shape), _pinned(source, axis, shape))

    def _gather(self, arguments: Arguments, out: View) -> None:
        source, index, axis = self.view(arguments["self"]), self.view(arguments["index"]), arguments["dim"]
        line = f"{{out}} = {_element('{0}', source, axis)}"
        self._loop("indexed", line, out.shape, out, _pinned(source, axis, out.shape), index)

    def _scatter(self, operator: str, arguments: Arguments, out: View) -> None:
        index, axis = self.view(arguments["index"]), arguments["dim"]
        self.copy(self.view(arguments["self"]), out)
        if "src" in arguments:
            value, source = "{0}", replace(self.view(arguments["src"]), shape=index.shape)
        else:
            value, source = elementwise.literal(arguments["value"]), index
        line = f"{_element('{out}', out, axis)} {operator} {value}"
        self._loop("indexed", line, index.shape, _pinned(out, axis, index.shape), source, index)

    def _arange(self, arguments: Arguments, out: View) -> None:
        bounds = arguments.get("start", 0), arguments["end"], arguments.get("step") or 1
        self.copy(self.view(torch.arange(*bounds, dtype=out.block.dtype)), out)


def _terms_in_turn(source: View, axes: Any) -> float:
    """How many terms of a sum one accumulator takes. Along memory, a vector's lanes share them."""
    axes = [axis for axis in axes if source.shape and source.shape[axis] > 1]
    lanes = 16 if any(source.strides[axis] == 1 and source.shape[axis] >= 16 for axis in axes) else 1
    return math.prod(source.shape[axis] for axis in axes) / lanes


def _with_axes(reduced: View, axes: Any, rank: int) -> View:
    """The result of a reduction as if it had been made with `keepdim`."""
    shape, strides = list(reduced.shape), list(reduced.strides)
    if len(shape) < rank:
        for axis in sorted(axis % rank for axis in axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
    return replace(reduced, shape=tuple(shape), strides=tuple(strides))


def _pinned(view: View, axis: int, shape: tuple[int, ...]) -> View:
    """Stays at the start of one axis, for an index to count from."""
    strides = list(view.strides)
    strides[axis] = 0
    return replace(view, shape=shape, strides=tuple(strides))


def _element(start: str, view: View, axis: int) -> str:
    return f"(&{start})[checked({{1}}, {view.shape[axis]}) * {view.strides[axis]}]"
