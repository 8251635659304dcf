"""Actor-critic with experience replay: Wang et al. (2017), Algorithms 2 (discrete actions) and 3 (continuous)."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.buffers.sequences import SequenceBuffer
from harness.envs.spaces import Spaces
from harness.losses.returns import clipped
from harness.losses.reward_scaler import RewardScaler
from harness.losses.trust_region import TrustRegion
from harness.nn.action_value import AsPlayed
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.distributions import Categorical, Distribution, Noise, mapped
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import Adam
from harness.nn.targets import TargetModel
from harness.registry.config import Count, NonNegative, Positive, Weight
from harness.registry.search import Discount, LearningRate, Range
from harness.rollout.sums import discounted_sums, later
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run


class Batch(NamedTuple):
    rollout: Rollout
    behaviour: Distribution
    """μ, the whole policy that acted."""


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
        self.as_played = AsPlayed(spaces)

    def advantages(self, observation: Tensor, actions: Tensor) -> Tensor:
        """A(s, a) for a stack of actions in each state."""
        inputs = self.features(observation) if self.value_body is None else self.normalizer(observation)
        if self.log_std is None:
            values: Tensor = self.advantage(inputs).expand(len(actions), -1, -1).gather(-1, actions.long())
        else:
            states, played = inputs.repeat(len(actions), 1), self.as_played(actions).flatten(0, 1)
            values = self.advantage(states, played).unflatten(0, (len(actions), -1))
        return values.squeeze(-1)


class ACER(Algorithm):
    revision: ClassVar[int] = 1

    truncation: Positive = 10.0
    """c, the most that an importance weight may be."""
    trust_region: TrustRegion | None = TrustRegion()
    replay_ratio: NonNegative = 4.0
    """The mean number of updates from memory after each on fresh rows."""
    memory: Count = 50_000
    warm_up: Count = 1000
    action_samples: Count = 5
    """For expectations over continuous actions."""

    actors: Count = 4
    horizon: Count = 20
    network: Network = MLP()
    gamma: Discount = 0.99
    learning_rate: LearningRate = 7e-4
    anneal_learning_rate: bool = True
    value_weight: Positive = 0.5
    entropy_weight: Annotated[Weight, Range(1e-4, 0.05, log=True)] = 0.001
    max_grad_norm: Positive | None = 10.0
    scale_rewards: bool = True
    reward_clip: Positive | None = None
    normalize_observations: bool = True

    def agent(self, spaces: Spaces) -> Dueling:
        return Dueling(spaces, self.network)

    def train(self, agent: Dueling, run: Run) -> None:
        optimizer = Adam(agent.parameters(), self.learning_rate, epsilon=1e-5, max_norm=self.max_grad_norm)
        average, scaler, rng = TargetModel(agent), RewardScaler(self.gamma, self.actors), run.rng("replay")
        noise = Noise(run.spaces, run.rng("actions"), self.action_samples, self.actors * self.horizon)
        memory: SequenceBuffer[Batch] = SequenceBuffer(min(self.memory, run.budget), self.actors, self.horizon)
        run.keep(optimizer, average, scaler, rng, noise, memory)

        @run.compile
        def update(acer: ACER, batch: Batch, noise: Tensor, reward_scale: Tensor) -> Tensor:
            rollout = batch.rollout._replace(reward=clipped(batch.rollout.reward * reward_scale, acer.reward_clip))
            norm = optimizer.minimize(acer.loss(agent, average.network, Batch(rollout, batch.behaviour), noise))
            if acer.trust_region:
                average.polyak_update(1 - acer.trust_region.decay)
            return norm

        for rollout in run.rollouts(agent.sampling(), self.horizon, self.actors):
            if len(rollout.reward) < self.actors * self.horizon:
                continue  # the budget's last few steps make no whole segment
            with torch.no_grad():
                memory.add(Batch(rollout, agent.policy(rollout.observation)))
            if self.scale_rewards:
                scaler.update(rollout)
            if self.anneal_learning_rate:
                optimizer.set_rate(self.learning_rate * run.remaining)
            replays = rng.poisson(self.replay_ratio) if run.steps >= self.warm_up else 0
            norms = [update(self, memory.latest(), noise.draw(), scaler.scale)]
            norms += [update(self, memory.sample(rng), noise.draw(), scaler.scale) for _ in range(replays)]
            run.log(gradient_norm=np.mean([float(norm) for norm in norms]))
            if self.normalize_observations:
                agent.observe(rollout.observation)

    def loss(self, agent: Dueling, average: Dueling, batch: Batch, noise: Tensor) -> Tensor:
        (observation, action, reward, *_), cut = batch.rollout, batch.rollout.cut
        policy, value = agent(observation)
        with torch.no_grad():
            others, shares = alternatives(policy, noise)
            actions = torch.cat([action[None], others])
            ratios = (log_probs(policy, actions) - log_probs(batch.behaviour, actions)).exp()
        advantages = agent.advantages(observation, actions)
        advantages = advantages - (shares * advantages[1:]).sum(0)
        q = value + advantages[0]

        with torch.no_grad():
            errors = reward + self.gamma * agent.values(batch.rollout)[1] - q
            traces = ratios[0].pow(1 / action.shape[-1]).clamp(max=1)
            retrace = q + discounted_sums(errors, cut, self.gamma * later(traces))  # Eq. 5
            continuous = not isinstance(policy, Categorical)
            returns = q + discounted_sums(errors, cut, self.gamma) if continuous else retrace  # Q^opc, appendix B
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
        if continuous:
            value_target = value + ratios[0].clamp(max=1) * (retrace - q)  # Eq. 14
            critic_loss = critic_loss + (value_target.detach() - value) ** 2
        loss: Tensor = (self.value_weight * critic_loss - gain).mean()
        return loss

    def footprint(self, steps: int) -> Footprint:
        return Footprint(self.actors, self.actors * self.horizon * self.action_samples, min(self.memory, steps))

    def workload(self) -> tuple[float, float]:
        rows = self.actors * self.horizon
        return (1 + self.replay_ratio) / rows, 2 * rows


def alternatives(policy: Distribution, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A stack of actions and their shares in an expectation: every discrete action, or samples of continuous ones."""
    if isinstance(policy, Categorical):
        rows, size = policy.log_probs.shape
        return torch.arange(float(size))[:, None, None].expand(size, rows, 1), policy.log_probs.exp().T
    return policy.sample(noise), torch.full(noise.shape[:2], 1 / len(noise))


def log_probs(policy: Distribution, actions: Tensor) -> Tensor:
    return mapped(lambda part: part.expand(len(actions), -1, -1), policy).log_prob(actions)
