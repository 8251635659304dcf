"""Asynchronous advantage actor-critic: Mnih et al. (2016), Algorithm S3."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from harness import Count, Positive, Range, Rollout, Run, Spaces, Weight, Worker, evaluation_mode
from harness.algorithms.asynchronous import Asynchronous
from harness.losses import RewardScaler, clipped, n_step_returns
from harness.nn import LSTM, MLP, ActorCritic, GradientAccumulator, Network, Replica


class Batch(NamedTuple):
    observation: Any
    action: Tensor
    advantage: Tensor
    returns: Tensor


class A3C(Asynchronous):
    """Asynchronous advantage actor-critic has workers that update shared weights without locks (Mnih et al., 2016)."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    t_max: Count | None = 5
    """The steps over which a worker sums gradients before it applies them. None is a whole episode."""
    network: Network = MLP()
    """The network of the policy and of the value function."""
    shared_network: bool = False
    """Whether the policy and the value function share one trunk."""
    lstm: LSTM | None = None
    """A recurrent layer after the shared trunk."""
    one_variance: bool = False
    """Whether a Gaussian has one variance for all axes, which the network puts out, or a learned one for each."""
    value_weight: Positive = 0.5
    """The weight of the value loss."""
    entropy_weight: Annotated[Weight, Range(1e-4, 0.05, log=True)] = 0.01
    """The weight of the entropy bonus."""
    scale_rewards: bool = True
    """Whether rewards are divided by the standard deviation of their running discounted sum."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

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
        """Runs the loop of one worker, and yields after each update."""
        local, scaler = replica.network, RewardScaler(self.gamma, 1)
        worker.keep(scaler, gradient_norm := torch.zeros(()))
        step_on_episode = GradientAccumulator(worker, replica, lambda batch: self.losses(local, batch))

        def update(rollout: Rollout) -> Tensor:
            if self.scale_rewards:
                rollout = rollout._replace(reward=scaler.scale * rollout.reward)
            with evaluation_mode(local):
                batch = self.prepare(local, rollout)
            norm = replica.minimize(self.losses(local, batch).sum()) if self.t_max else step_on_episode(batch)
            if self.normalize_observations:
                local.observe(rollout.observation)
            return gradient_norm.copy_(norm)

        if self.t_max:
            rollouts, update = worker.rollouts(local.sampling(), self.t_max), worker.compile(update)
        else:
            rollouts = worker.episodes(local.sampling())
        for rollout in rollouts:
            if self.scale_rewards:
                scaler.update(rollout)
            replica.anneal()
            worker.log(gradient_norm=update(rollout))
            worker.updated()
            yield

    @torch.no_grad()
    def prepare(self, local: ActorCritic, rollout: Rollout) -> Batch:
        """Returns the rollout with its n-step returns and advantages."""
        value, next_value = local.values(rollout)
        returns = n_step_returns(clipped(rollout.reward, self.reward_clip), next_value, rollout.cut, self.gamma)
        return Batch(rollout.observation, rollout.action, returns - value, returns)

    def losses(self, local: ActorCritic, batch: Batch) -> Tensor:
        """Returns -((R - V) log π(a|s) + β entropy) + c (R - V)² for each transition. The first V has no gradient."""
        policy, value = local(batch.observation)
        gain = batch.advantage * policy.log_prob(batch.action)
        if self.entropy_weight is not None:
            gain = gain + self.entropy_weight * policy.entropy()
        loss: Tensor = self.value_weight * (batch.returns - value) ** 2 - gain
        return loss
