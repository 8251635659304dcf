"""The agent of the off-policy actor-critics, and the parts by which they differ."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.action_value import ActionValue
from harness.nn.agents import rules
from harness.nn.distributions import HALF_LOG_TAU, Categorical, Gaussian, log_tanh_slope
from harness.nn.networks import Network
from harness.registry.config import Config, Fraction, Positive
from harness.registry.search import Range
from harness.rollout.behaviour import Behaviour
from harness.training.algorithm import Agent

LOG_STD_RANGE = -20.0, 2.0


class FixedEntropy(Config):
    weight: Annotated[Positive, Range(0.01, 1, log=True)] = 0.2


class TunedEntropy(Config):
    """The weight α is learned, so that the entropy stays at a target (Haarnoja et al., 2019, Eq. 18)."""

    weight: Positive = 1.0
    """At the start."""
    target: float = -1.0
    """For each axis of a continuous action."""
    discrete_target: Fraction = 0.5
    """As a share of a uniform policy's entropy."""

    def goal(self, spaces: Spaces) -> float:
        size = spaces.action_size
        return self.discrete_target * math.log(size) if spaces.discrete else self.target * size


class TargetNetwork(Config):
    rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    policy: bool = False
    """Whether the policy has one too."""


class DoubleQ(Config):
    """Two critics, of which the lower makes the target."""

    for_policy: bool = True
    """Whether the policy climbs the lower one too, or the first."""


class Smoothing(Config):
    """Noise on the target's action."""

    std: Positive = 0.2
    clip: Positive = 0.5

    def __call__(self, action: Tensor, noise: Tensor) -> Tensor:
        return (action + (self.std * noise).clamp(-self.clip, self.clip)).clamp(-1, 1)


class Exploration(Config):
    """Acting by the policy's mean with noise of a fixed size, and not by its own samples."""

    std: Annotated[Positive, Range(0.05, 1, log=True)] = 0.1
    before_tanh: bool = False
    epsilon: Fraction = 0.0
    """For discrete actions: the share that are uniform. The rest are the policy's samples."""


class Policy(nn.Module):
    """A softmax; or with every axis in [-1, 1], the tanh of a Gaussian or of one point."""

    def __init__(self, spaces: Spaces, network: Network, *, stochastic: bool) -> None:
        super().__init__()
        self.discrete, self.stochastic, self.size = spaces.discrete, stochastic, spaces.action_size
        self.layers = network.with_head(spaces, self.size * (1 + (stochastic and not self.discrete)), 0.01)

    def forward(self, observation: Tensor, noise: Tensor, *, relaxed: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """An action as a vector, an estimate of the entropy, and the mean before squashing or the logits.

        A discrete action is one-hot, or if relaxed, a Gumbel-softmax sample at temperature 1, which has a gradient.
        """
        output = self.layers(observation)
        if self.discrete:
            policy = Categorical.of(output)
            one_hot = (policy.sample(noise) == torch.arange(float(self.size))).float()
            return (output + noise).softmax(-1) if relaxed else one_hot, policy.entropy(), output
        if not self.stochastic:
            return output.tanh(), torch.zeros(len(output)), output
        mean, log_std = output.chunk(2, -1)
        gaussian = Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))
        unsquashed = gaussian.sample(noise)
        # -log π(a|s), from the noise itself, which a tiny spread cannot round away (Haarnoja et al., 2018, Eq. 21).
        surprise = (0.5 * noise**2 + gaussian.log_std + HALF_LOG_TAU).sum(-1) + log_tanh_slope(unsquashed)
        return unsquashed.tanh(), surprise, mean


class SquashedActorCritic(Agent):
    def __init__(self, policy: Policy, critics: list[ActionValue], entropy_weight: float) -> None:
        super().__init__()
        self.policy, self.critics = policy, nn.ModuleList(critics)
        self.log_entropy_weight = nn.Parameter(torch.tensor(math.log(entropy_weight)))

    def exploring(self, exploration: Exploration | None) -> Behaviour:
        """The first of its settings is the share of actions that are uniform."""
        if self.policy.discrete:
            epsilon = torch.tensor([exploration.epsilon if exploration else 0.0])
            return Behaviour(self.policy.layers, rules.epsilon_categorical, epsilon)
        std = exploration.std if exploration else 0.0
        stds = (std, 0.0) if exploration and exploration.before_tanh else (0.0, std)
        return Behaviour(self.policy.layers, rules.explore_squashed, torch.tensor([0.0, *stds, *LOG_STD_RANGE]))

    def greedy(self) -> Behaviour:
        return Behaviour(self.policy.layers, rules.take_best if self.policy.discrete else rules.take_squashed)
