"""Off-policy actor-critics that climb a learned Q, as one set of switches: SAC (Haarnoja et al., 2018), TD3 (Fujimoto
et al., 2018), DDPG (Lillicrap et al., 2016) and NoT-SAC (pocokhc, 2025). The defaults are SAC's."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.buffers.replay import Memory, ReplayBuffer, Transitions
from harness.envs.spaces import Spaces
from harness.losses.value_losses import Alignment, Loss, measure_overestimation, penalty
from harness.nn.action_value import ActionValue
from harness.nn.agents.squashed import (
    DoubleQ,
    Exploration,
    FixedEntropy,
    Policy,
    Smoothing,
    SquashedActorCritic,
    TargetNetwork,
    TunedEntropy,
)
from harness.nn.distributions import Noise
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import Adam
from harness.nn.targets import TargetModel
from harness.registry.config import Count, Positive, Weight
from harness.registry.errors import InputError
from harness.registry.search import Discount, LearningRate
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run


class SAC(Algorithm):
    revision: ClassVar[int] = 1

    entropy: TunedEntropy | FixedEntropy | None = TunedEntropy()
    target: TargetNetwork | None = TargetNetwork()
    exploration: Exploration | None = None
    double_q: DoubleQ | None = DoubleQ()
    smoothing: Smoothing | None = None
    policy_delay: Count = 1
    stochastic: bool = True
    """Whether the policy is a squashed Gaussian, or deterministic."""
    alignment: Alignment | None = None
    loss: Loss = "squared"
    saturation_weight: Weight = None
    """Of a penalty on the policy's output beyond ±2, where tanh and softmax lose their gradient."""

    memory: Memory = Memory()
    uniform_warm_up: bool = True
    network: Network = MLP(hidden=(256, 256), activation="relu", init="torch")
    action_embedding: Count | None = None
    gamma: Discount = 0.99
    learning_rate: LearningRate = 3e-4
    max_grad_norm: Positive | None = None

    @model_validator(mode="after")
    def _deterministic_needs_noise(self) -> Self:
        if not self.stochastic and (self.entropy or not self.exploration):
            raise ValueError("a deterministic policy needs entropy=None and exploration=Exploration().")
        if not self.stochastic and self.exploration and self.exploration.epsilon:
            raise ValueError("exploration.epsilon is for discrete actions, which a deterministic policy cannot take.")
        return self

    def agent(self, spaces: Spaces) -> SquashedActorCritic:
        if spaces.discrete and (self.smoothing or not self.stochastic):
            raise InputError(f"DDPG's and TD3's parts need continuous actions, not {spaces.action_space}.")
        spaces.require_bounds()
        # The critics first, so that variants whose policies differ in shape still share them.
        first, second = (ActionValue(spaces, self.network, self.action_embedding) for _ in "12")
        policy = Policy(spaces, self.network, stochastic=self.stochastic)
        critics = [first, second] if self.double_q else [first]
        return SquashedActorCritic(policy, critics, self.entropy.weight if self.entropy else 1.0)

    def train(self, agent: SquashedActorCritic, run: Run) -> None:
        critic, actor, temperature = (
            Adam(parameters, self.learning_rate, max_norm=self.max_grad_norm)
            for parameters in (agent.critics.parameters(), agent.policy.parameters(), [agent.log_entropy_weight])
        )
        old_critics, old_policy = TargetModel(agent.critics), TargetModel(agent.policy)
        next_critics = old_critics.network if self.target else agent.critics
        next_policy = old_policy.network if self.target and self.target.policy else agent.policy

        @run.compile
        def update_critics(sac: SAC, batch: Transitions, noise: Tensor) -> Tensor:
            loss = sac.critic_loss(agent, next_policy, next_critics, batch, noise)
            critic.minimize(loss)
            return loss

        @run.compile
        def update_policy(sac: SAC, batch: Transitions, noise: Tensor) -> Tensor:
            loss, entropy, output = sac.policy_loss(agent, batch.observation, noise[0])
            actor.minimize(loss)
            if isinstance(sac.entropy, TunedEntropy):
                surplus = entropy.detach() - sac.entropy.goal(run.spaces)
                temperature.minimize(agent.log_entropy_weight * surplus)
            if sac.target:
                old_critics.polyak_update(sac.target.rate)
                if sac.target.policy:
                    old_policy.polyak_update(sac.target.rate)
            return torch.stack([entropy, agent.log_entropy_weight.exp(), (output.abs() > 3).float().mean()])

        replay = ReplayBuffer(run, self.memory, gamma=self.gamma, **(self.alignment.needs() if self.alignment else {}))
        noise, behaviour = Noise(run.spaces, run.rng("noise"), 3, self.memory.batch), agent.exploring(self.exploration)
        now = run.keep(
            critic, actor, temperature, old_critics, old_policy, replay, noise, behaviour.settings, updates=0
        )
        uniform_share = behaviour.settings.numpy()
        usual_share = float(uniform_share[0])
        uniform_share[0] = 1 if self.uniform_warm_up else usual_share
        for step in run.rollouts(behaviour, 1):
            replay.add(step)
            if run.steps >= self.memory.warm_up:
                uniform_share[0] = usual_share
            if replay.ready:
                batch, draws, now.updates = replay.sample(), noise.draw(), now.updates + 1
                run.log(value_loss=update_critics(self, batch, draws))
                if now.updates % self.policy_delay == 0:
                    entropy, weight, saturated = update_policy(self, batch, draws).tolist()
                    run.log(saturated=saturated)
                    if self.entropy:
                        run.log(entropy=entropy, entropy_weight=weight)

    def critic_loss(
        self, agent: SquashedActorCritic, policy: Policy, critics: Iterable[Any], batch: Transitions, noise: Tensor
    ) -> Tensor:
        """Against y = r + γ (min Q(s', a') - α log π(a'|s')), where a' and Q are those of the given networks."""

        @torch.no_grad()
        def value(observation: Tensor) -> Tensor:
            action, entropy, _ = policy.forward(observation, noise[1])
            if self.smoothing:
                action = self.smoothing(action, noise[2])
            q = least_q(critics, observation, action)
            return q + agent.log_entropy_weight.exp() * entropy if self.entropy else q

        target = batch.reward + self.gamma * (1 - batch.terminated) * value(batch.next_observation)
        predictions = [critic(batch.observation, batch.action) for critic in agent.critics]
        losses = [penalty(self.loss, target - q) for q in predictions]
        if self.alignment:
            returns = self.alignment.returns(batch, value)
            losses += [self.alignment.weight * (returns - q) ** 2 for q in predictions]
        return torch.stack(losses).sum(0).mean()

    def policy_loss(self, agent: SquashedActorCritic, observation: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """-(Q(s, a) - α log π(a|s)) for a reparameterised a; and with it the entropy and the policy's output."""
        action, entropy, output = agent.policy.forward(observation, noise, relaxed=True)
        critics = list(agent.critics)
        gain = least_q(critics if self.double_q and self.double_q.for_policy else critics[:1], observation, action)
        if self.entropy:
            gain = gain + agent.log_entropy_weight.detach().exp() * entropy
        if self.saturation_weight is not None:
            gain = gain - self.saturation_weight * (output.abs() - 2).clamp(min=0).square().sum(-1)
        return -gain.mean(), entropy.mean(), output

    def measure(self, agent: SquashedActorCritic, run: Run, step: int) -> None:
        measure_overestimation(run, step, agent.greedy(), agent.critics[0], self.gamma)

    def footprint(self, steps: int) -> Footprint:
        return Footprint(batch=self.memory.batch, replay=min(self.memory.size, steps))

    def workload(self) -> tuple[float, float]:
        return 1.5, self.memory.batch


def least_q(critics: Iterable[Any], observation: Tensor, action: Tensor) -> Tensor:
    values: list[Tensor] = [critic.of_vector(observation, action) for critic in critics]
    return functools.reduce(torch.minimum, values)
