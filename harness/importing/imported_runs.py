"""A run that another tool made."""

from dataclasses import dataclass, field

import numpy as np

from harness.registry.fingerprint import digest
from harness.reporter.stats.statistics import Sample
from harness.store.curves import SCORED_EPISODES, binned, curve_steps
from harness.store.records import Summary


@dataclass(frozen=True)
class ImportedRun:
    variant: str
    env: str
    seed: int
    source: str
    """The name of its file or folder."""
    score: float | None = None
    """The run's score, where neither its episodes nor its evaluations are known."""
    episodes: list[tuple[int, float]] = field(default_factory=list)
    """The step at which each episode ended, and its return, in that order."""
    evaluations: list[tuple[int, float]] = field(default_factory=list)
    """The step and the return of each evaluation, where those are known instead."""
    hyperparameters: dict[str, str] = field(default_factory=dict)
    """What its files say of how it was trained."""
    notes: list[str] = field(default_factory=list)

    @property
    def group(self) -> tuple[object, ...]:
        """Returns a value that is equal for runs that differ only in their seed."""
        return self.variant, self.env, frozenset(self.hyperparameters.items())

    @property
    def steps(self) -> int:
        return points[-1][0] if (points := self.episodes or self.evaluations) else 0

    def summary(self, budget: int, now: float) -> Summary:
        """Returns the run as a record. Runs that are to share a curve are given one `budget`."""
        ends, returns = np.reshape(self.episodes or self.evaluations, (-1, 2)).T
        marks = curve_steps(budget, self.steps) if self.steps else []
        score = _mean_of_the_last(ends, returns) if self.episodes else self.score
        summary = Summary(
            key="",
            status="finished",
            source=self.source,
            notes=self.notes,
            trial={},
            provenance={"settings": self.hyperparameters},
            ended=0,
            steps=self.steps,
            episodes=len(self.episodes),
            training_score=returns[ends == self.steps].mean() if self.evaluations else score,
            mean_return=returns.mean() if self.episodes else None,
            curve_steps=marks,
            curves={"return": binned(ends, returns, marks) if marks else []},
        )
        # The key is of the reading and not of the file, so a stored record never stands in for another reading.
        key = digest([self.variant, self.env, self.seed, summary.model_dump()])
        return summary.model_copy(update={"key": key, "ended": now})


def _mean_of_the_last(ends: Sample, returns: Sample) -> float:
    """Episodes that end on one step have no order, so where only some of them count, they count at their mean."""
    tied = ends == ends[-SCORED_EPISODES:][0]
    return float(np.where(tied, returns[tied].mean(), returns)[-SCORED_EPISODES:].mean())
