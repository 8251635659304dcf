"""Distributions over actions, one for each state of a batch. They are tuples of tensors, so a batch can hold them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from harness.envs.spaces import Spaces

HALF_LOG_TAU = 0.5 * math.log(math.tau)
_MASKED = -1e30
"""A masked action's logit or value. Its exponential is exactly 0, and unlike -inf it gives 0 when multiplied by 0."""


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the logits or action values, with those that the mask forbids below any other."""
    return values if mask is None else torch.where(mask, values, _MASKED)


def greedy_action(values: Tensor) -> Tensor:
    """Returns the index of the highest value as a stored action. It is NaN if a value is, so that divergence shows."""
    return values.argmax(-1, keepdim=True) + 0 * values.amax(-1, keepdim=True)


class Categorical(NamedTuple):
    """The distribution of a `Discrete` action, which is stored as one index."""

    log_probs: Tensor
    """The log-probability of each action."""

    @classmethod
    def of(cls, logits: Tensor, mask: Tensor | None = None) -> Self:
        """Returns the softmax of the logits over the actions that the mask allows."""
        return cls(masked(logits, mask).log_softmax(-1))

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the log-probability of each action."""
        return self.log_probs.gather(-1, action.long()).squeeze(-1)

    def log_prob_by_axis(self, action: Tensor) -> Tensor:
        """Returns the log-probability of each action, as one column."""
        return self.log_probs.gather(-1, action.long())

    def entropy(self) -> Tensor:
        """Returns the entropy in each state."""
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Returns KL(self ‖ other) in each state."""
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draws an action in each state, from one uniform number each, or else from torch's generator.

        Noise with a column for each action is taken as Gumbel noise.
        """
        if noise is None:
            noise = torch.rand(*self.log_probs.shape[:-1], 1)
        if noise.shape[-1] > 1:
            return (self.log_probs + noise).argmax(-1, keepdim=True).float()
        cumulative = self.log_probs.exp().cumsum(-1)
        total = cumulative[..., -1:]
        # Rounding can bring the noise up to 1, which without the second test would pass the last possible action.
        return ((cumulative <= noise * total) & (cumulative < total)).float().sum(-1, keepdim=True)

    def mode(self) -> Tensor:
        """Returns the likeliest action in each state."""
        return greedy_action(self.log_probs)

    def mixed_with_uniform(self, epsilon: float | Tensor, mask: Tensor | None = None) -> "Categorical":
        """Returns the distribution that with probability ε is uniform over the allowed actions, and else this one."""
        return _mixed_with_uniform(self.log_probs.exp(), epsilon, mask)


def epsilon_greedy(values: Tensor, epsilon: float | Tensor, mask: Tensor | None = None) -> Categorical:
    """Returns the distribution that with probability ε is uniform over the allowed actions, and else takes the best."""
    distance = (greedy_action(masked(values, mask)) - torch.arange(float(values.shape[-1]))).abs()
    return _mixed_with_uniform(1 - distance.clamp(max=1), epsilon, mask)  # one-hot, but NaN stays NaN


def _mixed_with_uniform(probs: Tensor, epsilon: float | Tensor, mask: Tensor | None) -> Categorical:
    uniform = 1 / probs.shape[-1] if mask is None else mask / mask.sum(-1, keepdim=True)
    return Categorical((probs + epsilon * (uniform - probs)).log().clamp(min=_MASKED))


