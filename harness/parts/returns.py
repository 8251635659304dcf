"""Returns and advantages along a rollout. No sum runs past a cut."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from harness.engine.actor import Rollout
from harness.envs.jit import kernel
from harness.envs.spaces import Floats
from harness.registry.config import Config, Fraction


def discounted_sums(terms: Tensor, cut: Tensor, discount: float) -> Tensor:
    """x_t + discount x_(t+1) + discount² x_(t+2) + ..., up to and including the first cut."""
    return torch.from_numpy(_sum_backwards(terms.contiguous().numpy(), cut.numpy(), discount))


@kernel
def _sum_backwards(terms: Floats, cut: Floats, discount: float) -> Floats:
    sums, total = np.empty_like(terms), 0.0
    for t in range(len(terms) - 1, -1, -1):
        total = terms[t] + (0.0 if cut[t] else discount * total)
        sums[t] = total
    return sums


def next_values(rollout: Rollout, predicted: Tensor, *, bootstrap_time_limits: bool = True) -> Tensor:
    """The predictions for the next observations, but 0 where nothing follows."""
    ended = rollout.terminated if bootstrap_time_limits else rollout.terminated + rollout.truncated
    return torch.where(ended > 0, 0, predicted)


class Advantage(Config):
    """An estimator of the advantage. Equation numbers are those of Schulman et al. (2017)."""

    @abstractmethod
    def __call__(self, reward: Tensor, value: Tensor, next_value: Tensor, cut: Tensor, gamma: float) -> Tensor: ...


class GAE(Advantage):
    """δ_t + (γλ) δ_(t+1) + ..., with δ_t = r_t + γ V(s_(t+1)) - V(s_t) (Eqs. 11 and 12)."""

    lam: Fraction = 0.95

    def __call__(self, reward: Tensor, value: Tensor, next_value: Tensor, cut: Tensor, gamma: float) -> Tensor:
        return discounted_sums(reward + gamma * next_value - value, cut, gamma * self.lam)


class FiniteHorizon(Advantage):
    """r_t + γ r_(t+1) + ... + γ^(T-t) V(s_T) - V(s_t) (Eq. 10), which is A3C's."""

    def __call__(self, reward: Tensor, value: Tensor, next_value: Tensor, cut: Tensor, gamma: float) -> Tensor:
        return discounted_sums(reward + gamma * cut * next_value, cut, gamma) - value


def standardized(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-8)


def explained_variance(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - (target - predicted).var(correction=0) / target.var(correction=0)
