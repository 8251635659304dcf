"""Algorithms that measure something for the report as they run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness import Count, Rollout, Run
from harness.algorithms.ppo import PPO, Batch
from harness.algorithms.reinforce import Reinforce
from harness.buffers import minibatches
from harness.losses import GAE, Clip, RewardScaler, Step, n_step_returns, next_values, steps_since_start
from harness.nn import ActorCritic, Adam, copy_network, flat_gradient


class FirstUpdate(PPO):
    """The PPO paper's Figure 2: the objectives along the line from the first policy, at 0, to the second, at 1."""

    revision = 1
    objective: Clip = Clip()

    def prepare(self, agent: Any, rollout: Rollout, scaler: RewardScaler) -> Batch:
        agent.latest_batch = batch = super().prepare(agent, rollout, scaler)
        return batch

    def train(self, agent: Any, run: Run) -> None:
        old = nn.utils.parameters_to_vector(agent.parameters()).detach()
        run.budget = min(run.budget, self.horizon * self.actors)
        super().train(agent, run)
        new, batch = nn.utils.parameters_to_vector(agent.parameters()).detach(), agent.latest_batch
        with run.untimed(), torch.no_grad():
            between, epsilon = copy_network(agent).eval(), self.objective.epsilon
            for factor in (np.arange(41) / 20).tolist():
                nn.utils.vector_to_parameters(old.lerp(new, factor), between.parameters())
                step = Step(between.policy(batch.observation), batch.old_policy, batch.action, batch.advantage)
                curves = {
                    "KL": step.kl,
                    "unclipped": step.ratio * step.advantage,
                    "clipped term alone": step.ratio.clamp(1 - epsilon, 1 + epsilon) * step.advantage,
                    "clipped objective": self.objective(step),
                }
                means = {name: curve.mean() for name, curve in curves.items()}
                if factor == 1:
                    run.measure("After the first update", policy="new", **means)
                run.measure("Along the first update", factor=factor, **means)


class GradientVariance(Reinforce):
    """REINFORCE, after measuring each estimator of the policy gradient at its first policy, on the same episodes."""

    revision = 1
    measured_episodes: Count = 2000
    """The episodes on which the estimators are measured."""

    def train(self, agent: ActorCritic, run: Run) -> None:
        with run.untimed():
            fixed, count = copy_network(agent), self.measured_episodes
            # On episodes of its own, since a baseline fitted to the measured ones would bias the gradient.
            self._fit_values(fixed, Rollout.joined(run.episodes_aside(fixed.sampling(), count, "values")), run)
            fixed.eval()
            samples: dict[str, list[Tensor]] = {}
            for episode in run.episodes_aside(fixed.sampling(), count, "gradients"):
                for name, gradient in self.gradients(fixed, episode):
                    samples.setdefault(name, []).append(gradient)
            stacks = {name: torch.stack(gradients) for name, gradients in samples.items()}
            # The direction comes from one half and the means from the other, so that noise does not meet itself.
            direction = stacks["baseline"][::2].mean(0)
            along = {name: stack[1::2].mean(0) @ direction for name, stack in stacks.items()}
            for name, stack in stacks.items():
                variance, signal = stack.var(0).sum(), along[name] / along["baseline"]
                run.measure(
                    "Gradient of one episode at the first policy", estimator=name, variance=variance, signal=signal
                )
        super().train(agent, run)

    def gradients(self, agent: ActorCritic, episode: Rollout) -> Iterator[tuple[str, Tensor]]:
        """Yields each estimator's gradient. All are weighted by γ^t, so that the unbiased have one expectation."""
        with torch.no_grad():
            reward, cut, discount = episode.reward, episode.cut, self.gamma ** steps_since_start(episode.cut)
            value = agent.value(episode.observation)
            next_value = next_values(episode, agent.value(episode.next_observation))
            returns = n_step_returns(reward, next_value, cut, self.gamma)
            weights = {
                "whole return": returns[0],
                "reward-to-go": discount * returns,
                "baseline": discount * (returns - value),
                "GAE": discount * GAE()(reward, value, next_value, cut, self.gamma),
                "5-step": discount * (n_step_returns(reward, next_value, cut, self.gamma, 5) - value),
                "TD error": discount * (reward + self.gamma * next_value - value),
                "V alone (control)": discount * value,
            }
        for name, weight in weights.items():
            log_probs = agent.policy(episode.observation).log_prob(episode.action)
            yield name, flat_gradient((weight * log_probs).sum(), agent.policy_parameters())

    def _fit_values(self, agent: ActorCritic, episodes: Rollout, run: Run) -> None:
        optimizer, rng, rounds = Adam(agent.value_parameters(), 1e-2), run.rng("fitting values"), 20

        @run.compile
        def fit(observation: Tensor, target: Tensor) -> None:
            optimizer.minimize((agent.value(observation) - target).square().mean())

        for done in range(rounds):
            with torch.no_grad():
                next_value = next_values(episodes, agent.value(episodes.next_observation))
            optimizer.set_rate(1e-2 * (1 - done / rounds))
            targets = n_step_returns(episodes.reward, next_value, episodes.cut, self.gamma)
            for minibatch in minibatches((episodes.observation, targets), 256, 1, rng):
                fit(*minibatch)
