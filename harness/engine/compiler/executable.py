"""A recorded function, built and ready to call."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from harness.engine.compiler.builds import build
from harness.engine.compiler.codegen import Source, generate
from harness.engine.compiler.fusion import fuse
from harness.engine.compiler.ir import UncompilableError
from harness.engine.compiler.recording import record, tensors_in


class Executable:
    """`function(*inputs)` for any contiguous inputs of the same shapes and types."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        copies = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in inputs]
        recording, again = (record(lambda: function(*copies)) for _ in range(2))
        self._source = generate(fuse(recording.statements))
        _check_repeats(self._source, generate(fuse(again.statements)), recording.outputs)
        self._state = [block.memory for block in recording.state]
        if self.changes(copies):
            raise UncompilableError("it writes to a tensor that it takes as an argument")

        self._scratch = torch.zeros(self._source.scratch_bytes, dtype=torch.uint8)
        addresses = [block.memory.data_ptr() for block in self._source.externals]
        self._slots = [addresses.index(c.data_ptr()) if c.data_ptr() in addresses else None for c in copies]
        self._blocks = (ctypes.c_void_p * (len(addresses) + 1))(*addresses, self._scratch.data_ptr())
        self._outputs, self._rebuild = [output.numpy() for output in recording.outputs], recording.rebuild
        self._run = build(self._source.text).run

    def changes(self, tensors: Sequence[Tensor]) -> bool:
        state = {tensor.data_ptr() for tensor in self._state}
        return any(tensor.untyped_storage().data_ptr() in state for tensor in tensors)

    def bind(self, inputs: Sequence[Tensor]) -> None:
        """Later calls read these tensors, as they are then."""
        self._inputs = inputs
        for slot, tensor in zip(self._slots, inputs, strict=True):
            if slot is not None:
                self._blocks[slot] = tensor.data_ptr()

    def __call__(self) -> Any:
        if self._run(self._blocks):
            raise IndexError("An index is out of range in a compiled function; the eager engine will show where.")
        return self._rebuild([torch.from_numpy(output.copy()) for output in self._outputs])

    def check_against(self, eager: Callable[[], Any]) -> None:
        """Compares one call, results and changed state alike, and undoes it."""
        before = [tensor.clone() for tensor in self._state]
        effects = []
        for call in (eager, self):
            effects.append([tensor.detach().double().clone() for tensor in (*tensors_in(call()), *self._state)])
            for tensor, original in zip(self._state, before, strict=True):
                tensor.copy_(original)
        for expected, actual in zip(*effects, strict=True):
            # By norm, since Adam turns a gradient of rounding noise into a whole step for that one weight.
            if expected.isfinite().all() and not (actual - expected).norm() <= 1e-2 * expected.norm() + 1e-4:
                raise UncompilableError("its compiled form gave another result than torch did")


def _check_repeats(first: Source, second: Source, outputs: list[Tensor]) -> None:
    results = {output.data_ptr() for output in outputs}
    if first.text != second.text or not all(
        one.memory.data_ptr() in results or one.memory.numpy().tobytes() == other.memory.numpy().tobytes()
        for one, other in zip(first.externals, second.externals, strict=True)
    ):
        raise UncompilableError("it does not do the same on every call (it keeps a count or draws numbers in Python)")
