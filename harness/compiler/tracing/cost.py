"""What a call costs in eager torch and what it would cost compiled, from its operations alone.

No clock is read, so the figure can go into a trial's record, which must be the same on every run.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

_MATRIX_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
_OPERATIONS_A_RECURRENT_STEP = 16
# Rough figures for one x86-64 core. Only their ratios matter.
_SECONDS_A_MULTIPLICATION = 2.5e-11
_SECONDS_AN_EAGER_OPERATION, _SECONDS_AN_EAGER_ELEMENT = 9e-6, 1e-9
_SECONDS_A_COMPILED_CALL, _SECONDS_A_COMPILED_ELEMENT = 1.5e-6, 1e-10


@dataclass
class Cost:
    operations: int = 0
    multiplications: int = 0
    elements: int = 0

    def add(self, name: str, args: Any, result: Any, *, is_view: bool) -> None:
        """Counts one of torch's operations."""
        self.operations += 1
        if name.startswith("harness::recurrence"):
            drive, weight = args[1:3]
            self.operations += _OPERATIONS_A_RECURRENT_STEP * len(drive)
            self.multiplications += drive.numel() * weight.shape[1]
        if isinstance(result, Tensor) and not is_view:
            self.elements += result.numel()
            if name in _MATRIX_PRODUCTS:
                self.multiplications += result.numel() * args[-1].shape[-2]
            elif name == "aten::convolution":  # with its gradients, which take twice as many
                self.multiplications += 3 * result.numel() * args[1].numel() // len(args[1])

    @property
    def slowdown(self) -> float:
        """How many times longer the call takes eagerly than it would compiled."""
        products = self.multiplications * _SECONDS_A_MULTIPLICATION
        eager = self.operations * _SECONDS_AN_EAGER_OPERATION + self.elements * _SECONDS_AN_EAGER_ELEMENT
        compiled = _SECONDS_A_COMPILED_CALL + self.elements * _SECONDS_A_COMPILED_ELEMENT
        return (products + eager) / (products + compiled)

    def __str__(self) -> str:
        if self.slowdown < 1.5:
            return "a little slower" if self.operations else "slower"
        return f"about {round(self.slowdown) if self.slowdown < 10 else 5 * round(self.slowdown / 5)} times slower"
