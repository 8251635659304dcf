"""A learning rate that follows the KL divergence, as in the PPO paper's sections 6.2 and 6.3."""

from typing import Annotated

from harness import Config, Positive, Range

# A policy that has become deterministic no longer moves, and its step would grow without end.
_LARGEST_RATE = 1.0


class AdaptiveRate(Config):
    """The learning rate falls by a factor of 1.5 after an update of over twice a KL target, and rises under half."""

    target_kl: Annotated[Positive, Range(0.003, 0.1, log=True)] = 0.01
    """The KL divergence between the old policy and the new that each update aims at."""

    def __call__(self, rate: float, kl: float) -> float:
        """Returns the learning rate that follows an update of this KL divergence."""
        if kl > 2 * self.target_kl:
            return rate / 1.5
        return min(rate * 1.5, _LARGEST_RATE) if kl < self.target_kl / 2 else rate
