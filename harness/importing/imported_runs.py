"""A run that another tool made, and how it is scored."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from harness.registry.fingerprint import digest
from harness.store.curves import SCORED_EPISODES, binned
from harness.store.records import Kind, Summary


@dataclass(frozen=True, eq=False)
class ImportedRun:
    """What a reader found. It leaves the variant, the environment and the seed unset where its file is silent."""

    path: Path
    kind: Kind
    column: str
    """The tool's name for the values."""
    values: NDArray[np.float64]
    steps: NDArray[np.int64] | None = None
    """The environment's step at each value, in rising order, if that is known."""
    variant: str = ""
    env: str = ""
    seed: int | None = None
    seed_is_known: bool = True
    """False where another number, such as a folder's, stands in for the seed."""
    hyperparameters: dict[str, str] = field(default_factory=dict)
    """What its files say of how it was trained."""
    has_monitor_logs: bool = False
    """Whether its folder has Monitor logs. It is then named as they are, whichever file was read."""
    notes: list[str] = field(default_factory=list)

    @property
    def points(self) -> list[tuple[int, float]]:
        return [] if self.steps is None else list(zip(self.steps.tolist(), self.values.tolist(), strict=True))

    @property
    def last_step(self) -> int:
        return int(self.steps[-1]) if self.steps is not None and len(self.steps) else 0

    @property
    def score(self) -> float | None:
        """Returns the mean of the last 100 episodes. Any other value is a mean already, so the last is the score."""
        if not len(self.values):
            return None
        count = SCORED_EPISODES if self.kind == "episodes" else 1
        ends = np.arange(len(self.values)) if self.steps is None else self.steps
        # Values at one step have no order, so where only some of them count, they count at their mean.
        tied = ends == ends[-count:][0]
        return float(np.where(tied, self.values[tied].mean(), self.values)[-count:].mean())

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def until(self, step: int) -> Self:
        """Returns the run without its points after this step."""
        if self.steps is None:
            return self
        return replace(self, steps=self.steps[self.steps <= step], values=self.values[self.steps <= step])

    def summary(self, source: str, grid: list[int], now: float) -> Summary:
        """Returns the run as a record, with its curve at the steps of `grid`, as far as the run got."""
        marks = grid[: np.searchsorted(grid, self.last_step) + 1] if self.last_step else []
        score, has_episodes = self.score, self.kind == "episodes" and len(self.values) > 0
        summary = Summary(
            key="",
            status="finished",
            source=source,
            scored_from=self.kind,
            notes=self.notes,
            trial={},
            provenance={"settings": self.hyperparameters, "column": self.column},
            ended=0,
            steps=self.last_step,
            episodes=len(self.values) if has_episodes else 0,
            training_score=score,
            mean_return=self.values.mean() if has_episodes else None,
            evaluations=[(self.last_step, score)] if self.kind == "evaluations" and score is not None else [],
            curve_steps=marks,
            curves={"return": binned(self.steps, self.values, marks) if marks and self.steps is not None else []},
        )
        # The key is of the reading and not of the file, so a stored record never stands in for another reading.
        key = digest([self.variant, self.env, self.seed, summary.model_dump()])
        return summary.model_copy(update={"key": key, "ended": now})
