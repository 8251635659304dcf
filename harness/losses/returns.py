"""Returns and advantages along a rollout. No sum runs past a cut."""

from abc import abstractmethod
from typing import Annotated

import torch
from torch import Tensor

from harness.registry.config import Config, Fraction
from harness.registry.search import Range
from harness.rollout.actor import Rollout


def discounted_sums(terms: Tensor, cut: Tensor, discount: float | Tensor) -> Tensor:
    """x_t + discount x_(t+1) + discount² x_(t+2) + ..., up to and including the first cut.

    A tensor gives each row its own discount on the next. Each pass doubles the reach, so it compiles to few loops.
    """
    sums, carry, reach = terms.double(), discount * (1 - cut.double()), 1
    while reach < len(terms):
        sums, carry, reach = sums + carry * later(sums, reach), carry * later(carry, reach), 2 * reach
    return sums.to(terms.dtype)


def later(column: Tensor, rows: int = 1) -> Tensor:
    """What stands that many rows further on, or 0."""
    return torch.cat([column[rows:], column.new_zeros(rows)]) if rows < len(column) else torch.zeros_like(column)


def n_step_returns(reward: Tensor, next_value: Tensor, cut: Tensor, gamma: float, n: int | None = None) -> Tensor:
    """r_t + γ r_(t+1) + ... + γ^n V(s_(t+n)), or of fewer steps where a cut comes first. None goes on to the cut."""
    if n is None:
        return discounted_sums(reward + gamma * cut * next_value, cut, gamma)
    returns = reward + gamma * next_value
    for _ in range(n - 1):
        returns = reward + gamma * torch.where(cut > 0, next_value, later(returns))
    return returns


def steps_since_start(cut: Tensor) -> Tensor:
    """t for each row of whole episodes."""
    row = torch.arange(len(cut))
    return row - (row * cut.roll(1)).cummax(0).values.long()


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

    lam: Annotated[Fraction, Range(0.8, 1)] = 0.95

    def __call__(self, reward: Tensor, value: Tensor, next_value: Tensor, cut: Tensor, gamma: float) -> Tensor:
        return discounted_sums(reward + gamma * next_value - value, cut, gamma * self.lam)


class FiniteHorizon(Advantage):
    """r_t + γ r_(t+1) + ... + γ^(T-t) V(s_T) - V(s_t) (Eq. 10), which is A3C's."""

    def __call__(self, reward: Tensor, value: Tensor, next_value: Tensor, cut: Tensor, gamma: float) -> Tensor:
        return n_step_returns(reward, next_value, cut, gamma) - value


def clipped(values: Tensor, limit: float | None) -> Tensor:
    return values if limit is None else values.clamp(-limit, limit)


def standardized(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-8)


def explained_variance(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - (target - predicted).var(correction=0) / target.var(correction=0)
