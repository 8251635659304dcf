"""An asynchronous worker's own copy of the shared network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from harness.nn.optimizers.base import BaseOptimizer, Gradients, gradients_of
from harness.nn.targets import copy_buffers, copy_network


class Replica:
    """A worker's own copy of the network. A gradient of the copy moves the shared weights, which it then takes over.

    Buffers, such as batch normalisation's statistics, are shared: every worker updates them, without a lock.
    """

    def __init__(self, network: nn.Module, shared: BaseOptimizer, rate: Callable[[], float]) -> None:
        self.network: Any = copy_network(network, share_buffers=True)
        """The copy, with which the worker acts and computes its losses."""
        self.parameters: list[Tensor] = list(self.network.parameters())
        """The copy's parameters."""
        if list(map(id, network.parameters())) != list(map(id, shared.parameters)):
            raise ValueError("A replica's optimiser must be one of `network.parameters()`, all of them and in order.")
        self._shared, self._current_rate = shared, rate
        layers = zip(self.network.modules(), network.modules(), strict=True)
        self._layers_with_buffers = [(ours, theirs) for ours, theirs in layers if ours._buffers]

    def anneal(self) -> None:
        """Sets the learning rate that the schedule gives for now."""
        self._shared.set_rate(self._current_rate())

    def minimize(self, loss: Tensor) -> Tensor:
        """Takes one step down a loss of the copy, and returns the gradient's norm before clipping."""
        return self.step(gradients_of(loss, self.parameters))

    @torch.no_grad()
    def step(self, gradients: Gradients) -> Tensor:
        """Takes one step down a gradient for each parameter, and returns their norm before clipping."""
        norm = self._shared.step(gradients)
        for ours, shared in zip(self.parameters, self._shared.parameters, strict=True):
            ours.copy_(shared)
        for layer, shared_layer in self._layers_with_buffers:
            copy_buffers(layer, shared_layer)  # those that the layer has replaced, and so no longer shares
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Returns the state of the copy, and of this worker's optimiser."""
        return {"network": self.network.state_dict(), "optimizer": self._shared.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the tensors that it has."""
        self.network.load_state_dict(state["network"])
        self._shared.load_state_dict(state["optimizer"])
