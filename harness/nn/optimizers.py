"""Optimisers on one flat buffer of weights, written so that a step can be traced with its loss."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn


def flatten_weights(parameters: list[nn.Parameter]) -> Tensor:
    """Moves the parameters into one buffer, of which they become views."""
    if any(parameter.untyped_storage().nbytes() != parameter.nbytes for parameter in parameters):
        raise ValueError("A parameter can belong to one optimiser only.")
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, piece in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = piece.view_as(parameter)
    return flat


def flat_gradient(loss: Tensor, parameters: list[nn.Parameter], *, create_graph: bool = False) -> Tensor:
    pieces = torch.autograd.grad(loss, parameters, materialize_grads=True, create_graph=create_graph)
    return torch.cat([piece.flatten() for piece in pieces])


class Optimizer(ABC):
    """Its numbers are tensors, so that a compiled update follows them when they change."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, max_norm: float | None) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = flatten_weights(self.parameters)
        self.first_rate, self._rate = rate, torch.tensor(rate)
        self._max_norm = None if max_norm is None else torch.tensor(max_norm)

    @property
    def kept_attributes(self) -> tuple[str, ...]:
        return tuple(name for name, value in vars(self).items() if isinstance(value, Tensor))

    def set_rate(self, rate: float) -> None:
        self._rate.fill_(rate)

    def share_memory(self) -> Self:
        """Moves its weights and averages to where forked processes share them."""
        for tensor in vars(self).values():
            if isinstance(tensor, Tensor):
                tensor.share_memory_()
        return self

    def for_worker(self, *, share_averages: bool) -> Self:
        """An optimiser of the same weights, with a rate of its own."""
        twin = copy.copy(self)
        for name, tensor in vars(self).items():
            if isinstance(tensor, Tensor) and name != "weights" and (name == "_rate" or not share_averages):
                setattr(twin, name, tensor.clone())
        return twin

    def minimize(self, loss: Tensor) -> Tensor:
        """One step down the loss. Returns the gradient's norm before clipping."""
        return self.descend(flat_gradient(loss, self.parameters))

    def descend(self, gradient: Tensor) -> Tensor:
        norm = gradient.square().sum().sqrt()
        if self._max_norm is not None:
            gradient = gradient * (self._max_norm / (norm + 1e-6)).clamp(max=1)
        self.weights.sub_(self._step(gradient))
        return norm

    @abstractmethod
    def _step(self, gradient: Tensor) -> Tensor: ...


class Adam(Optimizer):
    """Kingma and Ba (2015), Algorithm 1."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], rate: float, *, epsilon: float = 1e-8, max_norm: float | None = None
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._epsilon = torch.tensor(epsilon)
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        # The bias corrections 1 - beta^t are the same moving averages, of a constant 1.
        self._mean_bias, self._square_bias = torch.tensor(0.0), torch.tensor(0.0)

    def _step(self, gradient: Tensor) -> Tensor:
        self._mean.add_(0.1 * (gradient - self._mean))
        self._square.add_(0.001 * (gradient.square() - self._square))
        self._mean_bias.add_(0.1 * (1 - self._mean_bias))
        self._square_bias.add_(0.001 * (1 - self._square_bias))
        spread = (self._square * (1 / self._square_bias)).sqrt() + self._epsilon
        if self._square.is_shared():
            # No step of Adam's exceeds 7.3 times the rate, unless a race has lost an update of the square.
            spread = spread.maximum(self._mean.abs() * (1 / (8 * self._mean_bias)))
        return (self._rate / self._mean_bias) * self._mean / spread


class RMSProp(Optimizer):
    """As in Mnih et al. (2016), with epsilon under the root. The average starts at 1, as TensorFlow's did."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rate: float,
        *,
        decay: float = 0.99,
        epsilon: float = 1e-5,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._one_minus_decay = torch.tensor(1 - decay)
        self._epsilon, self._square = torch.tensor(epsilon), torch.ones_like(self.weights)

    def _step(self, gradient: Tensor) -> Tensor:
        self._square.add_(self._one_minus_decay * (gradient.square() - self._square))
        return self._rate * gradient / (self._square + self._epsilon).sqrt()


class Momentum(Optimizer):
    """Steps down a moving average of the gradient, as in Mnih et al. (2016), who do not give its decay."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float, *, max_norm: float | None = None) -> None:
        super().__init__(parameters, rate, max_norm)
        self._mean = torch.zeros_like(self.weights)

    def _step(self, gradient: Tensor) -> Tensor:
        return self._rate * self._mean.add_(0.1 * (gradient - self._mean))
