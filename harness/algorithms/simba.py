"""SimBa: Lee, Hwang, Kim, Kim, Tai, Subramanian, Wurman, Choo, Stone and Seno (2025)."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from harness import Optimizer, Policy, Rollout, Run, Spaces
from harness.algorithms.sac import SAC
from harness.algorithms.sac_parts import FixedEntropy, SquashedActorCritic, TunedEntropy
from harness.nn import MLP, Network, Normalizer, OptimizerOrName


class Standardized(nn.Module):
    """Layers whose first input, the observation, is standardised on its way in."""

    def __init__(self, normalizer: Normalizer, layers: nn.Module) -> None:
        super().__init__()
        self.normalizer, self.layers = normalizer, layers

    def forward(self, observation: Tensor, *action: Tensor) -> Any:
        return self.layers(self.normalizer(observation), *action)


class SimBa(SAC):
    """SimBa is SAC with standardised observations, residual networks and weight decay (Lee et al., 2025)."""

    revision = 1
    supports = ("continuous",)

    normalize_observations: bool = True
    """Whether observations are standardised by the mean and variance of all so far, in acting and in replay alike."""
    network: Network = MLP(hidden=(64,), activation="relu", init="he", residual_blocks=1)
    """The network of the policy, and of each critic unless `critic_network` is given."""
    critic_network: Network | None = MLP(hidden=(64,), activation="relu", init="he", residual_blocks=2)
    """The network of each critic, if it differs from the policy's."""
    entropy: TunedEntropy | FixedEntropy | None = TunedEntropy(weight=0.01, target=-0.5)
    """The entropy bonus, in the critics' target and in the policy's objective."""
    optimizer: OptimizerOrName = Optimizer("adamw", weight_decay=0.01)
    """The name of a `torch.optim` class, or an `Optimizer` with options."""

    def agent(self, spaces: Spaces) -> SquashedActorCritic:
        agent = super().agent(spaces)
        if self.normalize_observations:
            normalizer = Normalizer.of(spaces, self.network)
            parts: list[Any] = [agent.policy, *agent.critics]
            for part in parts:
                part.layers = Standardized(normalizer, part.layers)
        return agent

    def rollouts(self, agent: SquashedActorCritic, run: Run, policy: Policy) -> Iterator[Rollout]:
        """Adds each observation to the running statistics."""
        layers: Any = agent.policy.layers
        observe = run.compile(layers.normalizer.update) if isinstance(layers, Standardized) else None
        for rollout in super().rollouts(agent, run, policy):
            if observe:
                observe(rollout.observation)
            yield rollout
