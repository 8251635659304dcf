"""On-policy actor-critics, with one gradient step a batch: from Sutton and Barto's (2018, section 13.5) to A2C, which
is A3C (Mnih et al., 2016) with its workers in step."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness import (
    AddedLater,
    Algorithm,
    Count,
    Decay,
    Discount,
    LearningRate,
    Positive,
    Range,
    Rollout,
    Run,
    Spaces,
    Weight,
    evaluation_mode,
)
from harness.losses import RewardScaler, TrustRegion, clipped, n_step_returns, next_values
from harness.nn import (
    LSTM,
    MLP,
    ActionValue,
    ActorCritic,
    Distribution,
    GradientAccumulator,
    GradientMethod,
    Network,
    OptimizerOrName,
    TargetModel,
)

Signal = Literal["return-minus-v", "td-v", "q-minus-v", "q", "td-q", "v"]


class Batch(NamedTuple):
    observation: Any
    action: Tensor
    weight: Tensor
    v_target: Tensor
    q_target: Tensor


class Critics(ActorCritic):
    """An actor-critic that can have Q(s, a) as well as V(s)."""

    def __init__(self, spaces: Spaces, network: Network, *, shared: bool, lstm: LSTM | None, with_q: bool) -> None:
        super().__init__(spaces, network, shared=shared, observation_clip=10, lstm=lstm)
        features = self.width if shared else None
        self.action_value = ActionValue(spaces, network, features=features) if with_q else None

    def q(self, observation: Any, action: Tensor) -> Tensor:
        assert self.action_value is not None
        inputs = self.features(observation, unroll=True) if self.value_body is None else self.normalizer(observation)
        value: Tensor = self.action_value(inputs, action)
        return value


class A2C(Algorithm, GradientMethod):
    """Advantage actor-critic takes one gradient step on each rollout. Its `signal` gives the other actor-critics."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")
    speed_settings = ("processes",)
    tensorflow_rmsprop = True

    signal: Signal = "return-minus-v"
    """What weights ∇ log π(a|s)."""
    actors: Count = 8
    """The number of environments that are played for each update."""
    horizon: Count | None = 5
    """The steps of each actor in a batch. With None a batch is `actors` whole episodes, and the critic Monte Carlo."""
    lookahead: Count | None = None
    """The most rewards in a critic's target: 1 is TD, and None goes as far as the batch does."""
    trust_region: TrustRegion | None = None
    """A trust region about a running average of past policies."""
    processes: bool = False
    """Whether each actor plays in a process of its own."""

    network: Network = MLP()
    """The network of the policy and of the value function."""
    shared_network: bool = False
    """Whether the policy and the value function share one trunk."""
    lstm: LSTM | None = None
    """A recurrent layer after the shared trunk."""
    gamma: Discount = 0.99
    """The discount factor."""
    optimizer: OptimizerOrName = "rmsprop"
    """Any optimiser. "rmsprop" is TensorFlow's form, as in the A3C paper, and "RMSprop" is torch's."""
    optimizer_epsilon: Positive = 1e-5
    """The epsilon of RMSProp and Adam."""
    rmsprop_decay: Annotated[Decay, AddedLater(0.99)] = 0.99
    """The share of RMSProp's average of squared gradients that is kept at each update."""
    sum_over_steps: bool = False
    """Whether an actor's loss is the sum over its steps, as in A3C, or their mean."""
    learning_rate: LearningRate = 7e-4
    """The optimiser's learning rate."""
    anneal_learning_rate: bool = True
    """Whether the learning rate falls linearly to 0 over the run."""
    value_weight: Annotated[Positive, Range(0.1, 2, log=True)] = 0.5
    """The weight of the value loss."""
    entropy_weight: Weight = None
    """The weight of the entropy bonus."""
    max_grad_norm: Positive | None = 0.5
    """The norm to which the gradient is clipped."""
    scale_rewards: bool = True
    """Whether rewards are divided by the standard deviation of their running discounted sum."""
    reward_clip: Positive | None = None
    """The size to which rewards are clipped, after any scaling."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

    @model_validator(mode="after")
    def _fits_the_horizon(self) -> Self:
        if self.horizon and self.lookahead and self.lookahead >= self.horizon:
            raise ValueError(f"lookahead must be below the horizon, {self.horizon}; None looks as far as that.")
        if self.sum_over_steps and self.horizon == 1:
            raise ValueError("sum_over_steps needs a horizon of more than one step.")
        if self.processes and not (self.horizon and self.actors <= 256):
            raise ValueError("processes=True needs a horizon, and at most 256 actors.")
        return self

    @property
    def cores(self) -> int:
        return self.actors if self.processes else 1

    @property
    def _has_q(self) -> bool:
        return self.signal in ("q-minus-v", "q", "td-q")

    @property
    def _has_v(self) -> bool:
        return self.signal not in ("q", "td-q")

    def agent(self, spaces: Spaces) -> Critics:
        return Critics(spaces, self.network, shared=self.shared_network, lstm=self.lstm, with_q=self._has_q)

    def train(self, agent: Critics, run: Run) -> None:
        optimizer = self.make_optimizer(agent.parameters(), self.learning_rate, self.max_grad_norm)
        average, scaler = TargetModel(agent), RewardScaler(self.gamma, self.actors if self.horizon else 1)
        run.keep(optimizer, average, scaler, gradient_norm := torch.zeros(()))
        step_on_episodes = GradientAccumulator(run, optimizer, lambda batch: self.losses(agent, average.network, batch))

        def update(rollout: Rollout) -> Tensor:
            if self.scale_rewards:
                rollout = rollout._replace(reward=scaler.scale * rollout.reward)
            with evaluation_mode(agent):
                batch = self.prepare(agent, rollout)
            terms = self.actors if self.sum_over_steps else len(batch.weight)
            if self.horizon:
                norm = optimizer.minimize(self.losses(agent, average.network, batch).sum() / terms)
            else:
                norm = step_on_episodes(batch, 1 / terms)
            if self.trust_region:
                average.polyak_update(1 - self.trust_region.decay)
            if self.normalize_observations:
                agent.observe(rollout.observation)
            return gradient_norm.copy_(norm)

        if self.horizon:
            rollouts = run.rollouts(agent.sampling(), self.horizon, self.actors, processes=self.processes)
            update = run.compile(update)
        else:
            rollouts = run.episodes(agent.sampling(), self.actors)
        for rollout in rollouts:
            if self.scale_rewards:
                scaler.update(rollout)
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            run.log(gradient_norm=update(rollout))

    @torch.no_grad()
    def prepare(self, agent: Critics, rollout: Rollout) -> Batch:
        """Returns the rollout with the weight of each ∇ log π(a|s), and the critics' targets."""
        observation, action, _, next_observation = rollout[:4]
        reward = clipped(rollout.reward, self.reward_clip)
        v = next_v = q = next_q = v_target = q_target = torch.zeros_like(reward)
        if self._has_v:
            v, next_v = agent.values(rollout)
            v_target = n_step_returns(reward, next_v, rollout.cut, self.gamma, self.lookahead)
        if self._has_q:
            next_action = agent.policy(next_observation).sample()
            q, next_q = agent.q(observation, action), next_values(rollout, agent.q(next_observation, next_action))
            q_target = n_step_returns(reward, next_q, rollout.cut, self.gamma, self.lookahead)
        weights = {
            "return-minus-v": v_target - v,
            "td-v": reward + self.gamma * next_v - v,
            "q-minus-v": q - v,
            "q": q,
            "td-q": reward + self.gamma * next_q - q,
            "v": v,
        }
        return Batch(observation, action, weights[self.signal], v_target, q_target)

    def losses(self, agent: Critics, average: Critics, batch: Batch) -> Tensor:
        """Returns -(weight log π(a|s) + c2 entropy) + c1 (the critics' errors)², for each transition."""

        def objective(policy: Distribution) -> Tensor:
            gain = batch.weight * policy.log_prob(batch.action)
            return gain if self.entropy_weight is None else gain + self.entropy_weight * policy.entropy()

        policy, value = agent(batch.observation)
        if self.trust_region:
            loss = -self.trust_region(objective, policy, average.policy(batch.observation))
        else:
            loss = -objective(policy)
        if self._has_v:
            loss = loss + self.value_weight * (value - batch.v_target) ** 2
        if self._has_q:
            loss = loss + self.value_weight * (agent.q(batch.observation, batch.action) - batch.q_target) ** 2
        return loss
