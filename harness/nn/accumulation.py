"""Gradient accumulation: updates on batches whose length varies, from compiled calls of one fixed size."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from harness.nn.optimizers.base import Gradients, gradients_of
from harness.rollout.columns import columns, map_columns
from harness.training.run import Run

_CHUNK_SIZE = 128


class Steps(Protocol):
    """An optimiser, or a worker's stand-in for one."""

    parameters: list[Tensor]

    def step(self, gradients: Gradients) -> Tensor:
        """Takes one step down a gradient for each parameter, and returns their norm before clipping."""


class RaggedUpdate:
    """One step of the optimiser down `losses(config, batch)`, which gives a loss for each transition of a batch."""

    def __init__(self, run: Run, optimizer: Steps, losses: Callable[[Any, Any], Tensor]) -> None:
        totals = [torch.zeros_like(parameter) for parameter in optimizer.parameters]
        self._chunk: Any = None
        self._weight = torch.zeros(_CHUNK_SIZE)
        self._has_gradient = has_gradient = torch.zeros(len(totals))

        def accumulate(config: Any, chunk: Any, weight: Tensor) -> None:
            gradients = gradients_of((losses(config, chunk) * weight).sum(), optimizer.parameters)
            has_gradient.add_(torch.tensor([float(gradient is not None) for gradient in gradients]))
            for total, gradient in zip(totals, gradients, strict=True):
                if gradient is not None:
                    total.add_(gradient)

        def step(used: tuple[bool, ...]) -> Tensor:
            norm = optimizer.step([total if is_used else None for total, is_used in zip(totals, used, strict=True)])
            for total in (*totals, has_gradient):
                total.zero_()
            return norm

        self._accumulate, self._step = run.compile(accumulate), run.compile(step)

    def __call__(self, config: Any, batch: Any, scale: float) -> Tensor:
        """Steps down `scale` times the sum of the losses, and returns the gradient's norm."""
        if self._chunk is None:
            self._chunk = map_columns(lambda column: column.new_zeros(_CHUNK_SIZE, *column.shape[1:]), batch)
        pairs = [(to.numpy(), column.numpy()) for to, column in zip(columns(self._chunk), columns(batch), strict=True)]
        weight, length = self._weight.numpy(), len(pairs[0][1])
        for start in range(0, length, _CHUNK_SIZE):
            size = min(_CHUNK_SIZE, length - start)
            for to, column in pairs:
                to[:size] = column[start : start + size]
            weight[:size], weight[size:] = scale, 0
            self._accumulate(config, self._chunk, self._weight)
        return self._step(tuple(map(bool, self._has_gradient.tolist())))
