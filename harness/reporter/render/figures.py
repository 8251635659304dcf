"""Curves over training: of returns, of diagnostics, and of what algorithms measured."""

import math

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from harness.reporter.render.drawing import (
    BAND,
    MAX_BANDS,
    MAX_PANELS,
    Images,
    Styles,
    count_in_thousands,
    finish,
    line_styles,
    panels,
    styled,
)
from harness.reporter.stats.scores import Scores

_BANDS = "Bands: ± 1 standard error"


def learning_curves(curves: pd.DataFrame, scores: Scores, measure: str, unit: str = "steps") -> Images:
    """Draws a panel for each environment."""
    envs, styles = list(scores.anchors.index)[:MAX_PANELS], line_styles(scores.table.index)
    by_env = dict(iter(curves.dropna().groupby("env")))
    if not by_env:
        return {}
    with styled():
        figure, grid = panels(len(envs))
        for env, axes in zip(envs, grid, strict=True):
            if env in by_env:
                _draw_means(axes, by_env[env], "return", styles)
            typical = by_env[env].groupby("step")["return"].median().min() if env in by_env else math.inf
            random, best, is_counted = scores.anchors.loc[env, ["random", "best", "counted"]]
            _frame(axes, random, best, typical, is_counted=is_counted)
            axes.set(title=env, xlabel=unit, ylabel=measure)
        return finish(figure, styles, _BANDS if len(styles) <= MAX_BANDS else None)


def diagnostic_curves(curves: pd.DataFrame, scores: Scores) -> Images:
    """Draws a row for each quantity, and a column for each environment."""
    names, by_env = list(curves.columns[3:]), list(curves.groupby("env", sort=False))
    styles = line_styles(scores.table.index)
    if not names:
        return {}
    with styled():
        figure, grid = panels(len(names) * len(by_env), (3.5, 2.4), columns=len(by_env) if len(by_env) > 1 else 3)
        for axes, (name, (env, rows)) in zip(grid, ((name, panel) for name in names for panel in by_env), strict=True):
            _draw_means(axes, rows, name, styles)
            if 0 < 100 * rows[name].min() < rows[name].max():
                axes.set_yscale("log")
                axes.minorticks_off()
                axes.yaxis.set_major_formatter("{x:g}")
            axes.set_title(str(env), fontsize="medium", y=1)
            axes.set(xlabel="steps", ylabel=name)
        return finish(figure, styles)


def measured_curves(rows: pd.DataFrame, x: str, names: list[str]) -> Images:
    """Draws a panel for each variant in each environment, with a line for each of the named columns."""
    places, styles = list(rows.groupby(["env", "variant"], sort=False))[:MAX_PANELS], line_styles(names)
    with styled():
        figure, grid = panels(len(places), (3.9, 2.9) if len(places) > 1 else (5.5, 3.8))
        for ((env, variant), panel), axes in zip(places, grid, strict=True):
            for name, style in styles.items():
                sns.lineplot(x=panel[x], y=panel[name].astype(float), errorbar="se", err_kws=BAND, ax=axes, **style)
            axes.set(title=variant, ylabel=env)
            count_in_thousands(axes)
        return finish(figure, styles, _BANDS)


def _draw_means(axes: Axes, rows: pd.DataFrame, column: str, styles: Styles) -> None:
    """Draws each variant's mean, with a band of one standard error where a step has several rows."""
    means = rows.groupby(["variant", "step"])[column].agg(["mean", "sem"]).dropna(subset="mean").reset_index()
    points, lines = means[["step", "mean", "sem"]].to_numpy(), means.groupby("variant").indices
    for variant in filter(lines.__contains__, styles):
        (step, mean, error), style = points[lines[variant]].T, styles[variant]
        axes.plot(step, mean, marker="o" if len(step) < 3 else None, **style)
        if len(styles) <= MAX_BANDS:
            axes.fill_between(step, mean - error, mean + error, color=style["color"], **BAND)
    count_in_thousands(axes)
    axes.set_xlim(left=0)


def _frame(axes: Axes, random: float, best: float, typical_low: float, *, is_counted: bool) -> None:
    if is_counted and best > random:
        # A run that ends far below random would flatten all the others.
        bottom, top = axes.dataLim.intervaly
        if bottom < (floor := 2 * min(random, typical_low) - best):
            axes.set_ylim(floor, max(top, best) + 0.03 * (best - floor))
    if is_counted:
        axes.axhline(random, color="0.5", linewidth=0.8, zorder=1)
