"""Sums and shifts along a rollout, which stop at episode boundaries."""

import torch
from torch import Tensor

from harness.rollout.transitions import Rollout


def discounted_sums(terms: Tensor, cut: Tensor, discount: float | Tensor) -> Tensor:
    """Returns x_t + discount x_(t+1) + discount² x_(t+2) + ..., up to and including the first step where `cut` is 1.

    A tensor gives each step its own discount on the next. Each pass doubles the reach, so it compiles to few loops.
    """
    sums, carry, reach = terms.double(), discount * (1 - cut.double()), 1
    while reach < len(terms):
        sums, carry, reach = sums + carry * later(sums, reach), carry * later(carry, reach), 2 * reach
    return sums.to(terms.dtype)


def later(column: Tensor, rows: int = 1) -> Tensor:
    """Returns what stands that many steps further on, or 0."""
    return torch.cat([column[rows:], column.new_zeros(rows)]) if rows < len(column) else torch.zeros_like(column)


def next_values(rollout: Rollout, predicted: Tensor, *, bootstrap_time_limits: bool = True) -> Tensor:
    """Returns the predictions for the next observations, but 0 where nothing follows."""
    ended = rollout.terminated if bootstrap_time_limits else rollout.terminated + rollout.truncated
    return torch.where(ended > 0, 0, predicted)
