"""What figures are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from harness.registry.errors import InputError
from harness.reporter.hyperparameters import Hyperparameters
from harness.reporter.runs import Runs
from harness.reporter.stats.scores import Scores


class NothingToDrawError(InputError):
    """These results have no such figure. A call says why, and a report leaves the file out."""


@dataclass(frozen=True)
class Findings:
    runs: Runs
    scores: Scores
    hyperparameters: Hyperparameters
    rows: dict[str, pd.DataFrame]
    """The rows of each section that the report has, by its stem."""

    @property
    def names(self) -> list[str]:
        """All that a label can be given to."""
        manifest = self.runs.manifest
        methods = list(self.rows["speed-up"]["method"]) if "speed-up" in self.rows else []
        paths = self.hyperparameters.paths
        return list(dict.fromkeys([*manifest.variants, *(env.name for env in manifest.envs), *paths, *methods]))

    def check_aggregated(self, variants: Iterable[str]) -> None:
        if not self.scores.samples.keys() & variants:
            why = "a report of raw scores has none" if self.runs.manifest.raw else "see the results' notes for why"
            raise NothingToDrawError(f"None of these variants has a normalized score over all environments: {why}.")
