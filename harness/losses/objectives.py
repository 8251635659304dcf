"""Surrogate objectives for the policy. Equation numbers are those of Schulman et al. (2017), the PPO paper."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import torch
from torch import Tensor

from harness.nn.distributions import Distribution
from harness.registry.config import Config, Positive
from harness.registry.search import Range

# Doubling for long enough would overflow, and halving would reach a zero that doubling cannot leave.
_KL_WEIGHT_LIMIT = 2.0**30


@dataclass(frozen=True)
class Step:
    """What an objective sees of a batch. Each quantity has one number for each transition."""

    new: Distribution
    """The policy being learned, at each transition."""
    old: Distribution
    """The policy that acted."""
    action: Tensor
    """The action that was taken."""
    advantage: Tensor
    """The estimate of that action's advantage."""

    @cached_property
    def log_prob(self) -> Tensor:
        """The log-probability of the action under the policy being learned, log π(a|s)."""
        return self.new.log_prob(self.action)

    @cached_property
    def log_ratio(self) -> Tensor:
        """The log of the probability ratio."""
        return self.log_prob - self.old.log_prob(self.action)

    @cached_property
    def ratio(self) -> Tensor:
        """The probability ratio r = π(a|s) / π_old(a|s)."""
        return self.log_ratio.exp()

    @cached_property
    def kl(self) -> Tensor:
        """The divergence KL(π_old ‖ π) between the whole distributions."""
        return self.old.kl(self.new)  # type: ignore[arg-type]


class Objective(Config):
    """A surrogate objective for PPO's policy. Subclass it and define `__call__`."""

    @abstractmethod
    def __call__(self, step: Step) -> Tensor:
        """Returns what to maximise, for each transition."""

    def adapt(self, kl: float) -> Self:
        """Returns the objective for the next policy update, given the mean KL divergence that this one ended at."""
        return self

    def diagnostics(self, step: Step) -> dict[str, Tensor | float]:
        """Returns numbers to log after each policy update."""
        return {}


class NoClip(Objective):
    """The unclipped objective, r A (Eq. 6)."""

    def __call__(self, step: Step) -> Tensor:
        return step.ratio * step.advantage


class LogProbability(Objective):
    """The objective log π(a|s) A (Eq. 2), which is the policy gradient on the first step only."""

    def __call__(self, step: Step) -> Tensor:
        return step.log_prob * step.advantage


class Clip(Objective):
    """The clipped objective, min(r A, clip(r, 1 - ε, 1 + ε) A) (Eq. 7)."""

    epsilon: Annotated[Positive, Range(0.05, 0.4, log=True)] = 0.2
    """How far the probability ratio may move from 1 before the objective is clipped."""

    def __call__(self, step: Step) -> Tensor:
        clipped = step.ratio.clamp(1 - self.epsilon, 1 + self.epsilon)
        return torch.minimum(step.ratio * step.advantage, clipped * step.advantage)

    def diagnostics(self, step: Step) -> dict[str, Tensor | float]:
        return {"share_clipped": ((step.ratio - 1).abs() > self.epsilon).float().mean()}


class LogClip(Objective):
    """Clipping in log space, min(r A, exp(clip(log r, -ε, ε)) A), lets r fall as far as it may rise (section 6.1)."""

    epsilon: Annotated[Positive, Range(0.05, 0.4, log=True)] = 0.2
    """How far the log of the probability ratio may move from 0 before the objective is clipped."""

    def __call__(self, step: Step) -> Tensor:
        clipped = step.log_ratio.clamp(-self.epsilon, self.epsilon).exp()
        return torch.minimum(step.ratio * step.advantage, clipped * step.advantage)

    def diagnostics(self, step: Step) -> dict[str, Tensor | float]:
        return {"share_clipped": (step.log_ratio.abs() > self.epsilon).float().mean()}


class _KLPenalty(Objective):
    beta: Annotated[Positive, Range(0.1, 30, log=True)] = 1.0
    """The weight of the KL penalty, or its first value if it adapts."""

    def __call__(self, step: Step) -> Tensor:
        return step.ratio * step.advantage - self.beta * step.kl

    def diagnostics(self, step: Step) -> dict[str, Tensor | float]:
        return {"kl_weight": self.beta}


class FixedKL(_KLPenalty):
    """The objective with a fixed KL penalty, r A - β KL(π_old ‖ π) (Eq. 8)."""


class AdaptiveKL(_KLPenalty):
    """A KL penalty whose β is halved or doubled after each update, to hold the divergence at a target (section 4)."""

    target: Annotated[Positive, Range(1e-3, 0.1, log=True)] = 0.01
    """The KL divergence that each policy update aims at."""

    def adapt(self, kl: float) -> Self:
        factor = 0.5 if kl < self.target / 1.5 else 2 if kl > self.target * 1.5 else 1
        return self.replace(beta=min(max(self.beta * factor, 1 / _KL_WEIGHT_LIMIT), _KL_WEIGHT_LIMIT))


class ClipAndKL(Objective):
    """The clipped objective minus a KL penalty (section 4)."""

    clip: Clip = Clip()
    """The clipped objective."""
    penalty: FixedKL | AdaptiveKL = AdaptiveKL()
    """The KL penalty that is taken off it."""

    def __call__(self, step: Step) -> Tensor:
        return self.clip(step) - self.penalty.beta * step.kl

    def adapt(self, kl: float) -> Self:
        return self.replace(penalty=self.penalty.adapt(kl))

    def diagnostics(self, step: Step) -> dict[str, Tensor | float]:
        return self.clip.diagnostics(step) | self.penalty.diagnostics(step)
