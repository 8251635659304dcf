"""A copy of a network that lags behind it: a target network, or an average policy."""

import copy
from typing import Generic, TypeVar

from torch import nn

from harness.nn.optimizers import Optimizer, flatten_weights

Network = TypeVar("Network", bound=nn.Module)


class Trailing(Generic[Network]):
    """`optimizer` holds all the network's parameters, in order. Buffers, such as a normaliser's, are shared."""

    kept_attributes = ("_weights",)

    def __init__(self, network: Network, optimizer: Optimizer) -> None:
        self.network = copy.deepcopy(network, {id(buffer): buffer for buffer in network.buffers()})
        self.network.requires_grad_(False)
        self._weights, self._leader = flatten_weights(list(self.network.parameters())), optimizer.weights

    def follow(self, rate: float) -> None:
        self._weights.add_(rate * (self._leader - self._weights))

    def catch_up(self) -> None:
        self._weights.copy_(self._leader)
