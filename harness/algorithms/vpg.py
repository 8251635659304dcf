"""The vanilla policy gradient with an adaptive step size, as in the PPO paper's section 6.2."""

from typing import Annotated

import torch
from torch import Tensor

from harness import Algorithm, Count, Discount, Positive, Range, Run, Spaces, evaluation_mode
from harness.algorithms.adaptive_rate import AdaptiveRate
from harness.algorithms.fitted_critic import FittedCritic, PolicyBatch
from harness.nn import MLP, ActorCritic, GradientMethod, Network


class AdaptiveVPG(Algorithm, GradientMethod):
    """The vanilla policy gradient takes one step on each rollout, at a learning rate that follows the KL divergence."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    target_kl: Annotated[Positive, Range(2e-4, 0.05, log=True)] = 2e-3
    """The KL divergence that each step aims at."""
    learning_rate: Positive = 1e-3
    """The learning rate of the policy's first step."""

    critic: FittedCritic = FittedCritic()
    """The value function's fit, and the advantages that it gives."""
    network: Network = MLP()
    """The network of the policy and of the value function."""
    horizon: Count = 2500
    """The environment steps for each update of the policy."""
    gamma: Discount = 0.99
    """The discount factor."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

    def agent(self, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, self.network, observation_clip=10)

    def train(self, agent: ActorCritic, run: Run) -> None:
        optimizer = self.make_optimizer(agent.policy_parameters(), self.learning_rate)
        now = run.keep(optimizer, rate=self.learning_rate)

        @run.compile
        def update(batch: PolicyBatch) -> Tensor:
            optimizer.minimize(-(batch.advantage * agent.policy(batch.observation).log_prob(batch.action)).mean())
            with torch.no_grad(), evaluation_mode(agent):
                return batch.old_policy.kl(agent.policy(batch.observation)).mean()  # type: ignore[arg-type]

        normalize = self.normalize_observations
        for batch in self.critic.batches(agent, run, self.horizon, self.gamma, normalize_observations=normalize):
            kl = float(update(batch))
            run.log(kl=kl, learning_rate=now.rate)
            now.rate = self.adapt(now.rate, kl)
            optimizer.set_rate(now.rate)

    def adapt(self, rate: float, kl: float) -> float:
        """Returns the learning rate that follows a step of this KL divergence."""
        return AdaptiveRate(target_kl=self.target_kl)(rate, kl)
