"""The engine under learners unlike PPO: each runs compiled, with no fallback, and gives what the eager engine does."""

import copy
import multiprocessing

import numpy as np
import pytest
import torch
from support import run, weights
from torch import nn

from harness import MLP, ActorCritic, Adam, Algorithm, Rollout, discounted_sums
from harness.buffers.batches import Gather
from harness.compiler.program import Program
from harness.nn.optimizers import flat_gradient, flatten_weights


class Learner(Algorithm):
    def agent(self, spaces):
        return ActorCritic(spaces, MLP(hidden=(8,)))


class ReplayWithTwoOptimisers(Learner):
    def train(self, agent, run):
        q = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
        critic, actor, target = Adam(q.parameters(), 1e-2), Adam(agent.parameters(), 1e-2), copy.deepcopy(q)
        target_weights, rng = flatten_weights(list(target.parameters())), run.rng("replay")
        memory = Rollout.empty(run.budget, run.spaces)
        sample = Gather(memory, 16)

        def value(network, observation):
            return network(torch.cat([observation, agent.policy(observation).mean], -1))[:, 0]

        @run.compile
        def update(batch):
            goal = batch.reward + 0.9 * value(target, batch.next_observation).detach()
            critic.minimize((q(torch.cat([batch.observation, batch.action], -1))[:, 0] - goal).square().mean())
            actor.minimize(-value(q, batch.observation).mean())
            target_weights.lerp_(critic.weights, 0.1)

        for step in run.rollouts(agent.sampling(), 1):
            for column, row in zip(memory, step, strict=True):
                column[run.steps - 1] = row[0]
            update(sample(rng.integers(run.steps, size=16)))


class WholeEpisodes(Learner):
    def train(self, agent, run):
        optimizer = Adam(agent.parameters(), 1e-2)

        @run.compile
        def update(observation, action, weight):
            optimizer.minimize(-(agent.policy(observation).log_prob(action) * weight).sum())

        for episodes in run.episodes(agent.sampling(), 2):
            columns = episodes.observation, episodes.action, discounted_sums(episodes.reward, episodes.cut, 0.9)
            update(*(torch.cat([column, column.new_zeros(256 - len(column), *column.shape[1:])]) for column in columns))


class ConjugateGradient(Learner):
    def train(self, agent, run):
        parameters = list(agent.parameters())
        flat = flatten_weights(parameters)

        @run.compile
        def update(rollout):
            policy = agent.policy(rollout.observation)
            kl = policy._make(part.detach() for part in policy).kl(policy).mean()
            slope = flat_gradient(kl, parameters, create_graph=True)
            residual = direction = flat_gradient(policy.log_prob(rollout.action).mean(), parameters, create_graph=True)
            residual, direction, step = residual.detach(), direction.detach(), 0
            for _ in range(3):
                curved = flat_gradient(slope @ direction, parameters, create_graph=True).detach() + 0.1 * direction
                size = residual @ residual / (direction @ curved)
                step, before, residual = step + size * direction, residual @ residual, residual - size * curved
                direction = residual + residual @ residual / before * direction
            flat.add_(0.1 * step)

        for rollout in run.rollouts(agent.sampling(), 50):
            update(rollout)


@pytest.mark.parametrize(
    ("learner", "env"),
    [
        (ReplayWithTwoOptimisers(), "Pendulum-v1"),
        (WholeEpisodes(), "CartPole-v1"),
        (ConjugateGradient(), "Pendulum-v1"),
    ],
)
def test_compiled_equals_eager(learner, env):
    compiled, eager = (run(learner, env, 100, engine=engine) for engine in ("compiled", "eager"))
    assert compiled.history.notes == []
    torch.testing.assert_close(weights(compiled), weights(eager), rtol=1e-3, atol=1e-4)
    assert not torch.allclose(weights(eager), weights(run(learner, env, 50)), atol=1e-3)


def test_workers_in_turn_on_shared_memory_equal_one_optimiser():
    inputs = torch.randn(6, 4, 3, generator=torch.Generator().manual_seed(0))

    def learner():
        torch.manual_seed(0)
        network = nn.Linear(3, 1)
        optimizer = Adam(network.parameters(), 0.1)
        return optimizer, lambda x: optimizer.minimize(network(x).square().sum())

    alone, update = learner()
    for x in inputs:
        update(x)

    shared, update = learner()
    shared.share_memory()
    program = Program(update, pytest.fail)
    program(inputs[0])
    for x in inputs[1:]:
        worker = multiprocessing.get_context("fork").Process(target=program, args=(x,))
        worker.start()
        worker.join()
    np.testing.assert_allclose(shared.weights, alone.weights, atol=1e-6)
