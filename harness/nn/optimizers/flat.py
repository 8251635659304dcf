"""Optimisers that work on one flat buffer of weights, so that a step is a few operations and compiles with its loss."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from harness.nn.optimizers.base import BaseOptimizer, Gradients, gradients_of, scalar


def _owns_its_memory(parameter: Tensor) -> bool:
    return parameter.untyped_storage().nbytes() == parameter.nbytes


def flatten_weights(parameters: Sequence[Tensor]) -> Tensor:
    """Moves the parameters into one buffer, of which they become views."""
    if not all(map(_owns_its_memory, parameters)):
        raise ValueError("A parameter can lie in one flat buffer only, and an optimiser has moved these into its own.")
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, piece in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = piece.view_as(parameter)
    return flat


def flat_gradient(loss: Tensor, parameters: Sequence[Tensor], *, create_graph: bool = False) -> Tensor:
    """Returns the loss's gradient as one vector, with zeros for the parameters that are frozen or unused."""
    pieces = zip(gradients_of(loss, parameters, create_graph=create_graph), parameters, strict=True)
    return torch.cat([one.new_zeros(one.numel()) if piece is None else piece.flatten() for piece, one in pieces])


def moving_average(average: Tensor, value: Tensor | float, share: Tensor) -> Tensor:
    """Moves an exponential moving average this share of the way to the value, in place."""
    return average.add_(share * (value - average))


def unless_zero(value: float) -> Tensor | None:
    """Holds a term's weight in a tensor, or returns None so that the term is left out."""
    return scalar(value) if value else None


def with_l2(gradient: Tensor, weights: Tensor, weight_decay: Tensor | None) -> Tensor:
    """Adds the gradient of an L2 penalty, which is what torch's `weight_decay` means outside AdamW."""
    return gradient if weight_decay is None else gradient + weight_decay * weights


class Span(NamedTuple):
    """Where the state of some parameters that step together lies."""

    weights: slice
    """Their place in a vector with an entry for each weight."""
    parameters: slice
    """Their place in a vector with an entry for each parameter, such as a count of its steps."""


class FlatOptimizer(BaseOptimizer):
    """Steps all trainable parameters as one vector, for as long as each of them gets a gradient at every step.

    After that, or where they cannot share a buffer, it steps one parameter at a time, since their counts of steps may
    differ.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None) -> None:
        super().__init__(parameters, rate, max_norm)
        self.state: dict[str, Tensor] = {}
        """Its running averages and counts, the trainable parameters' first."""
        order = sorted(range(len(self.parameters)), key=lambda index: not self.parameters[index].requires_grad)
        ends = [0, *itertools.accumulate(self.parameters[index].numel() for index in order)]
        spans = {index: Span(slice(ends[i], ends[i + 1]), slice(i, i + 1)) for i, index in enumerate(order)}
        self._size, self._spans = ends[-1], tuple(spans[index] for index in range(len(order)))

        self._trainable = tuple(index for index in order if self.parameters[index].requires_grad)
        trainable = [self.parameters[index] for index in self._trainable]
        self._is_flat = len({one.dtype for one in trainable}) == 1 and all(map(_owns_its_memory, trainable))
        self.weights = flatten_weights(trainable) if self._is_flat else torch.empty(0)
        self._whole = Span(slice(ends[len(trainable)]), slice(len(trainable)))

    def _for_each_weight(self, value: float = 0.0) -> Tensor:
        is_double = any(parameter.dtype == torch.float64 for parameter in self.parameters)
        return torch.full((self._size,), value, dtype=torch.float64 if is_double else torch.float32)

    def _for_each_parameter(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(len(self.parameters), dtype=dtype)

    def _step(self, gradients: Gradients) -> Tensor:
        given = {index: gradient.flatten() for index, gradient in enumerate(gradients) if gradient is not None}
        if self._is_flat and not (tuple(given) == self._trainable and self._lie_in_the_buffer()):
            self._is_flat = False
        if self._is_flat:
            whole, norm = self._clip({0: torch.cat(list(given.values()))})
            self.weights.sub_(self._update(self.weights, whole[0], self._whole))
            return norm
        given, norm = self._clip(given)
        for index, gradient in given.items():
            weights = self.parameters[index].detach()
            weights.sub_(self._update(weights.flatten(), gradient, self._spans[index]).view(weights.shape))
        return norm

    def _lie_in_the_buffer(self) -> bool:
        """False once a parameter has been given other memory, as by `p.data = ...`."""
        start, width = self.weights.data_ptr(), self.weights.element_size()
        return all(
            self.parameters[i].data_ptr() == start + width * self._spans[i].weights.start for i in self._trainable
        )

    @abstractmethod
    def _update(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        """Advances the state in this span, and returns what is to be subtracted from its weights."""

    def share_memory(self) -> Self:
        """Moves the parameters and the running averages to where forked processes share them."""
        for tensor in self.state.values():
            tensor.share_memory_()
        return super().share_memory()

    def _unshare_averages(self) -> None:
        self.state = {name: tensor.clone() for name, tensor in self.state.items()}

    def state_dict(self) -> dict[str, Any]:
        """Returns its state with its parameters, since some may be no part of the agent."""
        return super().state_dict() | {"state": dict(self.state), "is_flat": self._is_flat}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the tensors that it has."""
        super().load_state_dict(state)
        for name, tensor in self.state.items():
            tensor.copy_(state["state"][name])
        self._is_flat = state["is_flat"]
