"""Results that require a gradient. Compiled code keeps no graph, so it must never be asked for one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def gradient_tripwire(result: Tensor, error: Callable[[], Exception]) -> Tensor:
    """A zero that seems to depend on all that `result` does, and raises the error if a gradient reaches it.

    Added to a compiled result, it lets that require a gradient as eager's does, without ever giving a wrong one.
    """
    leaves, nodes, seen = [torch.zeros((), requires_grad=True)], [result.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if hasattr(node, "variable") else []
            nodes += [following for following, _ in node.next_functions]
    with torch.enable_grad():
        zero: Tensor = _Tripwire.apply(error, *leaves)  # type: ignore[no-untyped-call]
    return zero


class _Tripwire(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, error: Callable[[], Exception], *leaves: Tensor) -> Tensor:
        context.error = error
        return torch.tensor(-0.0)  # the one number whose addition changes no bit

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise context.error()
