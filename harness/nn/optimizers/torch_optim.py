"""Any `torch.optim` optimiser behind the harness's interface. An update that steps one runs eagerly."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from harness.nn.optimizers.base import BaseOptimizer, Gradients

Factory = Callable[[list[Tensor], float], "torch.optim.Optimizer | list[torch.optim.Optimizer]"]
"""Makes torch's optimiser of these parameters at this learning rate, or several that divide them up."""


class TorchOptimizer(BaseOptimizer):
    """Clips and anneals for the optimisers that `make` returns. Each of their groups keeps its share of the rate."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, make: Factory, max_norm: float | None = None) -> None:
        super().__init__(parameters, rate, max_norm)
        self._make = make
        self._optimizers = self._new_optimizers()
        self._shares = [group["lr"] / rate if rate else 1.0 for group in self._groups()]

    def _new_optimizers(self) -> list[torch.optim.Optimizer]:
        made = self._make(list(self.parameters), self.first_rate)
        return made if isinstance(made, list) else [made]

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _step(self, gradients: Gradients) -> Tensor:
        for group, share in zip(self._groups(), self._shares, strict=True):
            group["lr"] = share * float(self._rate)
        given, norm = self._clip({index: one for index, one in enumerate(gradients) if one is not None})
        before = [parameter.grad for parameter in self.parameters]
        is_sparse = isinstance(self._optimizers[0], torch.optim.SparseAdam)
        for index, parameter in enumerate(self.parameters):
            # A copy, since autograd may give several parameters one tensor, and an optimiser may write to it.
            gradient = torch.empty_like(parameter).copy_(given[index]) if index in given else None
            parameter.grad = gradient.to_sparse() if is_sparse and gradient is not None else gradient
        for optimizer in self._optimizers:
            optimizer.step()
        for parameter, gradient in zip(self.parameters, before, strict=True):
            parameter.grad = gradient
        return norm

    def _unshare_averages(self) -> None:
        states, self._optimizers = self.state_dict()["state"], self._new_optimizers()
        self._load(states)

    def _load(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(copy.deepcopy(state))

    def state_dict(self) -> dict[str, Any]:
        """Returns its state with its parameters, since some may be no part of the agent."""
        return super().state_dict() | {"state": [optimizer.state_dict() for optimizer in self._optimizers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the parameters and into torch's optimisers."""
        super().load_state_dict(state)
        self._load(state["state"])
