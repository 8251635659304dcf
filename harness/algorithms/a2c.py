"""On-policy actor-critics, with one gradient step a batch: from Sutton and Barto's (2018, section 13.5) to A2C, which
is A3C (Mnih et al., 2016) with its workers in step."""

import functools
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.envs.spaces import Spaces
from harness.losses.returns import clipped, n_step_returns
from harness.losses.reward_scaler import RewardScaler
from harness.losses.trust_region import TrustRegion
from harness.nn.accumulation import RaggedUpdate
from harness.nn.action_value import ActionValue
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.distributions import Distribution, Noise
from harness.nn.networks import LSTM, MLP, Network
from harness.nn.optimizers import Adam, RMSProp
from harness.nn.targets import TargetModel
from harness.registry.config import AddedLater, Count, Decay, Positive, Weight
from harness.registry.search import Discount, LearningRate, Range
from harness.rollout.sums import next_values
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run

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
        return self.action_value.forward(inputs, action)


class A2C(Algorithm):
    revision: ClassVar[int] = 1
    speed_settings: ClassVar[tuple[str, ...]] = ("processes",)

    signal: Signal = "return-minus-v"
    """What weights ∇ log π(a|s)."""
    actors: Count = 8
    horizon: Count | None = 5
    """Steps of each actor in a batch. With None a batch is `actors` whole episodes, and the critic Monte Carlo."""
    lookahead: Count | None = None
    """The most rewards in a critic's target: 1 is TD, and None goes as far as the batch does."""
    trust_region: TrustRegion | None = None
    processes: bool = False
    """Whether each actor plays in a process of its own."""

    network: Network = MLP()
    shared_network: bool = False
    lstm: LSTM | None = None
    gamma: Discount = 0.99
    optimizer: Literal["rmsprop", "adam"] = "rmsprop"
    optimizer_epsilon: Positive = 1e-5
    rmsprop_decay: Annotated[Decay, AddedLater(0.99)] = 0.99
    """The share of RMSProp's average of squared gradients that is kept at each update."""
    sum_over_steps: bool = False
    """Whether an actor's loss is the sum over its steps, as in A3C, or their mean."""
    learning_rate: LearningRate = 7e-4
    anneal_learning_rate: bool = True
    value_weight: Annotated[Positive, Range(0.1, 2, log=True)] = 0.5
    entropy_weight: Weight = None
    max_grad_norm: Positive | None = 0.5
    scale_rewards: bool = True
    reward_clip: Positive | None = None
    normalize_observations: bool = True

    @model_validator(mode="after")
    def _fits_the_horizon(self) -> Self:
        if self.horizon and self.lookahead and self.lookahead >= self.horizon:
            raise ValueError(f"lookahead must be below the horizon, {self.horizon}; None looks as far as that.")
        if self.sum_over_steps and self.horizon == 1:
            raise ValueError("sum_over_steps needs a horizon of more than one step.")
        if self.processes and not (self.horizon and self.actors <= 256):
            raise ValueError("processes=True needs a horizon, and at most 256 actors.")
        return self

    @model_validator(mode="after")
    def _fits_the_optimizer(self) -> Self:
        if self.optimizer != "rmsprop" and self.rmsprop_decay != 0.99:
            raise ValueError(f"rmsprop_decay means nothing to the optimizer {self.optimizer!r}.")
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
        kind = Adam if self.optimizer == "adam" else functools.partial(RMSProp, decay=self.rmsprop_decay)
        optimizer = kind(
            agent.parameters(), self.learning_rate, epsilon=self.optimizer_epsilon, max_norm=self.max_grad_norm
        )
        average, rng = TargetModel(agent), run.rng("next actions")
        scaler = RewardScaler(self.gamma, self.actors if self.horizon else 1)
        run.keep(optimizer, average, rng, scaler)
        step_on_episodes = RaggedUpdate(run, optimizer, lambda a2c, rows: a2c.losses(agent, average.network, rows))

        def update(a2c: A2C, rollout: Rollout, noise: Tensor) -> Tensor:
            batch = a2c.prepare(agent, rollout, noise)
            terms = a2c.actors if a2c.sum_over_steps else len(batch.weight)
            if a2c.horizon:
                norm = optimizer.minimize(a2c.losses(agent, average.network, batch).sum() / terms)
            else:
                norm = step_on_episodes(a2c, batch, 1 / terms)
            if a2c.trust_region:
                average.polyak_update(1 - a2c.trust_region.decay)
            if a2c.normalize_observations:
                agent.observe(rollout.observation)
            return norm

        if self.horizon:
            rollouts = run.rollouts(agent.sampling(), self.horizon, self.actors, processes=self.processes)
            update = run.compile(update)
        else:
            rollouts = run.episodes(agent.sampling(), self.actors)
        noise = Noise(run.spaces, rng, 1)
        for rollout in rollouts:
            if self._has_q and len(noise.values) != len(rollout.reward):
                noise = Noise(run.spaces, rng, len(rollout.reward))
            if self.scale_rewards:
                rollout.reward.copy_(scaler(rollout))
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            run.log(gradient_norm=update(self, rollout, noise.draw() if self._has_q else noise.values))

    @torch.no_grad()
    def prepare(self, agent: Critics, rollout: Rollout, noise: Tensor) -> Batch:
        observation, action, _, next_observation = rollout[:4]
        reward = clipped(rollout.reward, self.reward_clip)
        v = next_v = q = next_q = v_target = q_target = torch.zeros_like(reward)
        if self._has_v:
            v, next_v = agent.values(rollout)
            v_target = n_step_returns(reward, next_v, rollout.cut, self.gamma, self.lookahead)
        if self._has_q:
            next_action = agent.policy(next_observation).sample(noise)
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
        """-(weight log π(a|s) + c2 entropy) + c1 (the critics' errors)², for each row."""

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

    def footprint(self, steps: int) -> Footprint:
        return Footprint(self.actors if self.horizon else 1, min((self.horizon or 1000) * self.actors, steps))

    def workload(self) -> tuple[float, float]:
        rows = self.actors * (self.horizon or 100)
        return 3 / rows, rows / 2
