"""The noisy cross-entropy method: Szita and Lőrincz (2006)."""

import copy
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from harness import Agent, Algorithm, Bounds, Count, NonNegative, Policy, Positive, Range, Run, Spaces
from harness.nn import MLP, Network, Normalizer, copy_network, discrete_distribution, flatten_weights


class Deterministic(Agent):
    def __init__(self, spaces: Spaces, network: Network) -> None:
        super().__init__()
        self.spaces, self.normalizer = spaces, Normalizer.of(spaces, network, 10)
        self.layers = network.with_head(spaces, spaces.action_size, gain=0.01)

    def act(self, observation: Tensor, noise: Tensor) -> Tensor:
        output: Tensor = self.layers(self.normalizer(observation))
        return output if self.spaces.continuous else discrete_distribution(self.spaces, output, observation).mode()

    def greedy(self) -> Policy:
        return Policy(self.act, self, Bounds(scale=True))

    def flat_weights(self) -> Tensor:
        return flatten_weights([parameter for parameter in self.parameters() if parameter.requires_grad])


class CEM(Algorithm):
    """The cross-entropy method searches a deterministic policy's weights, and takes no gradient."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    population: Count = 200
    """The candidates in a generation, each of which plays one episode."""
    elite: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The share of the candidates, the best, to which the next generation is fitted."""
    initial_std: Annotated[Positive, Range(0.1, 3, log=True)] = 1.0
    """The standard deviation of each weight in the first generation."""
    extra_std: Annotated[NonNegative, Range(1e-3, 0.3, log=True)] = 0.01
    """Noise that keeps the search from narrowing too soon. Its variance fades to 0 over the first half of the run."""

    network: Network = MLP(hidden=(10, 5))
    """The network of the policy."""
    normalize_observations: bool = True
    """Whether observations are standardised by their running mean and variance."""

    def agent(self, spaces: Spaces) -> Deterministic:
        return Deterministic(spaces, self.network)

    def train(self, agent: Deterministic, run: Run) -> None:
        candidate, rng = copy_network(agent), run.rng("candidates")
        mean, weights = agent.flat_weights(), candidate.flat_weights()
        statistics = copy.deepcopy(agent.normalizer)
        now = run.keep(candidate, rng, statistics, std=None, population=None, returns=[])

        def new_generation(variance: Tensor) -> None:
            now.std, now.returns = (variance + self.extra_std**2 * max(0, 2 * run.remaining - 1)).sqrt(), []
            noise = torch.from_numpy(rng.standard_normal((self.population, len(mean)), "float32"))
            now.population = mean + now.std * noise

        new_generation(torch.full_like(mean, self.initial_std**2))
        weights.copy_(now.population[0])
        for episode in run.episodes(candidate.greedy()):
            now.returns.append(float(episode.reward.sum()))
            if self.normalize_observations:
                statistics.update(episode.observation)
            if len(now.returns) == self.population:
                new_mean, variance = self.refit(now.population, torch.tensor(now.returns))
                mean.copy_(new_mean)
                # Between generations only, so that the candidates of one are judged alike.
                agent.normalizer.load_state_dict(statistics.state_dict())
                run.log(std=now.std.mean())
                new_generation(variance)
            weights.copy_(now.population[len(now.returns)])

    def refit(self, population: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the mean and the variance of the elite."""
        elite = population[returns.argsort(descending=True, stable=True)[: max(1, round(self.elite * len(returns)))]]
        return elite.mean(0), elite.var(0, correction=0)
