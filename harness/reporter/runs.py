"""An experiment's stored trials as frames."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.store.records import Entry, Manifest, Summary
from harness.store.results import Results

_MEASURES = ["score", "eval_score", "training_score", "seconds", "cpu_seconds"]
_COLUMNS = ["variant", "env", "seed", "status", "steps", "episodes", *_MEASURES, "key", "cause"]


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
