"""The vanilla policy gradient with an adaptive step size, as in the PPO paper's section 6.2."""

from typing import Annotated, ClassVar

import torch
from torch import Tensor

from harness.algorithms.fitted_critic import FittedCritic, PolicyBatch
from harness.envs.spaces import Spaces
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import Adam
from harness.registry.config import Count, Positive
from harness.registry.search import Discount, Range
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run

# A policy that has become deterministic no longer moves, and its step would grow without end.
_LARGEST_RATE = 1.0


class AdaptiveVPG(Algorithm):
    revision: ClassVar[int] = 1

    target_kl: Annotated[Positive, Range(2e-4, 0.05, log=True)] = 2e-3
    learning_rate: Positive = 1e-3
    """Of the first step."""

    critic: FittedCritic = FittedCritic()
    network: Network = MLP()
    horizon: Count = 2500
    gamma: Discount = 0.99
    normalize_observations: bool = True

    def agent(self, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, self.network, observation_clip=10)

    def train(self, agent: ActorCritic, run: Run) -> None:
        optimizer = Adam(agent.policy_parameters(), self.learning_rate)
        now = run.keep(optimizer, rate=self.learning_rate)

        @run.compile
        def update(batch: PolicyBatch) -> Tensor:
            optimizer.minimize(-(batch.advantage * agent.policy(batch.observation).log_prob(batch.action)).mean())
            with torch.no_grad():
                return batch.old_policy.kl(agent.policy(batch.observation)).mean()  # type: ignore[arg-type]

        normalize = self.normalize_observations
        for batch in self.critic.batches(agent, run, self.horizon, self.gamma, normalize_observations=normalize):
            kl = float(update(batch))
            run.log(kl=kl, learning_rate=now.rate)
            now.rate = self.adapt(now.rate, kl)
            optimizer.set_rate(now.rate)

    def adapt(self, rate: float, kl: float) -> float:
        if kl > 2 * self.target_kl:
            return rate / 1.5
        return min(rate * 1.5, _LARGEST_RATE) if kl < self.target_kl / 2 else rate

    def footprint(self, steps: int) -> Footprint:
        return Footprint(batch=min(self.horizon, steps))

    def workload(self) -> tuple[float, float]:
        return self.critic.epochs / self.critic.minibatch, self.critic.minibatch / 2
