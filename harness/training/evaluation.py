"""Episodes that are no part of training, each set in an environment of its own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from harness.envs.episode_metrics import Reading
from harness.registry.experiment import Evaluation
from harness.registry.trial import derive_seed
from harness.rollout.behaviour import Behaviour
from harness.rollout.collector import Collector, Stream
from harness.rollout.inference import Inference, empty_rollout
from harness.rollout.policy import Policy, evaluation_mode
from harness.rollout.transitions import Rollout
from harness.training.context import Context
from harness.training.generators import global_generators

EPISODE_CHUNK = 1000
"""An episode of unknown length is played so many steps at a time."""


class Evaluated(NamedTuple):
    mean_return: float
    unfinished: int
    """How many episodes had to be cut short. They count with what they had come to."""
    metrics: list[Reading]


class Evaluator:
    def __init__(self, context: Context) -> None:
        self._agent, self._task, self._native = context.agent, context.task, context.native
        self._seed, self._compile, self._note = context.trial.seed, context.compile_aside, context.history.note
        self._latest: Inference | None = None

    def score(self, plan: Evaluation) -> Evaluated:
        """Plays the greedy policy on a fixed set of episodes."""
        returns, readings, unfinished = [], [], 0
        rng = np.random.default_rng(derive_seed(self._seed, "evaluation"))
        with (
            evaluation_mode(self._agent),
            global_generators(self._seed, "evaluation"),
            self._collector(self._agent.greedy(), rng) as collector,
        ):
            for number in range(plan.episodes):
                collector.reset(0, derive_seed(self._seed, "evaluation", number))
                for played in range(0, plan.max_episode_steps, EPISODE_CHUNK):
                    if episode := collector.play(0, 0, min(EPISODE_CHUNK, plan.max_episode_steps - played)):
                        returns.append(episode.total_reward)
                        readings.append(episode.metrics)
                        break
                else:
                    returns.append((actor := collector.actors[0]).episode_return)
                    readings.append(actor.metrics.reading() if actor.metrics else None)
                    unfinished += 1
        return Evaluated(float(np.mean(returns)), unfinished, [*filter(None, readings)])

    def episodes(
        self, behaviour: Policy | Behaviour, count: int, purpose: str, rng: np.random.Generator, limit: int
    ) -> list[Rollout]:
        episodes = []
        with global_generators(self._seed, f"aside {purpose}"), self._collector(behaviour, rng) as collector:
            for number in range(count):
                collector.reset(0, derive_seed(self._seed, "aside", purpose, number))
                episodes.append(collector.play_episode(limit)[0])
        return episodes

    @contextmanager
    def _collector(self, behaviour: Policy | Behaviour, rng: np.random.Generator) -> Iterator[Collector]:
        spaces = self._task.spaces
        if not (self._latest and _are_alike(behaviour, self._latest.behaviour)):  # tracing takes a tenth of a second
            self._latest = Inference(behaviour, self._agent, spaces, 1, self._compile)
        rollout = empty_rollout(behaviour, spaces, EPISODE_CHUNK)
        collector = Collector(self._task, self._native, self._latest, rollout, [Stream(rng)], self._note)
        with closing(collector):
            yield collector


def _are_alike(one: Policy | Behaviour, other: Policy | Behaviour) -> bool:
    return isinstance(one, Policy) and isinstance(other, Policy) and (one.act, one.bounds) == (other.act, other.bounds)
