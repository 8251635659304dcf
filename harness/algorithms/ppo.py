"""Proximal Policy Optimization: Schulman, Wolski, Dhariwal, Radford and Klimov (2017), Algorithm 1."""

from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.buffers.batches import minibatches
from harness.envs.spaces import Spaces
from harness.losses.objectives import Clip, Objective, Step
from harness.losses.returns import GAE, Advantage, clipped, explained_variance, standardized
from harness.losses.reward_scaler import RewardScaler
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.distributions import Distribution, mapped
from harness.nn.networks import LSTM, MLP, Network
from harness.nn.optimizers import Adam
from harness.registry.config import Count, Positive, Weight
from harness.registry.search import Discount, LearningRate
from harness.rollout.policy import Bounds
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run


class Batch(NamedTuple):
    observation: Any
    action: Tensor
    advantage: Tensor
    value_target: Tensor
    old_policy: Distribution
    old_value: Tensor


class PPO(Algorithm):
    revision: ClassVar[int] = 1

    objective: Objective = Clip()
    advantage: Advantage = GAE()
    network: Network = MLP()
    shared_network: bool = False
    lstm: LSTM | None = None

    # The paper's Table 3.
    actors: Count = 1
    horizon: Count = 2048
    epochs: Count = 10
    minibatch: Count = 64
    gamma: Discount = 0.99
    learning_rate: LearningRate = 3e-4
    adam_epsilon: Positive = 1e-5

    # c1 and c2 of Eq. 9.
    value_weight: Weight = 0.5
    entropy_weight: Weight = None

    # Seven of the nine tricks of Engstrom et al. (2020). The others are `network.init` and `network.activation`.
    value_clip: Positive | None = None
    scale_rewards: bool = True
    reward_clip: Positive | None = 10.0
    anneal_learning_rate: bool = True
    normalize_observations: bool = True
    observation_clip: Positive | None = 10.0
    max_grad_norm: Positive | None = 0.5

    observation_variance_floor: Positive = 1e-8
    anneal_clip: bool = False
    normalize_advantages: bool = True
    scale_actions: bool = True
    clip_actions: bool = True
    bootstrap_time_limits: bool = True

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.lstm and self._rows % self.lstm.span:
            raise ValueError(f"lstm.span, {self.lstm.span}, must divide the minibatch, {self._rows}.")
        if self.anneal_clip and not isinstance(self.objective, Clip):
            raise ValueError("anneal_clip needs objective=Clip().")
        return self

    def agent(self, spaces: Spaces) -> ActorCritic:
        bounds = Bounds(scale=self.scale_actions, clip=self.clip_actions)
        layers: dict[str, Any] = {
            "shared": self.shared_network,
            "lstm": self.lstm,
            "observation_clip": self.observation_clip,
        }
        return ActorCritic(spaces, self.network, bounds=bounds, **layers)

    def train(self, agent: ActorCritic, run: Run) -> None:
        optimizer = Adam(agent.parameters(), self.learning_rate, epsilon=self.adam_epsilon, max_norm=self.max_grad_norm)
        scaler, shuffle = RewardScaler(self.gamma, self.actors), run.rng("minibatches")

        @run.compile
        def update(ppo: PPO, minibatch: Batch) -> Tensor:
            return optimizer.minimize(ppo.loss(agent, minibatch))

        now = run.keep(optimizer, scaler, shuffle, ppo=self)  # with the objective as it has adapted so far
        for rollout in run.rollouts(agent.sampling(), self.horizon, self.actors):
            batch = self.prepare(agent, rollout, scaler)
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            if self.anneal_clip and isinstance(self.objective, Clip):
                now.ppo = self.replace({"objective.epsilon": self.objective.epsilon * run.remaining})
            ppo, span = now.ppo, self.lstm.span if self.lstm else 1
            norms = [update(ppo, rows) for rows in minibatches(batch, self._rows, self.epochs, shuffle, span=span)]

            diagnostics = ppo.diagnostics(agent, batch)
            run.log(**diagnostics, gradient_norm=torch.stack(norms).mean())
            # A config holds finite numbers only, and a run that has diverged is to end as such, not as a crash.
            kl = torch.as_tensor(diagnostics["kl"]).nan_to_num(nan=1e30, posinf=1e30)
            now.ppo = ppo.replace(objective=ppo.objective.adapt(float(kl)))

    @torch.no_grad()
    def prepare(self, agent: ActorCritic, rollout: Rollout, scaler: RewardScaler) -> Batch:
        reward = clipped(scaler(rollout) if self.scale_rewards else rollout.reward, self.reward_clip)
        # Images are dear to look at, and have no normaliser to move.
        old_policy, old_value = agent(rollout.observation) if agent.sees_images else (None, None)
        value, next_value = agent.values(rollout, old_value, bootstrap_time_limits=self.bootstrap_time_limits)
        advantage = self.advantage(reward, value, next_value, rollout.cut, self.gamma)
        value_target = value + advantage
        if self.normalize_advantages:
            advantage = standardized(advantage)

        if self.normalize_observations:
            agent.observe(rollout.observation, self.observation_variance_floor)
        if old_policy is None or old_value is None:  # after the normaliser has moved, so that the ratio starts at 1
            old_policy, old_value = agent(rollout.observation)
        old_policy = mapped(torch.clone, old_policy)
        return Batch(rollout.observation, rollout.action, advantage, value_target, old_policy, old_value)

    def loss(self, agent: ActorCritic, batch: Batch) -> Tensor:
        """-(L - c1 (V - V_target)² + c2 entropy) (Eq. 9)."""
        policy, value = agent(batch.observation)
        objective = self.objective(Step(policy, batch.old_policy, batch.action, batch.advantage))
        if objective.shape not in (batch.advantage.shape, ()):
            raise ValueError(f"An objective returns one number a row, not a tensor of {tuple(objective.shape)}.")
        if self.value_weight is not None:
            objective = objective - self.value_weight * self.value_loss(value, batch)
        if self.entropy_weight is not None:
            objective = objective + self.entropy_weight * policy.entropy()
        return -objective.mean()

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        error = (value - batch.value_target) ** 2
        if self.value_clip is None:
            return error
        held = batch.old_value + clipped(value - batch.old_value, self.value_clip)
        return torch.maximum(error, (held - batch.value_target) ** 2)

    @torch.no_grad()
    def diagnostics(self, agent: ActorCritic, batch: Batch) -> dict[str, Tensor | float]:
        """On the whole batch, once its epochs are over."""
        policy, value = agent(batch.observation)
        step = Step(policy, batch.old_policy, batch.action, batch.advantage)
        return {
            **self.objective.diagnostics(step),
            "kl": step.kl.mean(),
            "entropy": policy.entropy().mean(),
            "value_loss": self.value_loss(value, batch).mean(),
            "explained_variance": explained_variance(batch.old_value, batch.value_target),
        }

    @property
    def _rows(self) -> int:
        return min(self.minibatch, self.horizon * self.actors)

    def footprint(self, steps: int) -> Footprint:
        return Footprint(self.actors, min(self.horizon * self.actors, steps))

    def workload(self) -> tuple[float, float]:
        return self.epochs / self._rows, self._rows
