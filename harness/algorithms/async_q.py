"""Asynchronous one-step Q-learning, Sarsa and n-step Q-learning (Mnih et al., 2016, Algorithms 1 and S2), and Gorila
(Nair et al., 2015) on one machine. All share one target network."""

import functools
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.algorithms.asynchronous import Asynchronous, Replica
from harness.buffers.replay import Memory, ReplayBuffer, Transitions
from harness.buffers.storage import Indices
from harness.envs.spaces import ActionKind, Spaces
from harness.losses.returns import clipped, n_step_returns
from harness.nn.agents import rules
from harness.nn.agents.q_network import QNetwork
from harness.nn.networks import LSTM, MLP, Network
from harness.nn.targets import TargetModel
from harness.registry.config import Config, Count, Fraction, Positive
from harness.registry.search import Range
from harness.rollout.behaviour import Behaviour
from harness.rollout.sums import later
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Footprint
from harness.training.hogwild import Worker
from harness.training.run import Run


class Schedules(Config):
    """Each worker's ε falls from 1 to one of these values, which it draws anew every so many of its own steps."""

    finals: tuple[Fraction, ...] = (0.1, 0.01, 0.5)
    chances: tuple[Positive, ...] = (0.4, 0.3, 0.3)
    share: Fraction = 0.2
    """Of the run, over which it falls."""
    redraw: Count = 5000

    @model_validator(mode="after")
    def _a_chance_for_each(self) -> Self:
        if not self.finals or len(self.finals) != len(self.chances):
            raise ValueError("finals and chances must have one length, of 1 or more.")
        return self

    def epsilons(self, worker: Worker, steps: int) -> Iterator[float]:
        """One for each stretch of that many steps."""
        return _Epsilons(self, worker, steps)


class _Epsilons(Iterator[float]):
    kept_attributes = ("_rng", "_final", "_stretches")

    def __init__(self, schedules: Schedules, worker: Worker, steps: int) -> None:
        self._schedules, self._worker, self._rng = schedules, worker, worker.rng("exploration")
        self._period, self._stretches, self._final = -(-schedules.redraw // steps), 0, 1.0

    def __next__(self) -> float:
        schedules, worker = self._schedules, self._worker
        if self._stretches % self._period == 0:
            chances = [chance / sum(schedules.chances) for chance in schedules.chances]
            self._final = self._rng.choice(schedules.finals, p=chances).item()
        self._stretches += 1
        left = max(0, 1 - worker.steps / worker.budget / schedules.share) if schedules.share else 0
        return self._final + (1 - self._final) * left


class AsyncQ(Asynchronous):
    revision: ClassVar[int] = 1
    supports: ClassVar[tuple[ActionKind, ...]] = ("discrete",)

    t_max: Count = 5
    target: Literal["q", "sarsa", "n-step-q"] = "q"
    target_interval: Annotated[Count, Range(100, 10_000, log=True)] = 500
    """Steps of all workers between copies into the target network."""
    exploration: Schedules = Schedules()
    memory: Memory | None = None
    """Gorila: each worker learns from a replay memory of its own, and not from its latest steps."""
    network: Network = MLP(activation="relu", init="torch")
    lstm: LSTM | None = None

    @model_validator(mode="after")
    def _replay_has_single_steps(self) -> Self:
        if self.memory and (self.target != "q" or self.lstm):
            raise ValueError("a replay memory holds single steps, so it needs target='q' and no lstm.")
        return self

    def agent(self, spaces: Spaces) -> QNetwork:
        return QNetwork(spaces, self.network, lstm=self.lstm)

    def train(self, agent: QNetwork, run: Run) -> None:
        optimizer = self.share(agent, run)
        target = TargetModel(agent)
        target.network.share_memory()
        copies = torch.zeros(1, dtype=torch.int64).share_memory_().numpy()
        self.in_workers(agent, optimizer, run, functools.partial(self.work, target, copies))

    def work(self, target: TargetModel[QNetwork], copies: Indices, worker: Worker, replica: Replica) -> Iterator[None]:
        local, epsilons = replica.network, self.exploration.epsilons(worker, self.t_max)
        epsilon, chance, rng = torch.tensor([next(epsilons)]), torch.zeros(2), worker.rng("next actions")
        replay = ReplayBuffer(worker, self.memory, gamma=self.gamma) if self.memory else None
        worker.keep(target, copies, epsilons, epsilon, rng, replay)

        @worker.compile
        def update(learner: AsyncQ, rows: Rollout | Transitions, epsilon: Tensor, chance: Tensor) -> Tensor:
            returns = learner.returns(local, target.network, rows, epsilon, chance)
            loss: Tensor = (returns - local.q(rows.observation, rows.action)).square().mean()
            replica.minimize(learner.t_max * loss)  # the sum over a segment, and as much for a replayed batch
            return loss

        for rollout in worker.rollouts(Behaviour(local.greedy().network, rules.epsilon_greedy, epsilon), self.t_max):
            if replay is not None:
                replay.add(rollout)
            if replay is None or replay.ready:
                if self.target == "sarsa":
                    rng.random(dtype="float32", out=chance.numpy())
                replica.anneal()
                worker.log(value_loss=update(self, rollout if replay is None else replay.sample(), epsilon, chance))
                worker.updated()
            if (due := worker.steps // self.target_interval) > copies[0]:
                copies[0] = due
                target.hard_update()
            epsilon.fill_(next(epsilons))
            yield

    @torch.no_grad()
    def returns(
        self, local: QNetwork, target: QNetwork, rows: Rollout | Transitions, epsilon: Tensor, chance: Tensor
    ) -> Tensor:
        """r + γ max Q_target(s', ·); or with Sarsa, Q_target(s', a'); or with every reward to the segment's end."""
        reward, next_q = clipped(rows.reward, self.reward_clip), target.forward(rows.next_observation)
        next_value = next_q.amax(-1)
        if self.target == "sarsa" and isinstance(rows, Rollout):
            # The action that followed. At a cut none has yet, so one is drawn as the worker would draw it.
            greedy = local.forward(rows.next_observation).argmax(-1).float()
            drawn = torch.where(chance[0] < epsilon, (chance[1] * next_q.shape[-1]).long().float(), greedy)
            next_action = torch.where(rows.cut > 0, drawn, later(rows.action[:, 0]))
            next_value = next_q.gather(-1, next_action[:, None].long())[:, 0]
        next_value = (1 - rows.terminated) * next_value
        if self.target == "n-step-q" and isinstance(rows, Rollout):
            return n_step_returns(reward, next_value, rows.cut, self.gamma)
        return reward + self.gamma * next_value

    def footprint(self, steps: int) -> Footprint:
        batch, replay = (self.memory.batch, min(self.memory.size * self.workers, steps)) if self.memory else (0, 0)
        return Footprint(self.workers, self.workers * (self.t_max + batch), replay, self.workers)

    def workload(self) -> tuple[float, float]:
        return 2 / self.t_max, self.memory.batch if self.memory else self.t_max