class MultiCategorical(NamedTuple):
    """The distribution of a `MultiDiscrete` or `MultiBinary` action: an independent categorical on each axis."""

    log_probs: Tensor
    """The log-probabilities, of shape (batch, axes, most choices). An axis with fewer choices ends in masked ones."""

    @classmethod
    def of(cls, logits: Tensor, choices: Sequence[int], mask: Tensor | None = None) -> Self:
        """Returns a softmax on each axis. The logits and the mask hold `choices[0]` columns, then `choices[1]`, ..."""
        logits, most = masked(logits, mask), max(choices)
        if min(choices) < most:
            padding = torch.full((*logits.shape[:-1], most), _MASKED)
            padded = [
                torch.cat([axis, padding[..., axis.shape[-1] :]], -1) if axis.shape[-1] < most else axis
                for axis in logits.split(list(choices), -1)
            ]
            logits = torch.cat(padded, -1)
        return cls(logits.unflatten(-1, (len(choices), most)).log_softmax(-1))

    @classmethod
    def bernoulli(cls, logits: Tensor, mask: Tensor | None = None) -> Self:
        """Returns a Bernoulli on each axis, from the logit of a 1. The mask has two columns an axis: for 0 and 1."""
        pairs = torch.stack([torch.zeros_like(logits), logits], -1).flatten(-2)
        return cls.of(pairs, (2,) * logits.shape[-1], mask)

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the log-probability of each action."""
        return self.log_prob_by_axis(action).sum(-1)

    def log_prob_by_axis(self, action: Tensor) -> Tensor:
        """Returns the log-probability of each axis of each action."""
        return Categorical(self.log_probs).log_prob(action.unsqueeze(-1))

    def entropy(self) -> Tensor:
        """Returns the entropy in each state."""
        return Categorical(self.log_probs).entropy().sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Returns KL(self ‖ other) in each state."""
        return Categorical(self.log_probs).kl(Categorical(other.log_probs)).sum(-1)

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draws an action in each state, from a uniform number for each axis, or else from torch's generator."""
        return Categorical(self.log_probs).sample(None if noise is None else noise.unsqueeze(-1)).squeeze(-1)

    def mode(self) -> Tensor:
        """Returns the likeliest action in each state."""
        return greedy_action(self.log_probs).squeeze(-1)


class Gaussian(NamedTuple):
    """The distribution of a continuous action: a Gaussian with independent axes."""

    mean: Tensor
    """The mean of each axis."""
    log_std: Tensor
    """The logarithm of each axis's standard deviation."""

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the log-density of each action."""
        return self.log_prob_by_axis(action).sum(-1)

    def log_prob_by_axis(self, action: Tensor) -> Tensor:
        """Returns the log-density of each axis of each action."""
        deviations = (action - self.mean) * torch.exp(-self.log_std)
        return -0.5 * deviations**2 - self.log_std - HALF_LOG_TAU

    def entropy(self) -> Tensor:
        """Returns the entropy in each state."""
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """Returns KL(self ‖ other) in each state."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * torch.exp(-other.log_std)
        return (0.5 * (torch.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draws an action in each state, from standard normal noise or torch's generator. Gradients pass through it."""
        return self.mean + self.log_std.exp() * (torch.randn(self.mean.shape) if noise is None else noise)

    def mode(self) -> Tensor:
        """Returns the likeliest action in each state, which is the mean."""
        return self.mean


Distribution = Categorical | MultiCategorical | Gaussian
"""The distribution that a policy-gradient method has over actions of any kind."""


def discrete_distribution(spaces: Spaces, logits: Tensor, observation: Tensor) -> Categorical | MultiCategorical:
    """Returns the distribution over actions of any discrete kind, under the masks of the stored observations.

    The logits have `spaces.action_size` columns.
    """
    mask = spaces.allowed_actions(observation)
    if spaces.kind == "multi-binary":
        return MultiCategorical.bernoulli(logits, mask)
    return Categorical.of(logits, mask) if spaces.discrete else MultiCategorical.of(logits, spaces.choices, mask)


def mapped(function: Callable[[Tensor], Tensor], policy: Distribution) -> Distribution:
    """Returns the same kind of distribution, with the function applied to each of its parameters."""
    return type(policy)(*map(function, policy))


def log_tanh_slope(unsquashed: Tensor) -> Tensor:
    """Returns Σ log(1 - tanh² u), by which squashing lowers a log-density, in a form that stays finite."""
    distance = unsquashed.abs()
    return (2 * (math.log(2) - distance - torch.log(1 + torch.exp(-2 * distance)))).sum(-1)


class SquashedGaussian(NamedTuple):
    """The distribution of tanh(u) for a Gaussian u, as in SAC. Every axis lies in [-1, 1]."""

    mean: Tensor
    """The mean of each axis of u."""
    log_std: Tensor
    """The logarithm of the standard deviation of each axis of u."""

    def sample_with_log_prob(self, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Draws an action in each state, and gives its log-density (Haarnoja et al., 2018, Eq. 21).

        It takes standard normal noise, or else draws that from torch's generator. Gradients pass through both results.
        """
        noise = torch.randn(self.mean.shape) if noise is None else noise
        unsquashed = Gaussian(*self).sample(noise)
        # From the noise itself, which a tiny standard deviation cannot round away.
        log_prob = -(0.5 * noise**2 + self.log_std + HALF_LOG_TAU).sum(-1)
        return unsquashed.tanh(), log_prob - log_tanh_slope(unsquashed)

    def mode(self) -> Tensor:
        """Returns the squashed mean, which is the action for evaluation."""
        return self.mean.tanh()
