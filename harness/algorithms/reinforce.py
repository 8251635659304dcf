"""REINFORCE: Williams (1992), in the form of Sutton and Barto (2018), sections 13.3 and 13.4."""

from typing import NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness import Algorithm, Config, Count, Discount, LearningRate, Rollout, Run, Spaces, evaluation_mode
from harness.losses import n_step_returns, next_values, steps_since_start
from harness.nn import MLP, ActorCritic, GradientAccumulator, GradientMethod, Network


class Batch(NamedTuple):
    observation: Tensor
    action: Tensor
    weight: Tensor
    value_target: Tensor


class Baseline(Config):
    """A baseline is a learned V(s) that is taken off the return."""

    learning_rate: LearningRate = 1e-2
    """The learning rate of the value function."""
    bootstrap_time_limits: bool = True
    """Whether a return goes on past a time limit, by the value of the state there."""


class Reinforce(Algorithm, GradientMethod):
    """REINFORCE is the Monte Carlo policy gradient, with a step after every few whole episodes (Williams, 1992)."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    reward_to_go: bool = True
    """Whether an action is weighted by the return from its own step on, G_t, or by the whole episode's, G_0."""
    discount_weight: bool = False
    """Whether G_t is weighted by γ^t, as the gradient of the discounted return has it."""
    baseline: Baseline | None = None
    """A learned baseline."""
    episodes: Count = 4
    """The episodes in each update."""

    network: Network = MLP()
    """The network of the policy and of the value function."""
    gamma: Discount = 0.99
    """The discount factor."""
    learning_rate: LearningRate = 1e-3
    """The learning rate of the policy."""
    anneal_learning_rate: bool = True
    """Whether the learning rate falls linearly to 0 over the run."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

    @model_validator(mode="after")
    def _discounts_once(self) -> Self:
        if self.discount_weight and not self.reward_to_go:
            raise ValueError("discount_weight needs reward_to_go: the whole return has γ^t in it already.")
        return self

    def agent(self, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, self.network, observation_clip=10)

    def train(self, agent: ActorCritic, run: Run) -> None:
        optimizer = self.make_optimizer(agent.policy_parameters(), self.learning_rate)
        update_policy = GradientAccumulator(run, optimizer, lambda batch: self.policy_losses(agent, batch))
        run.keep(optimizer)
        if self.baseline:
            critic = self.make_optimizer(agent.value_parameters(), self.baseline.learning_rate)
            update_value = GradientAccumulator(run, critic, lambda batch: self.value_losses(agent, batch))
            run.keep(critic)

        for episodes in run.episodes(agent.sampling(), self.episodes):
            with evaluation_mode(agent):
                batch, per_episode = self.prepare(agent, episodes), 1 / float(episodes.cut.sum())
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            run.log(gradient_norm=update_policy(batch, per_episode))
            if self.baseline:
                update_value(batch, per_episode)
            if self.normalize_observations:
                agent.normalizer.update(episodes.observation)

    @torch.no_grad()
    def prepare(self, agent: ActorCritic, episodes: Rollout) -> Batch:
        """Returns the episodes with the weight of each ∇ log π(a|s), and the returns."""
        last_value = value = torch.zeros_like(episodes.reward)
        if self.baseline:
            value = agent.value(episodes.observation)
            if self.baseline.bootstrap_time_limits:
                last_value = next_values(episodes, agent.value(episodes.next_observation))
        returns = n_step_returns(episodes.reward, last_value, episodes.cut, self.gamma)
        t = steps_since_start(episodes.cut)
        weight = (returns if self.reward_to_go else returns[torch.arange(len(t)) - t]) - value
        if self.discount_weight:
            weight = weight * self.gamma**t
        return Batch(episodes.observation, episodes.action, weight, returns)

    def policy_losses(self, agent: ActorCritic, batch: Batch) -> Tensor:
        """Returns -(G_t - V(s_t)) log π(a_t|s_t), to be summed over steps and averaged over episodes."""
        return -batch.weight * agent.policy(batch.observation).log_prob(batch.action)

    def value_losses(self, agent: ActorCritic, batch: Batch) -> Tensor:
        """Returns (G_t - V(s_t))² / 2 for each transition."""
        return 0.5 * (batch.value_target - agent.value(batch.observation)) ** 2
