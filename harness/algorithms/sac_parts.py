"""The agent of the off-policy actor-critics, and the parts by which they differ."""

import math
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from harness import AddedLater, Agent, Bounds, Config, Fraction, Policy, Positive, Range, Spaces
from harness.nn import ActionValue, Categorical, Network, SquashedGaussian

LOG_STD_RANGE = -20.0, 2.0


class FixedEntropy(Config):
    """An entropy bonus with a constant weight (Haarnoja et al., 2018)."""

    weight: Annotated[Positive, Range(0.01, 1, log=True)] = 0.2
    """The temperature α."""


class TunedEntropy(Config):
    """An entropy bonus whose weight α is learned, to hold the entropy at a target (Haarnoja et al., 2019, Eq. 18)."""

    weight: Positive = 1.0
    """The temperature α at the start."""
    target: float = -1.0
    """The target entropy for each axis of a continuous action."""
    discrete_target: Fraction = 0.5
    """The target entropy of discrete actions, as a share of that of a uniform policy over the allowed ones."""

    def goal(self, spaces: Spaces, mask: Tensor | None = None) -> float | Tensor:
        """Returns the target entropy of a whole action, averaged over the states whose action masks are given."""
        if not spaces.discrete:
            return self.target * spaces.action_size
        uniform_entropy = math.log(spaces.action_size) if mask is None else mask.float().sum(-1).log().mean()
        return self.discrete_target * uniform_entropy


class TargetNetwork(Config):
    """Target networks, which follow the online ones by Polyak averaging."""

    rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The share τ of the way that each Polyak update moves them."""
    policy: bool = False
    """Whether the policy has one too."""
    delayed: Annotated[bool, AddedLater(True)] = True
    """Whether they move with each step of the policy, as in TD3, or with each of the critics, as in REDQ and DroQ."""


class DoubleQ(Config):
    """Clipped double Q-learning has two critics, of which the lower makes the target (Fujimoto et al., 2018)."""

    for_policy: bool | Literal["mean"] = True
    """Whether the policy climbs the lower one too, or the first. With "mean" it climbs their mean, as in DroQ."""


class Smoothing(Config):
    """Target policy smoothing adds clipped Gaussian noise to the target's action (Fujimoto et al., 2018)."""

    std: Positive = 0.2
    """The standard deviation of the noise."""
    clip: Positive = 0.5
    """The size to which the noise is clipped."""

    def __call__(self, action: Tensor, noise: Tensor) -> Tensor:
        """Returns the action with this standard normal noise scaled, clipped and added."""
        return (action + (self.std * noise).clamp(-self.clip, self.clip)).clamp(-1, 1)


class Exploration(Config):
    """The agent acts by the policy's mean with noise of a fixed size, and not by its own samples."""

    std: Annotated[Positive, Range(0.05, 1, log=True)] = 0.1
    """The standard deviation of the noise."""
    before_tanh: bool = False
    """Whether the noise is added before the action is squashed, or after."""
    epsilon: Fraction = 0.0
    """The share of discrete actions that are uniform. The rest are the policy's samples."""


class Sample(NamedTuple):
    action: Tensor
    """The action as a critic takes it."""
    entropy: Tensor
    """The entropy of a discrete policy, or else the estimate -log π(a|s)."""
    output: Tensor
    """The logits, or the mean before squashing."""


class Actor(nn.Module):
    """A softmax; or with every axis in [-1, 1], the tanh of a Gaussian or of one point."""

    def __init__(self, spaces: Spaces, network: Network, *, stochastic: bool) -> None:
        super().__init__()
        self.spaces, self.stochastic = spaces, stochastic
        self.layers = network.with_head(
            spaces, spaces.action_size * (2 if stochastic and spaces.continuous else 1), 0.01
        )

    def forward(self, observation: Tensor, *, relaxed: bool = False) -> Sample:
        """Draws an action for an update.

        A discrete one is one-hot, or if relaxed, a Gumbel-softmax sample at temperature 1, which has a gradient.
        """
        output = self.layers(observation)
        if self.spaces.discrete:
            policy = Categorical.of(output, self.spaces.allowed_actions(observation))
            if relaxed:
                return Sample(nn.functional.gumbel_softmax(policy.log_probs), policy.entropy(), output)
            one_hot = (policy.sample() == torch.arange(float(self.spaces.action_size))).float()
            return Sample(one_hot, policy.entropy(), output)
        if not self.stochastic:
            return Sample(output.tanh(), torch.zeros(len(output)), output)
        gaussian = _squashed_gaussian(output)
        action, log_prob = gaussian.sample_with_log_prob()
        return Sample(action, -log_prob, gaussian.mean)

    def explore(
        self, observation: Tensor, noise: Tensor, exploration: Exploration | None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns an action to play, and its log-probability unless that has been clipped."""
        output = self.layers(observation)
        if self.spaces.discrete:
            mask = self.spaces.allowed_actions(observation)
            policy = Categorical.of(output, mask).mixed_with_uniform(exploration.epsilon if exploration else 0, mask)
            action = policy.sample(noise)
            return action, policy.log_prob(action)
        if exploration is None:
            return _squashed_gaussian(output).sample_with_log_prob(noise)
        mean = output[:, : self.spaces.action_size]
        if exploration.before_tanh:
            return (mean + exploration.std * noise).tanh(), None
        return (mean.tanh() + exploration.std * noise).clamp(-1, 1), None

    def act_uniformly(self, observation: Tensor, noise: Tensor) -> Tensor:
        """Returns an action from the uniform distribution over those that are allowed."""
        if self.spaces.continuous:
            return 2 * torch.rand_like(noise) - 1
        logits = torch.zeros(len(noise), self.spaces.action_size)
        return Categorical.of(logits, self.spaces.allowed_actions(observation)).sample(noise)

    def act_greedily(self, observation: Tensor, noise: Tensor) -> Tensor:
        """Returns the likeliest discrete action, or the squashed mean."""
        output: Tensor = self.layers(observation)
        if self.spaces.discrete:
            return Categorical.of(output, self.spaces.allowed_actions(observation)).mode()
        return output[:, : self.spaces.action_size].tanh()


def _squashed_gaussian(output: Tensor) -> SquashedGaussian:
    mean, log_std = output.chunk(2, -1)
    return SquashedGaussian(mean, log_std.clamp(*LOG_STD_RANGE))


class SquashedActorCritic(Agent):
    """The policy, the critics, and the logarithm of the temperature α."""

    def __init__(self, policy: Actor, critics: list[ActionValue], entropy_weight: float) -> None:
        super().__init__()
        self.policy, self.critics = policy, nn.ModuleList(critics)
        self.log_entropy_weight = nn.Parameter(torch.tensor(math.log(entropy_weight)))

    def greedy(self) -> Policy:
        return Policy(self.policy.act_greedily, self.policy.layers, Bounds(scale=True))
