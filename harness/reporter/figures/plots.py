"""The calls that make figures and tables for a paper.

Each imports what it needs, since Matplotlib is slow to load and a report may have nothing new to draw.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from harness.registry.errors import InputError, unknown
from harness.reporter.figures.view import Options, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from harness.reporter.figures.findings import Findings


@dataclass(frozen=True)
class Plots:
    _findings: Findings = field(kw_only=True, repr=False, compare=False)

    def plot_curves(
        self,
        quantity: str | None = None,
        *,
        envs: Sequence[str] | None = None,
        against: Literal["steps", "cpu_seconds", "seconds"] = "steps",
        smoothing: int | None = None,
        **options: Unpack[Options],
    ) -> Figure:
        """Draws the learning curves: each variant's mean over seeds, with a band of one standard error.

        Args:
            quantity: "return", a metric or a diagnostic such as "entropy". The default is what is scored.
            envs: The environments, in their order. Each gets a panel. The default is all.
            against: What is on the horizontal axis.
            smoothing: The number of points in a centred moving mean of each run, or 1 for none. The default is about a
                twentieth of a curve.
            **options: Every plotting call takes these. `variants` chooses and orders them. `labels` and `colors` are
                dicts by the name of a variant, and `labels` also of an environment or a hyperparameter; a label may
                hold `$mathematics$`. `width` is "column" (3.25 inches), "page" (6.75) or inches, and `height` is
                inches. `legend=False` leaves that out. `axes` are Matplotlib's to draw on, one for each panel.
        """
        from harness.reporter.figures.curves import learning_curves

        return learning_curves(self._findings, View(self._findings, options, envs), quantity, against, smoothing)

    def plot_intervals(self, aggregates: Sequence[str] = ("mean", "iqm"), **options: Unpack[Options]) -> Figure:
        """Draws each variant's aggregate normalized scores, with their 95% intervals.

        Args:
            aggregates: Any of "mean", "iqm", "median" and "gap". Each gets a panel.
            **options: As for `plot_curves`.
        """
        from harness.reporter.figures.comparisons import intervals

        return intervals(self._findings, View(self._findings, options), aggregates)

    def plot_differences(self, **options: Unpack[Options]) -> Figure:
        """Draws each variant's difference from the baseline, with its interval, its verdict and any margin.

        Args:
            **options: As for `plot_curves`.
        """
        from harness.reporter.figures.comparisons import differences

        return differences(self._findings, View(self._findings, options))

    def plot_profiles(self, **options: Unpack[Options]) -> Figure:
        """Draws performance profiles: the share of each variant's runs above each normalized score.

        Args:
            **options: As for `plot_curves`.
        """
        from harness.reporter.figures.comparisons import profiles

        return profiles(self._findings, View(self._findings, options))

    def plot_sensitivity(
        self,
        hyperparameter: str | None = None,
        *,
        kind: Literal["heatmap", "curves", "scatter", "sorted"] | None = None,
        envs: Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> Figure:
        """Draws the score against a hyperparameter.

        Args:
            hyperparameter: The one on the horizontal axis. The default is a grid's last in a heat map and its first in
                curves, or the one that seeds drew.
            kind: "heatmap" or "curves" where variants set it, and the default is a heat map for a grid of two or more.
                "scatter" or "sorted" where seeds drew it, and the default is both.
            envs: The environments that get a panel each. The default is their mean, or all where seeds drew it.
            **options: As for `plot_curves`.
        """
        from harness.reporter.figures.sensitivity import sensitivity

        view = View(self._findings, options, envs)
        return sensitivity(self._findings, view, hyperparameter, kind, by_env=envs is not None)

    def plot_speed_ups(self, **options: Unpack[Options]) -> Figure:
        """Draws each method's speed-up against its number of workers, beside the ideal.

        Args:
            **options: As for `plot_curves`, but for `variants` and `colors`.
        """
        from harness.reporter.figures.speed_ups import speed_ups

        return speed_ups(self._findings, View(self._findings, options))

    def to_latex(
        self,
        path: Path | str | None = None,
        *,
        envs: Sequence[str] | None = None,
        rows: Literal["variants", "envs"] | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Returns a LaTeX table of the raw mean ± SD in each environment, beside the mean normalized score.

        It needs the package booktabs, and graphicx to shrink it if it is wider than the line.

        Args:
            path: A file to write it to as well.
            envs: The environments, in their order. The aggregate is of all of them, whichever are shown.
            rows: Which of the two go down the side. The default is the variants, unless the environments are more.
            **options: `variants` and `labels`, as for `plot_curves`. `colors` has no effect, and is taken so that one
                dict can serve a paper's figures and its table.
        """
        from harness.reporter.render.latex import raw_scores

        known = ("variants", "envs", "labels", "rows", "colors")
        for name in options.keys() - known:
            raise unknown("option of to_latex", name, known)
        if not isinstance(path, Path | str | None):
            raise InputError(f"to_latex takes a file's path first, not {path!r}. Give the rest by name, as variants=.")
        view = View(self._findings, options, envs)
        runs, scores = self._findings.runs, self._findings.scores
        source = raw_scores(runs, scores, view.all_variants, view.envs, view.labels, rows)
        if path is not None:
            Path(path).expanduser().write_text(source, encoding="utf-8")
        return source
