"""torch's random generators as memory, which compiled code draws from in place as it updates weights in place."""

import ctypes
import functools
import struct
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from harness.compiler.ir import UncompilableError

DRAWS_IN_PYTHON = "it draws random numbers in Python or NumPy; draw them with torch, or pass them in as an argument"
_LAYOUT = struct.Struct("Qi?I624I4x8xd?7x")
"""That of `struct Generator` in `codegen/random.h`."""
_PROBE_SEED, _MAX_OFFSET = 0x1234_5678_9ABC_DEF1, 256


def generator_of(arguments: dict[str, Any]) -> torch.Generator:
    """The generator that a random operation with these arguments draws from."""
    return arguments.get("generator") or torch.default_generator


def state_memory(generator: torch.Generator) -> Tensor:
    """The bytes of the generator's state, as a tensor that keeps the generator alive."""
    if generator.device.type != "cpu":
        raise UncompilableError(f"it draws from a generator on {generator.device}")
    buffer: Any = (ctypes.c_char * _LAYOUT.size).from_address(address_of(generator) + _offset())
    buffer.generator = generator
    return torch.frombuffer(buffer, dtype=torch.uint8)


def position_of(generator: torch.Generator) -> Tensor:
    """The generator's state, less the value of a normal number that it holds in reserve, which may be rounded."""
    memory = state_memory(generator)
    return torch.cat([memory[: _LAYOUT.size - 16], memory[-8:-7]])


def address_of(generator: torch.Generator) -> int:
    """What identifies a generator, since torch hands operations another Python object for it."""
    address: int = generator._cdata  # type: ignore[attr-defined]
    return address


@functools.cache
def _offset() -> int:
    """Where the state lies within a generator. One with a known state shows that, and that the layout is ours."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        generator = torch.Generator().manual_seed(_PROBE_SEED)
        torch.randn(1, dtype=torch.float64, generator=generator)
        offset = ctypes.string_at(address_of(generator), _MAX_OFFSET).find(struct.pack("Q", _PROBE_SEED))
        found = _LAYOUT.unpack(ctypes.string_at(address_of(generator) + max(offset, 0), _LAYOUT.size))
        spare = torch.randn(1, dtype=torch.float64, generator=generator).item()
    if found[:4] != (_PROBE_SEED, 621, True, 4) or found[-2:] != (spare, True):
        raise UncompilableError("it draws random numbers, and this version of torch stores its generators otherwise")
    return offset
