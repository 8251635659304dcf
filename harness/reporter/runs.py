"""An experiment's stored trials as frames."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from harness.registry.metrics import Metric
from harness.reporter.stats.scores import anchors_of
from harness.store import metrics
from harness.store.records import Anchor, Entry, Kind, Manifest, Summary
from harness.store.results import Results

RUN = ["variant", "env", "seed"]
_MEASURES = ["score", "eval_score", "training_score", "mean_return", "seconds", "cpu_seconds"]
_COLUMNS = [*RUN, "status", "steps", "episodes", *_MEASURES, "key", "cause", "workers", "mode", "drawn", "scored_from"]
Line = tuple[Entry, Any, Any]
"""A run, its steps and its values."""


def seconds_at(steps: Any, summary: Summary) -> Any:
    return np.interp(steps, [0, *summary.curve_steps], np.array([0, *summary.curves["seconds"]], float))


def cpu_share(summary: Summary) -> float | None:
    """Returns the run's CPU seconds for each wall second. A record has only their total."""
    return summary.cpu_seconds / summary.seconds if summary.cpu_seconds and summary.seconds else None


def unscored_metrics(manifest: Manifest) -> list[Metric | None]:
    """Returns the metrics beside the one that is scored. None stands for the return."""
    return [None, *manifest.extra_metrics] if manifest.metric else [*manifest.extra_metrics]


