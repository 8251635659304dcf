"""Collecting the statements of one call, and the blocks of memory that its tensors stand for."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from harness.compiler.ir import C_TYPES, Block, Call, Loop, Operation, Statement, UncompilableError, View, memory_of

Arguments = dict[str, Any]
"""An operation's arguments, by the names in its schema."""
Error = tuple[type[Exception], str]


class Statements:
    """It holds on to external tensors only, or it would take many times a call's memory."""

    def __init__(self) -> None:
        self.recorded: list[Statement] = []
        self.errors: list[Error] = [
            (IndexError, "An index is out of range"),
            (RuntimeError, "An integer is divided by zero"),
        ]
        """What each status of `run` means, from 1 on. The kernels report the first two."""
        self.sparse: set[Block] = set()
        """The blocks that come from a ReLU, and so have many zeros."""
        self._external: dict[int, Block] = {}
        self._intermediate: dict[StorageWeakRef, Block] = {}

    def view(self, tensor: Tensor, *, fresh: bool = False) -> View:
        if tensor.dtype not in C_TYPES or tensor.device.type != "cpu":
            raise UncompilableError(f"it uses a {tensor.dtype} tensor on {tensor.device}")
        if not tensor.numel():
            return View(Block(tensor.dtype, 0), 0, tuple(tensor.shape), tensor.stride())
        storage = tensor.untyped_storage()
        block = self._intermediate.get(StorageWeakRef(storage)) or self._external.get(storage.data_ptr())
        if block is None and fresh:
            block = self._intermediate[StorageWeakRef(storage)] = Block(tensor.dtype, storage.nbytes())
        elif block is None:
            block = self._external[storage.data_ptr()] = Block(tensor.dtype, storage.nbytes(), memory_of(tensor))
        if block.dtype != tensor.dtype:
            raise UncompilableError("it reads one piece of memory as two types")
        return View(block, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def loop(
        self,
        kind: Literal["map", "sum", "indexed"],
        line: str,
        shape: tuple[int, ...],
        out: View,
        *inputs: View,
        operation: Operation | None = None,
    ) -> None:
        if 0 not in shape:
            self.recorded.append(
                Loop(kind, line, out.over(shape), tuple(view.over(shape) for view in inputs), operation)
            )

    def map(self, line: str, out: View, *inputs: View) -> None:
        self.loop("map", line, out.shape, out, *inputs)

    def copy(self, source: View, out: View) -> None:
        if source != out:
            self.map("{0}", out, source)

    def call(self, line: str, outs: tuple[View, ...], *inputs: View) -> None:
        self.recorded.append(Call(line, outs, inputs))

    def require(self, condition: View, error: Error) -> None:
        """Has `run` report the error unless this single number is true."""
        if error not in self.errors:
            self.errors.append(error)
        self.call(f"if (!*{{0}}) fail({self.errors.index(error) + 1})", (), condition)


def scratch_like(view: View, dtype: torch.dtype) -> View:
    """A new block without gaps, whose elements lie in the same order as the view's."""
    strides, size = [0] * len(view.shape), 1
    for axis in sorted(range(len(view.shape)), key=lambda axis: view.strides[axis]):
        strides[axis], size = size, size * view.shape[axis]
    return View(Block(dtype, math.prod(view.shape) * dtype.itemsize), 0, view.shape, tuple(strides))


def pinned(view: View, axis: int, shape: tuple[int, ...]) -> View:
    """Stays at the start of one axis, for an index to count from."""
    strides = list(view.strides)
    strides[axis] = 0
    return replace(view, shape=shape, strides=tuple(strides))
