"""Actor-critic with experience replay: Wang et al. (2017), Algorithms 2 (discrete actions) and 3 (continuous)."""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness import (
    AddedLater,
    Algorithm,
    Count,
    Discount,
    LearningRate,
    NonNegative,
    Positive,
    Range,
    Rollout,
    Run,
    Spaces,
    Weight,
    evaluation_mode,
)
from harness.buffers import SequenceBuffer
from harness.losses import RewardScaler, TrustRegion, clipped, discounted_sums, later
from harness.nn import (
    MLP,
    ActionVector,
    ActorCritic,
    Categorical,
    Distribution,
    GradientMethod,
    Network,
    TargetModel,
    mapped,
)


class Batch(NamedTuple):
    rollout: Rollout
    behaviour: Distribution
    """The whole policy that acted, μ."""


class Dueling(ActorCritic):
    """Q(s, a) = V(s) + A(s, a) - E A(s, ·), the expectation being under the policy (Eq. 13).

    On images, the policy, V and A share one trunk.
    """

    def __init__(self, spaces: Spaces, network: Network) -> None:
        super().__init__(spaces, network, shared=bool(spaces.image), observation_clip=10)
        size, features = spaces.action_size, self.width if spaces.image else None
        if not spaces.discrete:
            self.advantage = network.with_action(spaces, size, features=features)
        else:
            self.advantage = (
                network.mlp_head(features, size, hidden=()) if features else network.with_head(spaces, size)
            )
        self.action_vector, self._is_discrete = ActionVector(spaces), spaces.discrete

    def advantages(self, observation: Tensor, actions: Tensor) -> Tensor:
        """Returns A(s, a) for a stack of actions in each state."""
        inputs = self.features(observation) if self.value_body is None else self.normalizer(observation)
        if self._is_discrete:
            values: Tensor = self.advantage(inputs).expand(len(actions), -1, -1).gather(-1, actions.long())
        else:
            states, vectors = inputs.repeat(len(actions), 1), self.action_vector(actions).flatten(0, 1)
            values = self.advantage(states, vectors).unflatten(0, (len(actions), -1))
        return values.squeeze(-1)


