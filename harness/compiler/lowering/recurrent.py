"""The calls of `codegen/recurrent.h` that the operations of `compiler/recurrent.py` become."""

import functools

import torch

from harness.compiler.ir import Block, View
from harness.compiler.lowering.statements import Arguments, Statements

_WIDEST_PANEL = 128


def _call(method: str, names: str, statements: Statements, arguments: Arguments, *outs: View) -> None:
    """Its tensors are all contiguous."""
    (steps, batch, gates), width = arguments["drive"].shape, arguments["weight"].shape[1]
    size = (gates + _WIDEST_PANEL) * (width + _WIDEST_PANEL)
    outs = (*outs, View(Block(torch.float32, 4 * size), 0, (size,), (1,)))  # for the packed weights
    inputs = [statements.view(arguments[name]) for name in names.split()]
    pointers = ", ".join(f"{{{place}}}" for place in range(len(outs) + len(inputs)))
    statements.call(f"Recurrence<{arguments['cell']}<{width}>, {steps}, {batch}>::{method}({pointers})", outs, *inputs)


RECURRENT = {
    "recurrence": functools.partial(_call, "forward", "drive weight bias stored anew"),
    "recurrence_backward": functools.partial(_call, "backward", "weight anew states before gates gradient"),
}
