"""Telling a trainer's divergence from its bugs, so that a search over learning rates goes on past it."""

import re

from harness.rollout.transitions import DivergedError

_TORCH_REFUSES = re.compile(r"Expected parameter .* of distribution .* to satisfy the constraint", re.S)
_NOT_FINITE = re.compile(r"tensor\([^)]*\b(nan|inf)\b")


def raise_if_diverged(error: str, steps: float) -> None:
    """Raises `DivergedError` if the error is torch's for a distribution that is not finite, and training had begun."""
    if steps and (refusal := _TORCH_REFUSES.search(error)) and _NOT_FINITE.search(error, refusal.start()):
        raise DivergedError("the policy's output is not finite")
