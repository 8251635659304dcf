"""Distributions over actions, one for each row of a batch. They are tuples, so that a batch can hold them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from harness.envs.spaces import Spaces

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Categorical(NamedTuple):
    log_probs: Tensor

    @classmethod
    def of(cls, logits: Tensor) -> Self:
        return cls(logits.log_softmax(-1))

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long()).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """Given Gumbel noise."""
        return (self.log_probs + noise).argmax(-1, keepdim=True).float()


class Gaussian(NamedTuple):
    """With independent axes."""

    mean: Tensor
    log_std: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_prob_by_axis(action).sum(-1)

    def log_prob_by_axis(self, action: Tensor) -> Tensor:
        deviations = (action - self.mean) * torch.exp(-self.log_std)
        return -0.5 * deviations**2 - self.log_std - HALF_LOG_TAU

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * torch.exp(-other.log_std)
        return (0.5 * (torch.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """Given standard normal noise. Gradients pass through it."""
        return self.mean + self.log_std.exp() * noise


Distribution = Categorical | Gaussian


def mapped(function: Callable[[Tensor], Tensor], policy: Distribution) -> Distribution:
    """The same kind of distribution, with the function applied to each of its parameters."""
    return type(policy)(*map(function, policy))


def log_tanh_slope(unsquashed: Tensor) -> Tensor:
    """Σ log(1 - tanh² u), by which squashing lowers a log-density, in a form that stays finite."""
    distance = unsquashed.abs()
    return (2 * (math.log(2) - distance - torch.log(1 + torch.exp(-2 * distance)))).sum(-1)


class Noise:
    """What `sample` needs, drawn outside a compiled function into one tensor that stays where it is."""

    def __init__(self, spaces: Spaces, rng: np.random.Generator, *shape: int) -> None:
        self.values, self._rng, self._discrete = torch.zeros(*shape, spaces.action_size), rng, spaces.discrete
        self._array = self.values.numpy()

    def draw(self) -> Tensor:
        if self._discrete:
            self._array[:] = self._rng.gumbel(size=self._array.shape)
        else:
            self._rng.standard_normal(dtype=np.float32, out=self._array)
        return self.values
