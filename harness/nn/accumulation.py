"""Updates on batches whose length varies, such as whole episodes, from compiled calls of one fixed size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.nn.optimizers import Optimizer, flat_gradient
from harness.rollout.columns import columns, map_columns
from harness.training.run import Run

_ROWS = 128


class RaggedUpdate:
    """One step of the optimiser down `losses(config, batch)`, which gives a number for each row of a tuple."""

    def __init__(self, run: Run, optimizer: Optimizer, losses: Callable[[Any, Any], Tensor]) -> None:
        gradient = torch.zeros_like(optimizer.weights)
        self._chunk: Any = None
        self._weight = torch.zeros(_ROWS)

        def accumulate(config: Any, chunk: Any, weight: Tensor) -> None:
            gradient.add_(flat_gradient((losses(config, chunk) * weight).sum(), optimizer.parameters))

        def step() -> Tensor:
            norm = optimizer.descend(gradient)
            gradient.zero_()
            return norm

        self._accumulate, self._step = run.compile(accumulate), run.compile(step)

    def __call__(self, config: Any, batch: Any, scale: float) -> Tensor:
        """Steps down `scale` times the sum of the losses. Returns the gradient's norm."""
        if self._chunk is None:
            self._chunk = map_columns(lambda column: column.new_zeros(_ROWS, *column.shape[1:]), batch)
        pairs = [(to.numpy(), column.numpy()) for to, column in zip(columns(self._chunk), columns(batch), strict=True)]
        weight, length = self._weight.numpy(), len(pairs[0][1])
        for start in range(0, length, _ROWS):
            rows = min(_ROWS, length - start)
            for to, column in pairs:
                to[:rows] = column[start : start + rows]
            weight[:rows], weight[rows:] = scale, 0
            self._accumulate(config, self._chunk, self._weight)
        return self._step()
