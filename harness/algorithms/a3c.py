"""Asynchronous advantage actor-critic: Mnih et al. (2016), Algorithm S3."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from harness.algorithms.asynchronous import Asynchronous, Replica
from harness.envs.spaces import Spaces
from harness.losses.returns import clipped, n_step_returns
from harness.losses.reward_scaler import RewardScaler
from harness.nn.accumulation import RaggedUpdate
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.networks import LSTM, MLP, Network
from harness.registry.config import Count, Positive, Weight
from harness.registry.search import Range
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Footprint
from harness.training.hogwild import Worker
from harness.training.run import Run


class Batch(NamedTuple):
    observation: Any
    action: Tensor
    advantage: Tensor
    returns: Tensor


class A3C(Asynchronous):
    revision: ClassVar[int] = 1

    t_max: Count | None = 5
    """The steps over which a worker sums gradients before it applies them. None is a whole episode."""
    network: Network = MLP()
    shared_network: bool = False
    lstm: LSTM | None = None
    one_variance: bool = False
    """Whether a Gaussian has one variance for all axes, which the network puts out, or a learned spread for each."""
    value_weight: Positive = 0.5
    entropy_weight: Annotated[Weight, Range(1e-4, 0.05, log=True)] = 0.01
    scale_rewards: bool = True
    normalize_observations: bool = True

    def agent(self, spaces: Spaces) -> ActorCritic:
        return ActorCritic(
            spaces,
            self.network,
            shared=self.shared_network,
            observation_clip=10,
            lstm=self.lstm,
            one_variance=self.one_variance,
        )

    def train(self, agent: ActorCritic, run: Run) -> None:
        self.in_workers(agent, self.share(agent, run), run, self.work)

    def work(self, worker: Worker, replica: Replica) -> Iterator[None]:
        local, scaler = replica.network, RewardScaler(self.gamma, 1)
        worker.keep(scaler)
        step_on_episode = RaggedUpdate(worker, replica, lambda a3c, rows: a3c.losses(local, rows))

        def update(a3c: A3C, rollout: Rollout) -> Tensor:
            batch = a3c.prepare(local, rollout)
            norm = replica.minimize(a3c.losses(local, batch).sum()) if a3c.t_max else step_on_episode(a3c, batch, 1)
            if a3c.normalize_observations:
                local.observe(rollout.observation)
            return norm

        if self.t_max:
            rollouts, update = worker.rollouts(local.sampling(), self.t_max), worker.compile(update)
        else:
            rollouts = worker.episodes(local.sampling())
        for rollout in rollouts:
            if self.scale_rewards:
                rollout.reward.copy_(scaler(rollout))
            replica.anneal()
            worker.log(gradient_norm=update(self, rollout))
            worker.updated()
            yield

    @torch.no_grad()
    def prepare(self, local: ActorCritic, rollout: Rollout) -> Batch:
        value, next_value = local.values(rollout)
        returns = n_step_returns(clipped(rollout.reward, self.reward_clip), next_value, rollout.cut, self.gamma)
        return Batch(rollout.observation, rollout.action, returns - value, returns)

    def losses(self, local: ActorCritic, batch: Batch) -> Tensor:
        """-((R - V) log π(a|s) + β entropy) + c (R - V)², for each row. The first V has no gradient."""
        policy, value = local.forward(batch.observation)
        gain = batch.advantage * policy.log_prob(batch.action)
        if self.entropy_weight is not None:
            gain = gain + self.entropy_weight * policy.entropy()
        return self.value_weight * (batch.returns - value) ** 2 - gain

    def footprint(self, steps: int) -> Footprint:
        return Footprint(self.workers, self.workers * (self.t_max or 1000), networks=self.workers)

    def workload(self) -> tuple[float, float]:
        rows = self.t_max or 100
        return 2 / rows, rows
