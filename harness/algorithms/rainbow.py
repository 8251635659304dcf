"""Rainbow (Hessel et al., 2018), and the one of its six parts that DQN and C51 lack: noisy layers (Fortunato et al.,
2018)."""

import dataclasses
import math
from typing import Annotated, Any, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from harness import Config, Count, Fraction, Policy, Positive, Range, Spaces
from harness.algorithms.distributional import DistributionalDQN, DistributionalQNetwork
from harness.algorithms.dqn import Dueling
from harness.buffers import Priorities

_EPSILON_FIELDS = "epsilon_start", "epsilon", "epsilon_share"


class Noisy(Config):
    """Noisy layers explore by noise on their weights, whose size is learned (Fortunato et al., 2018)."""

    std: Annotated[Positive, Range(0.1, 1, log=True)] = 0.5
    """σ0: the noise on each weight starts at this over the square root of the layer's inputs."""


class NoisyLinear(nn.Module):
    """A linear layer with factorised Gaussian noise, drawn anew at each call in training mode."""

    def __init__(self, mean: nn.Linear, std: float) -> None:
        super().__init__()
        self.mean = mean
        self.weight_std = nn.Parameter(torch.full_like(mean.weight, std / math.sqrt(mean.in_features)))
        self.bias_std = nn.Parameter(torch.full_like(mean.bias, std / math.sqrt(mean.in_features)))

    def forward(self, features: Tensor) -> Tensor:
        """Returns (μ_w + σ_w f(ε_out) f(ε_in)ᵀ) x + μ_b + σ_b f(ε_out), where f(ε) = sign(ε) √|ε|."""
        weight, bias = self.mean.weight, self.mean.bias
        if self.training:
            noise = torch.randn(sum(weight.shape))
            of_outputs, of_inputs = (noise.sign() * noise.abs().sqrt()).split(list(weight.shape))
            weight = weight + self.weight_std * of_outputs[:, None] * of_inputs
            bias = bias + self.bias_std * of_outputs
        return nn.functional.linear(features, weight, bias)


class RainbowNetwork(DistributionalQNetwork):
    """Its heads may be noisy. It then explores and learns with the noise, and is evaluated without."""

    def add_noise(self, std: float) -> None:
        """Makes each linear layer of the heads a noisy one."""
        for head in filter(None, (self.actions, self.state)):
            for index, layer in enumerate(head):
                if isinstance(layer, nn.Linear):
                    head[index] = NoisyLinear(layer, std)

    def exploring(self, epsilon: float | Tensor) -> Policy:
        policy = super().exploring(epsilon)
        noisy = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

        def act(observation: Tensor, noise: Tensor) -> Any:
            for layer in noisy:  # the rest stays in evaluation mode, in which all acting is done
                layer.train()
            chosen = policy.act(observation, noise)
            for layer in noisy:
                layer.eval()
            return chosen

        return dataclasses.replace(policy, act=act)


class Rainbow(DistributionalDQN):
    """Rainbow is DQN with six parts, each a switch: `double`, `priorities`, `dueling`, `n_step`, `distribution` and
    `noisy`."""

    revision = 1

    double: bool = True
    """Whether the online network picks the next action, which the target network only values."""
    priorities: Priorities | None = Priorities(alpha=0.5, beta=0.4)
    """Prioritized replay, by each transition's loss. With None the replay buffer is sampled uniformly."""
    dueling: Dueling | None = Dueling()
    """Separate streams for the state's value and the advantages."""
    n_step: Annotated[Count, Range(1, 5)] = 3
    """The rewards in the target, before it bootstraps."""
    noisy: Noisy | None = Noisy()
    """Noise on the weights of the last hidden layer and of the output. With None the agent explores ε-greedily."""

    epsilon: Fraction = 0.01
    """Without noisy layers, this share of actions is random in the end."""
    epsilon_share: Fraction = 0.1
    """Without noisy layers, exploration falls from `epsilon_start` to `epsilon` over this share of the run."""

    @model_validator(mode="after")
    def _explores_one_way(self) -> Self:
        for name in _EPSILON_FIELDS if self.noisy else ():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"noisy layers take the place of ε-greedy, so {name} needs noisy=None.")
        return self

    def agent(self, spaces: Spaces) -> RainbowNetwork:
        agent = RainbowNetwork(spaces, self.network, self.distribution, dueling=self.dueling is not None)
        if self.noisy:
            agent.add_noise(self.noisy.std)
        return agent

    def epsilon_at(self, progress: float) -> float:
        return 0.0 if self.noisy else super().epsilon_at(progress)