@dataclass(frozen=True)
class Runs:
    manifest: Manifest
    summaries: dict[Entry, Summary]
    """The summary of each trial that has one. Where a metric is scored, its values stand in place of the returns."""
    random: dict[str, float]
    """A random policy's score in each environment where it is known."""
    stored: dict[Entry, Summary] = field(default_factory=dict)
    """The summaries as they are on disk."""
    anchors: dict[str, Anchor] = field(default_factory=dict)

    @classmethod
    def load(cls, results: Results, experiment: str | Manifest) -> "Runs":
        manifest = results.manifest(experiment) if isinstance(experiment, str) else experiment
        summaries = {entry: summary for entry in manifest.entries if (summary := results.summary(entry.key))}
        anchors = {env.name: anchor for env in manifest.envs if (anchor := results.anchor(env.anchor))}
        return cls(manifest, {}, {}, summaries, anchors).scored_by(manifest.metric)

    def scored_by(self, metric: Metric | None) -> "Runs":
        """Returns the same runs scored by this metric, or by their return."""
        manifest, summaries = self.manifest.scored_by(metric), self.stored
        random = {env: anchor.mean for env, anchor in self.anchors.items()}
        if metric:
            covered = {env: metrics.coverage(metric, records) for env, records in self.records_by_env().items()}
            envs = {env for env, tally in covered.items() if metrics.can_be_scored(metric, tally)}
            summaries = {
                entry: metrics.in_place_of_return(metric, summary, is_scored=entry.env in envs)
                for entry, summary in self.stored.items()
            }
            means = {env: metrics.random_mean(metric, anchor) for env, anchor in self.anchors.items() if env in envs}
            random = {env: mean for env, mean in means.items() if mean is not None}
        random |= {env.name: env.given_random for env in manifest.envs if env.given_random is not None}
        random |= {env.name: env.fixed_anchors[0] for env in manifest.envs if env.fixed_anchors}
        return replace(self, manifest=manifest, summaries=summaries, random=random)

    def records_by_env(self) -> dict[str, list[Summary | Anchor]]:
        """Returns each environment's stored summaries and its anchor, with a trial that variants share once."""
        records: dict[str, dict[str, Summary | Anchor]] = {env.name: {} for env in self.manifest.envs}
        for entry, summary in self.stored.items():
            records[entry.env][summary.key] = summary
        for env, anchor in self.anchors.items():
            records[env][anchor.key] = anchor
        return {env: list(own.values()) for env, own in records.items()}

    def for_curves(self) -> "Runs":
        """Returns the runs scored by training if none has several evaluations, since a point is no curve."""
        own = [one for one in self.summaries.values() if not one.kind]
        if self.manifest.score == "evaluation" and own and all(len(one.evaluations) < 2 for one in own):
            return replace(self, manifest=self.manifest.model_copy(update={"score": "training"}))
        return self

    def frame(self) -> pd.DataFrame:
        """Returns a row for each trial that has a record. `drawn` is whether its seed drew a hyperparameter."""
        rows = [
            {**vars(summary), **vars(entry), "score": self._score(entry, summary), "eval_score": summary.eval_score}
            | {name: None for name in ("steps", "episodes") if summary.source and not getattr(summary, name)}
            | {"scored_from": self.scored_from(summary) if self.has_logged_runs else None}
            for entry, summary in self.summaries.items()
        ]
        types = dict.fromkeys(_MEASURES, "float64") | dict.fromkeys(("steps", "episodes"), "Int64") | {"drawn": bool}
        return pd.DataFrame(rows, columns=_COLUMNS).astype(types)

    @functools.cached_property
    def has_logged_runs(self) -> bool:
        """Whether any run was scored from another tool's log."""
        return any(summary.kind for summary in self.summaries.values())

    def scored_from(self, summary: Summary) -> Kind:
        """Returns what a run's score is made from. Another tool's log leaves no choice."""
        return summary.kind or ("evaluations" if self.manifest.score == "evaluation" else "episodes")

    def scale(self) -> pd.DataFrame:
        """Returns the anchors that a report of these runs has."""
        best = {env.name: env.fixed_anchors[1] for env in self.manifest.envs if env.fixed_anchors}
        return anchors_of(self.frame(), [env.name for env in self.manifest.envs], self.random, best, self.manifest.sign)

    @property
    def has_imports(self) -> bool:
        return any(summary.source for summary in self.summaries.values())

    def configs(self) -> dict[str, dict[str, Any]]:
        """Returns each variant's recorded config in each environment. An imported run has none."""
        configs: dict[str, dict[str, Any]] = {variant: {} for variant in self.manifest.variants}
        for entry, summary in self.summaries.items():
            if not summary.source:
                configs[entry.variant][entry.env] = summary.trial["algorithm"]
        return configs

    def identical_variants(self) -> set[str]:
        """Returns the variants that ended as the baseline did, in every environment and seed that both have."""
        endings: dict[str, dict[tuple[str, int], object]] = defaultdict(dict)
        for entry, summary in self.summaries.items():
            if summary.outcome:
                # The digest is of training alone, and an outside trainer's has no weights.
                ending = summary.outcome, summary.training_score, summary.evaluations[-1:]
                endings[entry.variant][entry.env, entry.seed] = ending
        usual = endings.pop(self.manifest.baseline, {})
        return {name for name, own in endings.items() if {own[at] == usual[at] for at in own.keys() & usual} == {True}}

    def _score(self, entry: Entry, summary: Summary) -> float | None:
        score = summary.training_score
        if self.manifest.score == "evaluation" and not summary.kind:
            score = summary.evaluations[-1][1] if summary.evaluations else None
        return self.random.get(entry.env) if score is None and summary.status == "diverged" else score

    def curves(self, lines: list[Line] | None = None) -> pd.DataFrame:
        """Returns the lines by step, in the column `return`. By default they are of what is scored."""
        return _frame(self.lines if lines is None else lines)

    @functools.cached_property
    def lines(self) -> list[Line]:
        """What is scored, by step.

        A diverged run keeps its last value, or a random policy's if it had none. Otherwise a mean would be of the
        survivors alone.
        """
        points = {entry: self._points(one) for entry, one in self.summaries.items() if one.status != "crashed"}
        marks: dict[str, set[int]] = defaultdict(set)
        for entry, own in points.items():
            marks[entry.env].update(own)
        for entry, own in points.items():
            if (summary := self.summaries[entry]).status == "diverged":
                known = {step: value for step, value in own.items() if value is not None}
                last = list(known.values())[-1] if known else self.random.get(entry.env)
                own |= {step: last for step in sorted(marks[entry.env]) if step > summary.steps and step not in known}
        return [(entry, np.array(list(own), int), np.array(list(own.values()), float)) for entry, own in points.items()]

    def _points(self, summary: Summary) -> dict[int, float | None]:
        if self.manifest.score == "training" or summary.kind:
            return dict(zip(summary.curve_steps, summary.curves["return"], strict=True))
        return dict(summary.evaluations)

    @property
    def diagnostic_names(self) -> list[str]:
        return sorted({name for summary in self.summaries.values() for name in summary.curves} - {"return", "seconds"})

    def diagnostic_lines(self, name: str) -> list[Line]:
        """Returns a diagnostic by step. A diverged run counts as far as it got, since that may show the cause."""
        return [
            (entry, np.array(summary.curve_steps, int), np.array(summary.curves[name], float))
            for entry, summary in self.summaries.items()
            if summary.status != "crashed" and name in summary.curves
        ]

    @property
    def timed(self) -> dict[Entry, Summary]:
        """The runs that have a curve of their wall seconds."""
        return {entry: one for entry, one in self.summaries.items() if "seconds" in one.curves}

    @property
    def needs_wall_clock(self) -> bool:
        """Whether CPU seconds, which a busy machine does not stretch, are unknown or hide what processes gain."""
        return any(not cpu_share(summary) or summary.processes > 1 for summary in self.timed.values())

    def curves_by_seconds(self, lines: list[Line] | None = None, *, cpu: bool = False) -> pd.DataFrame:
        """Returns the curves with seconds for `step`: of the wall clock, or of the CPU, which is its share of those.

        A line starts once all its runs have a value, and ends with its median run. A shorter run keeps its last value.
        """
        cells: dict[tuple[str, str], list[Line]] = defaultdict(list)
        for entry, steps, returns in self.lines if lines is None else lines:
            summary, known = self.summaries[entry], np.isfinite(returns)
            share = cpu_share(summary) if cpu else 1
            if known.any() and share and "seconds" in summary.curves:
                times = share * seconds_at(steps[known], summary)
                cells[entry.variant, entry.env].append((entry, times, returns[known]))
        timed = []
        for cell in cells.values():
            start, end = max(times[0] for _, times, _ in cell), np.median([times[-1] for _, times, _ in cell])
            seconds = np.unique(np.linspace(start, max(start, end), 100))
            timed += [(entry, seconds, np.interp(seconds, times, returns)) for entry, times, returns in cell]
        return _frame(timed)

    def measurements(self) -> dict[str, pd.DataFrame]:
        """Returns a frame for each title, of `variant`, `env`, `seed`, and then the algorithm's own columns."""
        rows: dict[str, list[dict[str, Any]]] = {}
        for entry, summary in self.summaries.items():
            for title, measured in summary.measurements.items():
                place = {"variant": entry.variant, "env": entry.env, "seed": entry.seed}
                rows.setdefault(title, []).extend(place | row for row in measured)
        return {title: pd.DataFrame(measured) for title, measured in rows.items()}


def _frame(lines: Iterable[Line]) -> pd.DataFrame:
    lines = list(lines)
    runs = pd.DataFrame([(entry.variant, entry.env, entry.seed) for entry, *_ in lines], columns=RUN)
    frame = runs.take(np.repeat(runs.index, [len(steps) for _, steps, _ in lines] or 0)).reset_index(drop=True)
    frame["step"] = np.concatenate([np.zeros(0, int), *(steps for _, steps, _ in lines)])
    frame["return"] = np.concatenate([np.zeros(0), *(values for *_, values in lines)])
    return frame
