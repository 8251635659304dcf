"""Distributions over actions, one for each row of a batch. They are tuples, so that a batch can hold them."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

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


class Gaussian(NamedTuple):
    """With independent axes."""

    mean: Tensor
    log_std: Tensor

    def log_prob(self, action: Tensor) -> Tensor:
        deviations = (action - self.mean) * torch.exp(-self.log_std)
        return (-0.5 * deviations**2 - self.log_std - HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * torch.exp(-other.log_std)
        return (0.5 * (torch.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)


Distribution = Categorical | Gaussian
