"""Copies of a network: a target network that lags behind it, or an asynchronous worker's own."""

import copy
from collections.abc import Callable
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
    """Copies those of a layer's own buffers that the two do not share, such as batch normalisation's statistics."""
    for name, theirs in source._buffers.items():
        ours = to._buffers.get(name)
        if theirs is None or ours is None or ours.shape != theirs.shape:
            to._buffers[name] = None if theirs is None else theirs.detach().clone()
        elif ours is not theirs:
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

    def polyak_update(self, tau: float) -> None:
        """Moves each weight by the share `tau` of the way to the online network's, and copies the buffers."""
        self._follow(lambda ours, theirs: ours.lerp_(theirs, tau) if ours.is_floating_point() else ours.copy_(theirs))

    def hard_update(self) -> None:
        """Copies the online network's weights and buffers."""
        self._follow(Tensor.copy_)

    @torch.no_grad()
    def _follow(self, move: Callable[[Tensor, Tensor], object]) -> None:
        """Walks the layers anew each time, since the online network may have been given others, as in a reset."""
        layers: list[tuple[Any, Any]] = [(self.network, self._online[0])]
        moved = set()  # a tied weight moves once
        for ours, theirs in layers:  # which grows meanwhile; `parameters()` and `buffers()` take several times as long
            if ours._modules.keys() != theirs._modules.keys() or ours._parameters.keys() != theirs._parameters.keys():
                raise ValueError(f"A {type(theirs).__name__} has other layers or parameters than its target network.")
            layers += [(layer, theirs._modules[name]) for name, layer in ours._modules.items() if layer is not None]
            for name, weights in ours._parameters.items():
                if weights is not None and id(weights) not in moved:
                    moved.add(id(weights))
                    move(weights, theirs._parameters[name])
            copy_buffers(theirs, ours)
