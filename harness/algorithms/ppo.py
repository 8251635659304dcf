"""Proximal Policy Optimization: Schulman, Wolski, Dhariwal, Radford and Klimov (2017), Algorithm 1."""

import math
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness import (
    AddedLater,
    Algorithm,
    Bounds,
    Count,
    Discount,
    InputError,
    LearningRate,
    Positive,
    Rollout,
    Run,
    Spaces,
    Weight,
)
from harness.algorithms.adaptive_rate import AdaptiveRate
from harness.buffers import minibatches
from harness.losses import (
    GAE,
    Advantage,
    Clip,
    Objective,
    RewardScaler,
    Step,
    clipped,
    explained_variance,
    standardized,
)
from harness.nn import LSTM, MLP, ActorCritic, Distribution, GradientMethod, Network, mapped

_IMAGES_FOR_DIAGNOSTICS = 64


class Batch(NamedTuple):
    observation: Any
    action: Tensor
    advantage: Tensor
    value_target: Tensor
    old_policy: Distribution
    old_value: Tensor


class PPO(Algorithm, GradientMethod):
    """Proximal Policy Optimization makes epochs of minibatch updates on each rollout (Schulman et al., 2017)."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    objective: Objective = Clip()
    """The surrogate objective that the policy maximises."""
    advantage: Advantage = GAE()
    """The estimator of the advantage."""
    network: Network = MLP()
    """The network of the policy and of the value function."""
    shared_network: bool = False
    """Whether the policy and the value function share one trunk."""
    lstm: LSTM | None = None
    """A recurrent layer after the shared trunk."""

    # The paper's Table 3.
    actors: Count = 1
    """The number of environments that are played for each update."""
    horizon: Count = 2048
    """The steps of each actor in a rollout."""
    epochs: Count = 10
    """The passes over each rollout."""
    minibatch: Count = 64
    """The transitions in each gradient step."""
    gamma: Discount = 0.99
    """The discount factor."""
    learning_rate: LearningRate = 3e-4
    """The optimiser's learning rate."""
    adam_epsilon: Positive = 1e-5
    """The epsilon of Adam and its relatives."""

    value_weight: Weight = 0.5
    """The weight of the value loss, c1 of Eq. 9."""
    entropy_weight: Weight = None
    """The weight of the entropy bonus, c2 of Eq. 9."""

    # Seven of the nine tricks of Engstrom et al. (2020). The others are `network.init` and `network.activation`.
    value_clip: Positive | None = None
    """The value loss is the larger of that of V and that of V held this near its old value."""
    scale_rewards: bool = True
    """Whether rewards are divided by the standard deviation of their running discounted sum."""
    reward_clip: Positive | None = 10.0
    """The size to which rewards are clipped, after any scaling."""
    anneal_learning_rate: bool = True
    """Whether the learning rate falls linearly to 0 over the run."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""
    observation_clip: Positive | None = 10.0
    """The size to which observations are clipped, after any normalisation."""
    max_grad_norm: Positive | None = 0.5
    """The norm to which the gradient of the policy and the value function together is clipped."""

    observation_variance_floor: Positive = 1e-8
    """The least variance by which observations are normalised."""
    anneal_clip: bool = False
    """Whether the clipped objective's ε falls linearly to 0 over the run."""
    normalize_advantages: bool = True
    """Whether advantages are standardised over the whole rollout."""
    scale_actions: bool = True
    """Whether [-1, 1] is stretched over the bounds of a continuous action."""
    clip_actions: bool = True
    """Whether a continuous action is clipped to its bounds, on its way to the environment only."""
    bootstrap_time_limits: bool = True
    """Whether a return goes on past a time limit, by the value of the state there."""

    # The paper's Table 4.
    adaptive_rate: Annotated[AdaptiveRate | None, AddedLater(None)] = None
    """A rule that moves the learning rate after each rollout, to hold the KL divergence near a target."""
    log_std_schedule: Annotated[tuple[float, float] | None, AddedLater(None)] = None
    """The first and last log-std of a Gaussian policy, between which it moves linearly. With None it is learned."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.lstm and self._batch_size % self.lstm.span:
            raise ValueError(f"lstm.span, {self.lstm.span}, must divide the minibatch, {self._batch_size}.")
        if self.anneal_clip and not isinstance(self.objective, Clip):
            raise ValueError("anneal_clip needs objective=Clip().")
        if self.adaptive_rate and self.anneal_learning_rate:
            raise ValueError("adaptive_rate needs anneal_learning_rate=False.")
        if self.log_std_schedule and self.entropy_weight:
            raise ValueError("log_std_schedule fixes the entropy, so it needs entropy_weight=None.")
        return self

    def agent(self, spaces: Spaces) -> ActorCritic:
        agent = ActorCritic(
            spaces,
            self.network,
            shared=self.shared_network,
            observation_clip=self.observation_clip,
            bounds=Bounds(scale=self.scale_actions, clip=self.clip_actions),
            lstm=self.lstm,
        )
        if self.log_std_schedule:
            if agent.log_std is None:
                raise InputError(f"log_std_schedule is for continuous actions, not {spaces.action_space}.")
            agent.log_std.requires_grad_(False).fill_(self.log_std_schedule[0])
        return agent

    def train(self, agent: ActorCritic, run: Run) -> None:
        optimizer = self.make_optimizer(agent.parameters(), self.learning_rate, self.max_grad_norm)
        scaler, rng = RewardScaler(self.gamma, self.actors), run.rng("minibatches")
        norm = torch.zeros(())  # a compiled function fills a tensor sooner than it makes one
        now = run.keep(optimizer, scaler, rng, norm, objective=self.objective, rate=self.learning_rate)

        @run.compile
        def update(ppo: PPO, minibatch: Batch) -> Tensor:
            return norm.copy_(optimizer.minimize(ppo.loss(agent, minibatch)))

        evaluation_mode = agent.compiled_evaluation(run, self.horizon * self.actors)
        for rollout in run.rollouts(agent.sampling(), self.horizon, self.actors):
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            if self.anneal_clip and isinstance(self.objective, Clip):
                now.objective = self.objective.replace(epsilon=self.objective.epsilon * run.remaining)
            ppo = self.replace(objective=now.objective)  # as it has adapted so far

            with evaluation_mode():  # in which the old policy acted
                batch = self.prepare(agent, rollout, scaler)
            shuffled = minibatches(batch, self._batch_size, self.epochs, rng, span=self.lstm.span if self.lstm else 1)
            norms = [update(ppo, minibatch).item() for minibatch in shuffled]

            with evaluation_mode():
                diagnostics = ppo.diagnostics(agent, self._sample(batch, run) if agent.sees_images else batch)
            diagnostics["explained_variance"] = explained_variance(batch.old_value, batch.value_target)
            run.log(**diagnostics, gradient_norm=sum(norms) / len(norms))
            # A config holds finite numbers only, and a run that has diverged is to end as such, not as a crash.
            kl = torch.as_tensor(diagnostics["kl"]).nan_to_num(nan=1e30, posinf=1e30)
            now.objective = now.objective.adapt(float(kl))
            if self.adaptive_rate:
                run.log(learning_rate=now.rate)
                now.rate = self.adaptive_rate(now.rate, float(kl))
                optimizer.set_rate(now.rate)
            if self.log_std_schedule and agent.log_std is not None:
                first, last = self.log_std_schedule
                agent.log_std.fill_(first + (last - first) * run.steps / run.budget)

    @torch.no_grad()
    def prepare(self, agent: ActorCritic, rollout: Rollout, scaler: RewardScaler) -> Batch:
        """Returns the rollout with its advantages, value targets and old policy, and updates the running statistics."""
        reward = clipped(scaler(rollout) if self.scale_rewards else rollout.reward, self.reward_clip)
        # Images are not normalised, so one pass over them gives both the values and the old policy.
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
        """Returns -(L - c1 (V - V_target)² + c2 entropy), averaged over the batch (Eq. 9)."""
        policy, value = agent(batch.observation)
        objective = self.objective(Step(policy, batch.old_policy, batch.action, batch.advantage))
        if objective.shape not in (batch.advantage.shape, ()):
            raise ValueError(f"An objective returns one number a transition, not a tensor of {tuple(objective.shape)}.")
        if self.value_weight is not None:
            objective = objective - self.value_weight * self.value_loss(value, batch)
        if self.entropy_weight is not None:
            objective = objective + self.entropy_weight * policy.entropy()
        return -objective.mean()

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        """Returns (V - V_target)² for each transition, or with `value_clip`, the clipped form of that."""
        error = (value - batch.value_target) ** 2
        if self.value_clip is None:
            return error
        held = batch.old_value + clipped(value - batch.old_value, self.value_clip)
        return torch.maximum(error, (held - batch.value_target) ** 2)

    @torch.no_grad()
    def diagnostics(self, agent: ActorCritic, batch: Batch) -> dict[str, Tensor | float]:
        """Returns the numbers to log about the batch, once its epochs are over."""
        policy, value = agent(batch.observation)
        step = Step(policy, batch.old_policy, batch.action, batch.advantage)
        return {
            **self.objective.diagnostics(step),
            "kl": step.kl.mean(),
            "entropy": policy.entropy().mean(),
            "value_loss": self.value_loss(value, batch).mean(),
        }

    def _sample(self, batch: Batch, run: Run) -> Batch:
        """A pass over all the images would add a tenth to the update, which is worth it only if the KL steers it."""
        if self.adaptive_rate or type(self.objective).adapt is not Objective.adapt:
            return batch
        span = self.lstm.span if self.lstm else 1
        size, rng = span * math.ceil(_IMAGES_FOR_DIAGNOSTICS / span), run.rng("diagnostics", run.steps)
        return next(minibatches(batch, size, 1, rng, span=span)) if size < len(batch.action) else batch

    @property
    def _batch_size(self) -> int:
        return min(self.minibatch, self.horizon * self.actors)
