"""Copies of a network: a target network that lags behind it, or an asynchronous worker's own."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from harness.nn.normalizer import Normalizer

Module = TypeVar("Module", bound=nn.Module)


def copy_network(network: Module, *, share_buffers: bool = False) -> Module:
    """Returns a deep copy that shares the statistics of its observation normalisers, or else all its buffers."""
    sharing = [layer for layer in network.modules() if share_buffers or isinstance(layer, Normalizer)]
    memo: dict[int, Any] = {id(buffer): buffer for layer in sharing for buffer in layer.buffers()}
    for layer in network.modules():
        # A hook such as `spectral_norm`'s leaves the weight that it computed, which `deepcopy` refuses.
        computed = (value for value in vars(layer).values() if isinstance(value, Tensor) and not value.is_leaf)
        memo |= {id(value): value.detach().clone() for value in computed}
    return copy.deepcopy(network, memo)


def copy_buffers(source: nn.Module, to: nn.Module) -> None:
    """Copies the buffers that the two networks do not share, such as batch normalisation's statistics."""
    for ours, theirs in zip(to.buffers(), source.buffers(), strict=True):
        if ours is not theirs:
            ours.copy_(theirs.detach())


class TargetModel(nn.Module, Generic[Module]):
    """A target network: a frozen copy of the online network that follows it when it is told to.

    Like `copy.deepcopy(online)`, it has its own buffers and its own training mode, which starts as the online
    network's. Only the statistics of observation normalisers are shared.
    """

    def __init__(self, online: Module) -> None:
        super().__init__()
        self.network: Module = copy_network(online).requires_grad_(False)
        """The copy, for its methods other than `forward`."""
        self.training = online.training
        self._online = (online,)  # in a tuple, so that it is no submodule

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Calls the copy."""
        return self.network(*inputs, **options)

    @torch.no_grad()
    def polyak_update(self, tau: float) -> None:
        """Moves each weight by the share `tau` of the way to the online network's, and copies the buffers."""
        for ours, theirs in zip(self.network.parameters(), self._online[0].parameters(), strict=True):
            if ours.is_floating_point():
                ours.add_(tau * (theirs - ours))
            else:
                ours.copy_(theirs)
        copy_buffers(self._online[0], self.network)

    @torch.no_grad()
    def hard_update(self) -> None:
        """Copies the online network's weights and buffers."""
        for ours, theirs in zip(self.network.parameters(), self._online[0].parameters(), strict=True):
            ours.copy_(theirs)
        copy_buffers(self._online[0], self.network)
