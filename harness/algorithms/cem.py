"""The noisy cross-entropy method: Szita and Lőrincz (2006). It searches the weights, and takes no gradient."""

import copy
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.agents import rules
from harness.nn.networks import MLP, Network
from harness.nn.normalizer import Normalizer
from harness.nn.optimizers import flatten_weights
from harness.registry.config import Count, NonNegative, Positive
from harness.registry.search import Range
from harness.rollout.behaviour import Behaviour
from harness.training.algorithm import Agent, Algorithm, Footprint
from harness.training.run import Run


class Deterministic(Agent):
    def __init__(self, spaces: Spaces, network: Network) -> None:
        super().__init__()
        self.normalizer = Normalizer.of(spaces, network, 10)
        self.layers = network.with_head(spaces, spaces.action_size, gain=0.01)
        self._rule = rules.take_best if spaces.discrete else rules.take_output

    def greedy(self) -> Behaviour:
        return Behaviour(nn.Sequential(self.normalizer, self.layers), self._rule)


class CEM(Algorithm):
    revision: ClassVar[int] = 1

    population: Count = 200
    """Candidates in a generation, each of which plays one episode."""
    elite: Annotated[float, Field(gt=0, le=1)] = 0.2
    initial_std: Annotated[Positive, Range(0.1, 3, log=True)] = 1.0
    extra_std: Annotated[NonNegative, Range(1e-3, 0.3, log=True)] = 0.01
    """Keeps the search from narrowing too soon. Its variance fades to 0 over the first half of the run."""

    network: Network = MLP(hidden=(10, 5))
    normalize_observations: bool = True

    def agent(self, spaces: Spaces) -> Deterministic:
        return Deterministic(spaces, self.network)

    def train(self, agent: Deterministic, run: Run) -> None:
        candidate, rng = copy.deepcopy(agent), run.rng("candidates")
        mean, weights = (flatten_weights(list(network.parameters())) for network in (agent, candidate))
        seen = copy.deepcopy(agent.normalizer)
        now = run.keep(candidate, rng, seen, std=None, population=None, returns=[])

        def breed(variance: Tensor) -> None:
            now.std, now.returns = (variance + self.extra_std**2 * max(0, 2 * run.remaining - 1)).sqrt(), []
            noise = torch.from_numpy(rng.standard_normal((self.population, len(mean)), "float32"))
            now.population = mean + now.std * noise
            weights.copy_(now.population[0])

        breed(torch.full_like(mean, self.initial_std**2))
        for episode in run.episodes(candidate.greedy()):
            now.returns.append(float(episode.reward.sum()))
            if self.normalize_observations:
                seen.update(episode.observation)
            if len(now.returns) < self.population:
                weights.copy_(now.population[len(now.returns)])
                continue
            new_mean, variance = self.refit(now.population, torch.tensor(now.returns))
            mean.copy_(new_mean)
            # Between generations only, so that the candidates of one are judged alike.
            for network in (agent, candidate):
                network.normalizer.load_state_dict(seen.state_dict())
            run.log(std=now.std.mean())
            breed(variance)

    def refit(self, population: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the elite."""
        elite = population[returns.argsort(descending=True, stable=True)[: max(1, round(self.elite * len(returns)))]]
        return elite.mean(0), elite.var(0, correction=0)

    def footprint(self, steps: int) -> Footprint:
        return Footprint(networks=2 * self.population)

    def workload(self) -> tuple[float, float]:
        return 0, 0
