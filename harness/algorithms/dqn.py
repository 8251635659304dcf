"""Deep Q-networks (Mnih et al., 2015): double (van Hasselt et al., 2016), dueling (Wang et al., 2016), with prioritized
replay (Schaul et al., 2016), or without a target network (pocokhc, 2025). The parts combine."""

from typing import Annotated, ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.buffers.prioritized import Priorities, PrioritizedReplayBuffer
from harness.buffers.replay import Memory, ReplayBuffer, Transitions
from harness.envs.spaces import ActionKind, Spaces
from harness.losses.returns import clipped
from harness.losses.value_losses import Alignment, Loss, measure_overestimation, penalty
from harness.nn.agents import rules
from harness.nn.agents.q_network import QNetwork
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import Adam
from harness.nn.targets import TargetModel
from harness.registry.config import Config, Count, Fraction, Positive
from harness.registry.search import Discount, LearningRate, Range
from harness.rollout.behaviour import Behaviour
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run


class Dueling(Config):
    """Q(s, a) = V(s) + A(s, a) - mean A(s, ·). The network's last hidden layer is doubled, one for each."""

    value_share: Fraction = 0.0
    """The next state is worth this share of V(s') and the rest of max Q(s', ·)."""


class DQN(Algorithm):
    revision: ClassVar[int] = 1
    supports: ClassVar[tuple[ActionKind, ...]] = ("discrete",)

    double: bool = False
    dueling: Dueling | None = None
    priorities: Priorities | None = None
    target_interval: Annotated[Count | None, Range(100, 10_000, log=True)] = 500
    """Environment steps between copies into the target network. With None there is none."""
    alignment: Alignment | None = None
    loss: Loss = "squared"

    epsilon_start: Fraction = 1.0
    epsilon: Annotated[Fraction, Range(0.01, 0.2, log=True)] = 0.05
    epsilon_share: Annotated[Fraction, Range(0.05, 0.8)] = 0.5
    """The share of the run over which exploration falls from `epsilon_start` to `epsilon`."""

    memory: Memory = Memory(size=10_000, batch=128)
    update_interval: Count = 10
    network: Network = MLP(activation="relu", init="torch")
    gamma: Discount = 0.99
    reward_clip: Positive | None = None
    learning_rate: LearningRate = 2.5e-4
    anneal_learning_rate: bool = True
    max_grad_norm: Positive | None = 10.0

    @model_validator(mode="after")
    def _target_differs(self) -> Self:
        if self.double and not self.target_interval:
            raise ValueError("double=True needs a target network, or it is the same as double=False.")
        if self.target_interval and self.target_interval <= self.update_interval:
            raise ValueError("target_interval must be over update_interval, or it is the same as None.")
        return self

    def agent(self, spaces: Spaces) -> QNetwork:
        return QNetwork(spaces, self.network, dueling=self.dueling is not None)

    def train(self, agent: QNetwork, run: Run) -> None:
        optimizer = Adam(agent.parameters(), self.learning_rate, max_norm=self.max_grad_norm)
        target, replay, epsilon = TargetModel(agent), self._replay(run), torch.tensor([self.epsilon_at(0)])
        weights = replay.weights if isinstance(replay, PrioritizedReplayBuffer) else torch.ones(self.memory.batch)
        run.keep(optimizer, target, replay, epsilon)

        @run.compile
        def update(dqn: DQN, batch: Transitions, weights: Tensor) -> tuple[Tensor, Tensor]:
            losses, errors = dqn.losses(agent, target.network if dqn.target_interval else agent, batch)
            optimizer.minimize((weights * losses).mean())
            return losses.mean(), errors

        behaviour = Behaviour(agent.greedy().network, rules.epsilon_greedy, epsilon)
        for rollout in run.rollouts(behaviour, self.update_interval):
            replay.add(
                rollout._replace(reward=clipped(rollout.reward, self.reward_clip)) if self.reward_clip else rollout
            )
            epsilon.fill_(self.epsilon_at(run.steps / run.budget))
            if replay.ready:
                if self.anneal_learning_rate:
                    optimizer.set_rate(self.learning_rate * run.remaining)
                loss, errors = update(self, replay.sample(), weights)
                if isinstance(replay, PrioritizedReplayBuffer):
                    replay.update_priorities(errors)
                run.log(value_loss=loss)
            if self.target_interval and run.steps % self.target_interval < self.update_interval:
                target.hard_update()

    def losses(self, agent: QNetwork, target: QNetwork, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Each row's loss, and its TD error r + γ max Q_target(s', ·) - Q(s, a)."""
        q, next_value = agent.q(batch.observation, batch.action), self.value(agent, target, batch.next_observation)
        errors = batch.reward + self.gamma * (1 - batch.terminated) * next_value - q
        losses = penalty(self.loss, errors)
        if self.alignment:
            returns = self.alignment.returns(batch, lambda last: self.value(agent, target, last))
            losses = losses + self.alignment.weight * (returns - q) ** 2
        return losses, errors.detach()

    @torch.no_grad()
    def value(self, agent: QNetwork, target: QNetwork, observation: Tensor) -> Tensor:
        q = target.forward(observation)
        choice = (agent.forward(observation) if self.double else q).argmax(-1, keepdim=True)
        best = q.gather(-1, choice).squeeze(-1)
        return best + self.dueling.value_share * (q.mean(-1) - best) if self.dueling else best  # the mean Q is V

    def epsilon_at(self, progress: float) -> float:
        left = max(0, 1 - progress / self.epsilon_share) if self.epsilon_share else 0
        return self.epsilon + (self.epsilon_start - self.epsilon) * left

    def _replay(self, run: Run) -> ReplayBuffer:
        options = self.alignment.needs() if self.alignment else {}
        if self.priorities:
            return PrioritizedReplayBuffer(run, self.memory, self.priorities, gamma=self.gamma, **options)
        return ReplayBuffer(run, self.memory, gamma=self.gamma, **options)

    def measure(self, agent: QNetwork, run: Run, step: int) -> None:
        if not (run.spaces.image or self.reward_clip):  # whole games would not fit in memory, or be on Q's scale
            measure_overestimation(run, step, agent.greedy(), agent.q, self.gamma)

    def footprint(self, steps: int) -> Footprint:
        return Footprint(batch=self.memory.batch, replay=min(self.memory.size, steps))

    def workload(self) -> tuple[float, float]:
        return 2 / self.update_interval, self.memory.batch
