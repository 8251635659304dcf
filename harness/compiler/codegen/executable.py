"""A recorded function, built and ready to call."""

import ctypes
import itertools
import mmap
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from harness.compiler.builds import build
from harness.compiler.codegen.source import Source
from harness.compiler.ir import UncompilableError
from harness.compiler.tracing.recording import Recording


class Executable:
    """What was recorded on `inputs`, for any contiguous inputs of the same shapes and types."""

    def __init__(self, recording: Recording, source: Source, inputs: Sequence[Tensor]) -> None:
        self.externals = [block.memory for block in source.externals if block.memory is not None]
        """The memory that the code holds the addresses of."""
        self.state = recording.state
        _check_apart(self.externals, self.state)
        self._written = [_extent(memory) for memory in self.state]
        self._scratch = mmap.mmap(-1, source.scratch_bytes or 1, mmap.MAP_PRIVATE)
        addresses = [memory.data_ptr() for memory in self.externals]
        self._slots = [addresses.index(c.data_ptr()) if c.data_ptr() in addresses else None for c in inputs]
        scratch = ctypes.addressof(ctypes.c_char.from_buffer(self._scratch))
        self._blocks = (ctypes.c_void_p * (len(addresses) + 1))(*addresses, scratch)
        self.results, self._errors = recording.results, recording.errors
        self._run = build(source.text).run
        self.entry_point = ctypes.cast(self._run, ctypes.c_void_p).value or 0, ctypes.addressof(self._blocks)
        """The addresses of `int run(char **blocks)` and of its argument."""

    def changes(self, tensors: Sequence[Tensor]) -> bool:
        return any(start <= tensor.data_ptr() < end for tensor in tensors for start, end in self._written)

    def bind(self, inputs: Sequence[Tensor]) -> None:
        """Later calls read these tensors, as they are then."""
        self._inputs = inputs  # or their memory could be freed
        for slot, tensor in zip(self._slots, inputs, strict=True):
            if slot is not None:
                self._blocks[slot] = tensor.data_ptr()

    def release_scratch(self) -> None:
        """Gives the memory for intermediate results back to the system, until the next call."""
        self._scratch.madvise(mmap.MADV_DONTNEED)

    def __call__(self) -> Any:
        if status := self._run(self._blocks):
            raise self.error(status)
        return self.results()

    def error(self, status: int) -> Exception:
        """The error that `run` reported by returning this status."""
        kind, cause = self._errors[status - 1]
        return kind(f"{cause} in a compiled function; the eager engine will show where.")


def _extent(memory: Tensor) -> tuple[int, int]:
    return memory.data_ptr(), memory.data_ptr() + memory.nbytes


def _check_apart(externals: list[Tensor], state: list[Tensor]) -> None:
    """The generated code takes blocks to be apart, which tensors made of one NumPy array need not be."""
    for (start, end), (other, other_end) in itertools.product(map(_extent, state), map(_extent, externals)):
        if start != other and start < other_end and other < end:
            raise UncompilableError("it writes to memory that two unrelated tensors share")
