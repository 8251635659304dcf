"""A value function that is fitted apart from the policy, after each of its steps."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from harness.buffers.batches import minibatches
from harness.losses.returns import GAE, Advantage, explained_variance, standardized
from harness.losses.reward_scaler import RewardScaler
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.distributions import Distribution, mapped
from harness.nn.optimizers import Adam
from harness.registry.config import Config, Count
from harness.registry.search import LearningRate
from harness.training.run import Run


class PolicyBatch(NamedTuple):
    observation: Tensor
    action: Tensor
    advantage: Tensor
    old_policy: Distribution


class FittedCritic(Config):
    advantage: Advantage = GAE(lam=0.98)
    epochs: Count = 5
    minibatch: Count = 64
    learning_rate: LearningRate = 1e-3
    scale_rewards: bool = True
    normalize_advantages: bool = True

    def batches(
        self, agent: ActorCritic, run: Run, horizon: int, gamma: float, *, normalize_observations: bool
    ) -> Iterator[PolicyBatch]:
        """Yields each batch for the policy's step, and then fits the values to it."""
        optimizer = Adam(agent.value_parameters(), self.learning_rate)
        scaler, shuffle = RewardScaler(gamma, 1), run.rng("minibatches")
        run._context.state.objects += optimizer, scaler, shuffle

        @run.compile
        def fit(rows: tuple[Tensor, Tensor]) -> None:
            observation, target = rows
            optimizer.minimize((agent.value(observation) - target).square().mean())

        for rollout in run.rollouts(agent.sampling(), horizon):
            if 2 * len(rollout.reward) < min(horizon, run.budget):
                continue  # a step of full size on the budget's last few rows would only add noise
            with torch.no_grad():
                reward = scaler(rollout) if self.scale_rewards else rollout.reward
                value, next_value = agent.values(rollout)
                advantage = self.advantage(reward, value, next_value, rollout.cut, gamma)
                if normalize_observations:
                    agent.normalizer.update(rollout.observation)
                policy = mapped(torch.clone, agent.policy(rollout.observation))
            weight = standardized(advantage) if self.normalize_advantages else advantage
            yield PolicyBatch(rollout.observation, rollout.action, weight, policy)

            target = value + advantage
            for rows in minibatches((rollout.observation, target), min(self.minibatch, horizon), self.epochs, shuffle):
                fit(rows)
            run.log(explained_variance=explained_variance(value, target))
