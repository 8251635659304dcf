"""Networks and algorithms as a user would write them, from public names alone."""

import torch
from torch import nn

from harness import MLP, SAC, Algorithm, Network, discounted_sums
from harness.buffers import minibatches
from harness.nn import GradientMethod, QNetwork


class Block(nn.Sequential):
    def forward(self, features):
        return features + super().forward(features)


class Residual(Network):
    """It has the matrices of the stock 64-64 network, so it adds no arithmetic but its LayerNorms."""

    width: int = 64

    def build(self, shape):
        block = Block(nn.LayerNorm(self.width), nn.Linear(self.width, self.width), nn.ReLU())
        return nn.Sequential(nn.Linear(shape[0], self.width), block, nn.LayerNorm(self.width))


class DroQ(SAC):
    def policy_q(self, critics, observation, action):
        return torch.stack([critic.of_vector(observation, action) for critic in critics]).mean(0)


class PQN(Algorithm, GradientMethod):
    """Gallici et al. (2025): Q(λ) on parallel environments, with no target network and no replay buffer."""

    supports = ("discrete",)

    network: Network = MLP(hidden=(120, 84), activation="relu", layer_norm=True)
    actors: int = 4
    horizon: int = 128
    epochs: int = 4
    minibatch: int = 128
    gamma: float = 0.99
    lam: float = 0.65
    learning_rate: float = 2.5e-4

    def agent(self, spaces):
        return QNetwork(spaces, self.network)

    def train(self, agent, run):
        optimizer = self.make_optimizer(agent.parameters(), self.learning_rate, max_norm=10)
        epsilon, rng = torch.tensor(1.0), run.rng("minibatches")
        run.keep(optimizer, epsilon, rng)

        @run.compile
        def lambda_returns(rollout):
            with torch.no_grad():
                next_value = (1 - rollout.terminated) * agent(rollout.next_observation).amax(-1)
                terms = rollout.reward + self.gamma * (1 - self.lam * (1 - rollout.cut)) * next_value
                return discounted_sums(terms, rollout.cut, self.gamma * self.lam)

        @run.compile
        def update(observation, action, target):
            return optimizer.minimize((agent.q(observation, action) - target).square().mean())

        for rollout in run.rollouts(agent.exploring(epsilon), self.horizon, self.actors):
            batch = rollout.observation, rollout.action, lambda_returns(rollout)
            for minibatch in minibatches(batch, self.minibatch, self.epochs, rng):
                update(*minibatch)
            epsilon.fill_(max(0.05, 1 - 2 * run.steps / run.budget))
