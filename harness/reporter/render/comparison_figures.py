"""Figures of final scores."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, NullFormatter

from harness.reporter.render.drawing import (
    COLORS,
    MAX_BANDS,
    MAX_VARIANTS,
    Images,
    Styles,
    finish,
    line_styles,
    panels,
    short,
    styled,
)
from harness.reporter.stats.scores import Scores
from harness.reporter.stats.statistics import profile, profile_band

_MARKS = {"better": ("^", COLORS[0]), "worse": ("v", COLORS[3]), "identical": ("s", "0.45")}
_MARKS["equivalent"] = ("D", COLORS[2])


def forest(verdicts: pd.DataFrame, baseline: str, interval: str = "95% interval") -> Images:
    rows = verdicts.head(MAX_VARIANTS)
    label = f"difference in normalized score from {short(baseline)}, with its {interval}"
    with styled():
        figure, (axes,) = panels(1, (6.5, 1.1 + 0.36 * len(rows)))
        for height, (_, row) in enumerate(rows.iterrows()):
            marker, color = _MARKS.get(row["verdict"], ("o", "0.45"))
            axes.plot([row["difference_low"], row["difference_high"]], [height, height], color=color)
            axes.plot(row["difference"], height, marker=marker, color=color, markersize=7)
            axes.text(1.02, height, row["verdict"], color=color, va="center", transform=axes.get_yaxis_transform())
        axes.axvline(0, color="0.2", linewidth=0.8)
        axes.set_yticks(range(len(rows)), list(map(short, rows["variant"])))
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=label)
        return finish(figure)


def profiles(scores: Scores) -> Images:
    styles = {variant: style for variant, style in line_styles(scores.table.index).items() if variant in scores.samples}
    if not styles:
        return {}
    pooled = np.concatenate([sample for variant in styles for sample in scores.samples[variant].by_env])
    # A few runs far outside the anchors would squeeze all the others.
    low, high = np.quantile(pooled, [0.05, 0.95])
    thresholds = np.linspace(np.clip(low, -1, 0) - 0.02, max(high, 1) + 0.02, 300)
    with styled():
        figure, (axes,) = panels(1, (6.5, 3.8))
        for variant, style in styles.items():
            own = scores.samples[variant]
            axes.plot(thresholds, profile(own.by_env, thresholds), **style)
            if len(styles) > MAX_BANDS:
                continue
            below, above = profile_band(own.by_env, thresholds, by_seed=own.by_seed)
            axes.fill_between(
                thresholds, below, above, color=style["color"], alpha=0.4 / (2 + len(styles)), linewidth=0
            )
        axes.set(xlabel="normalized score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        return finish(figure, styles, "Bands: pointwise 95% intervals" if len(styles) <= MAX_BANDS else None)


def drawn_scores(rows: pd.DataFrame, hyperparameter: str, scores: Scores) -> Images:
    """Draws each environment's scores sorted from high to low, and against the drawn hyperparameter."""
    marked = zip(line_styles(scores.table.index).items(), itertools.cycle("os^D"), strict=False)
    styles: Styles = {name: style | {"marker": marker, "markersize": 4} for (name, style), marker in marked}
    by_env = list(rows[rows["variant"].isin(styles)].groupby("env", sort=False))
    if not by_env:
        return {}
    with styled():
        figure, grid = panels(2 * len(by_env), (5, 3.4), columns=2)
        for (env, panel), left, right in zip(by_env, grid[::2], grid[1::2], strict=True):
            for variant, runs in panel.groupby("variant", sort=False):
                style = styles[str(variant)]
                left.plot(range(1, len(runs) + 1), runs["score"].sort_values(ascending=False).to_numpy(), **style)
                right.scatter(
                    runs[hyperparameter], runs["score"], 16, color=style["color"], marker=style["marker"], alpha=0.7
                )
            left.set(title=env, xlabel="rank", ylabel="score")
            left.xaxis.set_major_locator(MaxNLocator(integer=True))
            right.set(title=env, xlabel=hyperparameter, xscale="log")
            right.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        return finish(figure, {name: style for name, style in styles.items() if name in set(rows["variant"])})
