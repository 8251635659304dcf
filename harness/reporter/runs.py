"""An experiment's stored trials as frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harness.store.records import Entry, Manifest, Summary
from harness.store.results import Results

_MEASURES = ["score", "eval_score", "training_score", "mean_return", "seconds", "cpu_seconds"]
_COLUMNS = ["variant", "env", "seed", "status", "steps", "episodes", *_MEASURES, "key", "cause", "workers", "mode"]


def seconds_at(steps: Any, summary: Summary) -> Any:
    return np.interp(steps, [0, *summary.curve_steps], np.array([0, *summary.curves["seconds"]], float))


@dataclass(frozen=True)
class Runs:
    manifest: Manifest
    summaries: dict[Entry, Summary]
    """Of the trials that have one."""
    random: dict[str, float]
    """By environment, where it has been measured."""

    @classmethod
    def load(cls, results: Results, name: str) -> "Runs":
        manifest = results.manifest(name)
        summaries = {entry: summary for entry in manifest.entries if (summary := results.summary(entry.key))}
        random = {env.name: anchor.mean for env in manifest.envs if (anchor := results.anchor(env.anchor))}
        random |= {env.name: env.fixed_anchors[0] for env in manifest.envs if env.fixed_anchors}
        return cls(manifest, summaries, random)

    def frame(self) -> pd.DataFrame:
        """A row for each trial that has a record."""
        rows = [
            {**dict(summary), **dict(entry), "score": self._score(entry, summary), "eval_score": summary.eval_score}
            for entry, summary in self.summaries.items()
        ]
        return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_MEASURES, float))

    def _score(self, entry: Entry, summary: Summary) -> float | None:
        score = summary.training_score
        if self.manifest.score == "evaluation":
            score = summary.evaluations[-1][1] if summary.evaluations else None
        return self.random.get(entry.env) if score is None and summary.status == "diverged" else score

    def curves(self) -> pd.DataFrame:
        """The scored return by step. A diverged run keeps its last value, or a mean would be of survivors alone."""
        rows = []
        for (entry, summary), marks in zip(self.summaries.items(), self._marks(), strict=True):
            if summary.status != "crashed":
                points = self._points(summary)
                last = points[-1][1] if points else self.random.get(entry.env)
                points += [(step, last) for step in marks if summary.status == "diverged" and step > summary.steps]
                rows += [(entry.variant, entry.env, entry.seed, *point) for point in dict(points).items()]
        return pd.DataFrame(rows, columns=["variant", "env", "seed", "step", "return"]).astype({"return": float})

    def curves_by_seconds(self) -> pd.DataFrame:
        """With seconds for `step`. A line starts once all its runs have a value, and ends with its median run.

        A shorter run keeps its last value.
        """
        curves, pieces = self.curves(), []
        summaries: dict[Any, Summary] = {
            (entry.variant, entry.env, entry.seed): summary for entry, summary in self.summaries.items()
        }
        for place, cell in curves.groupby(["variant", "env"], sort=False):
            runs = [(summaries[(*place, seed)], run) for seed, run in cell.dropna().groupby("seed")]
            end = np.median([summary.seconds for summary, _ in runs if summary.seconds] or [0])
            times = [seconds_at(run["step"].to_numpy(), summary) for summary, run in runs]
            start = max((taken[0] for taken in times), default=0)
            seconds = np.unique(np.linspace(start, max(start, end), 100))
            for taken, (_, run) in zip(times, runs, strict=True):
                returns = np.interp(seconds, taken, run["return"])
                pieces.append(pd.DataFrame({**run.iloc[0].to_dict(), "step": seconds, "return": returns}))
        return pd.concat(pieces, ignore_index=True) if pieces else curves

    def measurements(self) -> dict[str, pd.DataFrame]:
        """By title: `variant`, `env`, `seed`, and then the algorithm's own columns."""
        rows: dict[str, list[dict[str, Any]]] = {}
        for entry, summary in self.summaries.items():
            for title, measured in summary.measurements.items():
                place = {"variant": entry.variant, "env": entry.env, "seed": entry.seed}
                rows.setdefault(title, []).extend(place | row for row in measured)
        return {title: pd.DataFrame(measured) for title, measured in rows.items()}

    def _points(self, summary: Summary) -> list[tuple[int, float | None]]:
        if self.manifest.score == "training":
            return list(zip(summary.curve_steps, summary.curves["return"], strict=True))
        return list(summary.evaluations)

    def _marks(self) -> list[list[int]]:
        by_env: dict[str, set[int]] = {env.name: set() for env in self.manifest.envs}
        for entry, summary in self.summaries.items():
            if summary.status != "crashed":
                by_env[entry.env].update(step for step, _ in self._points(summary))
        ordered = {env: sorted(steps) for env, steps in by_env.items()}
        return [ordered[entry.env] for entry in self.summaries]