class ACER(Algorithm, GradientMethod):
    """Actor-critic with experience replay has Retrace, truncated importance weights and a trust region."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    truncation: Positive = 10.0
    """The most that an importance weight may be, which is the paper's c."""
    trust_region: TrustRegion | None = TrustRegion()
    """A trust region about a running average of past policies."""
    replay_ratio: NonNegative = 4.0
    """The mean number of updates from the replay buffer after each one on a fresh rollout."""
    memory: Count = 50_000
    """The most transitions that the replay buffer holds."""
    warm_up: Count = 1000
    """The environment steps before the first replay."""
    action_samples: Count = 5
    """The actions that are drawn for an expectation, unless the space is a `Discrete`."""

    actors: Count = 4
    """The number of environments that are played for each update."""
    horizon: Count = 20
    """The steps of each actor in a rollout, and in a replayed sequence."""
    network: Network = MLP()
    """The network of the policy and of the value function."""
    gamma: Discount = 0.99
    """The discount factor."""
    learning_rate: LearningRate = 7e-4
    """The optimiser's learning rate."""
    adam_epsilon: Annotated[Positive, AddedLater(1e-5)] = 1e-5
    """The epsilon of Adam and its relatives."""
    anneal_learning_rate: bool = True
    """Whether the learning rate falls linearly to 0 over the run."""
    value_weight: Positive = 0.5
    """The weight of the value loss."""
    entropy_weight: Annotated[Weight, Range(1e-4, 0.05, log=True)] = 0.001
    """The weight of the entropy bonus."""
    max_grad_norm: Positive | None = 10.0
    """The norm to which the gradient is clipped."""
    scale_rewards: bool = True
    """Whether rewards are divided by the standard deviation of their running discounted sum."""
    reward_clip: Positive | None = None
    """The size to which rewards are clipped, after any scaling."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

    def agent(self, spaces: Spaces) -> Dueling:
        return Dueling(spaces, self.network)

    def train(self, agent: Dueling, run: Run) -> None:
        optimizer = self.make_optimizer(agent.parameters(), self.learning_rate, self.max_grad_norm)
        average, scaler, rng = TargetModel(agent), RewardScaler(self.gamma, self.actors), run.rng("replay")
        buffer: SequenceBuffer[Batch] = SequenceBuffer(min(self.memory, run.budget), self.actors, self.horizon)
        run.keep(optimizer, average, scaler, rng, buffer)

        @run.compile
        def update(batch: Batch, reward_scale: Tensor) -> Tensor:
            rollout = batch.rollout._replace(reward=clipped(batch.rollout.reward * reward_scale, self.reward_clip))
            norm = optimizer.minimize(self.loss(agent, average.network, Batch(rollout, batch.behaviour)))
            if self.trust_region:
                average.polyak_update(1 - self.trust_region.decay)
            return norm

        for rollout in run.rollouts(agent.sampling(), self.horizon, self.actors):
            if len(rollout.reward) < self.actors * self.horizon:
                continue  # the budget's last few steps make no whole sequence
            with torch.no_grad(), evaluation_mode(agent):
                buffer.add(Batch(rollout, agent.policy(rollout.observation)))
            if self.scale_rewards:
                scaler.update(rollout)
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            replays = rng.poisson(self.replay_ratio) if run.steps >= self.warm_up else 0
            norms = [update(buffer.latest(), scaler.scale)]
            norms += [update(buffer.sample(rng), scaler.scale) for _ in range(replays)]
            run.log(gradient_norm=np.mean([float(norm) for norm in norms]))
            if self.normalize_observations:
                agent.observe(rollout.observation)

    def loss(self, agent: Dueling, average: Dueling, batch: Batch) -> Tensor:
        """Returns the critic's loss against Retrace, minus the policy's objective with its bias correction."""
        (observation, action, reward, *_), cut = batch.rollout, batch.rollout.cut
        policy, value = agent(observation)
        with torch.no_grad():
            others, shares = alternatives(policy, self.action_samples)
            actions = torch.cat([action[None], others])
            ratios = (log_probs(policy, actions) - log_probs(batch.behaviour, actions)).exp()
        advantages = agent.advantages(observation, actions)
        advantages = advantages - (shares * advantages[1:]).sum(0)
        q = value + advantages[0]

        with torch.no_grad():
            errors = reward + self.gamma * agent.values(batch.rollout)[1] - q
            traces = ratios[0].pow(1 / action.shape[-1]).clamp(max=1)
            retrace = q + discounted_sums(errors, cut, self.gamma * later(traces))  # Eq. 5
            is_sampled = not isinstance(policy, Categorical)
            returns = q + discounted_sums(errors, cut, self.gamma) if is_sampled else retrace  # Q^opc, appendix B
            # Eq. 9: the action taken with its weight truncated, and the others to make up for that.
            taken = ratios[0].clamp(max=self.truncation) * (returns - value)
            correction = shares * (1 - self.truncation / ratios[1:]).clamp(min=0) * advantages[1:]
            weights = torch.cat([taken[None], correction])

        def objective(policy: Distribution) -> Tensor:
            gain = (weights * log_probs(policy, actions)).sum(0)
            return gain if self.entropy_weight is None else gain + self.entropy_weight * policy.entropy()

        region = self.trust_region
        gain = region(objective, policy, average.policy(observation)) if region else objective(policy)
        critic_loss = (retrace - q) ** 2
        if is_sampled:
            value_target = value + ratios[0].clamp(max=1) * (retrace - q)  # Eq. 14
            critic_loss = critic_loss + (value_target.detach() - value) ** 2
        loss: Tensor = (self.value_weight * critic_loss - gain).mean()
        return loss


def alternatives(policy: Distribution, samples: int) -> tuple[Tensor, Tensor]:
    """Returns a stack of actions and their shares in an expectation: every action of a `Discrete`, or else samples."""
    if isinstance(policy, Categorical):
        states, size = policy.log_probs.shape
        return torch.arange(float(size))[:, None, None].expand(size, states, 1), policy.log_probs.exp().T
    actions = repeated(policy, samples).sample()
    return actions, torch.full(actions.shape[:2], 1 / samples)


def log_probs(policy: Distribution, actions: Tensor) -> Tensor:
    return repeated(policy, len(actions)).log_prob(actions)


def repeated(policy: Distribution, times: int) -> Distribution:
    return mapped(lambda parameter: parameter.expand(times, *parameter.shape), policy)
