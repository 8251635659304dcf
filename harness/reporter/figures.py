"""Learning curves, and the figures of what algorithms measured."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from harness.reporter.scores import Scores

# Colour and dashes together, for the colour-blind and for print.
_DASHES = [(), (4, 1.5), (1, 1), (5, 1, 1, 1), (8, 3)]
_COLORS = [sns.color_palette("colorblind")[i] for i in (0, 1, 2, 3, 4, 9, 5, 7, 6)]
_STYLE = {**sns.axes_style("whitegrid"), "text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92"}
_LEGEND_ROWS = 40
_MOST_PANELS = 60


def learning_curves(curves: pd.DataFrame, scores: Scores, measure: str, unit: str = "steps") -> dict[str, bytes]:
    """A panel for each environment, by file type."""
    envs, variants = list(scores.anchors.index), list(scores.table.index)
    colors, dashes = _styles(variants)
    columns = min(len(envs), 4 if len(envs) != 4 else 2)
    rows = math.ceil(len(envs) / columns)
    with _styled():
        figure = Figure((4.2 * columns, 3.2 * rows), layout="constrained")
        by_env = dict(iter(curves.dropna().groupby("env")))
        for position, env in enumerate(envs):
            axes = figure.add_subplot(rows, columns, position + 1)
            if env in by_env:
                sns.lineplot(
                    by_env[env],
                    x="step",
                    y="return",
                    hue="variant",
                    style="variant",
                    palette=colors,
                    dashes=dashes,
                    marker="o" if by_env[env]["step"].nunique() < 3 else None,
                    errorbar="se",
                    err_kws={"alpha": 0.12, "linewidth": 0},
                    legend=False,
                    ax=axes,
                )
            typical = by_env[env].groupby("step")["return"].median().min() if env in by_env else math.inf
            _frame(axes, scores.anchors["random"][env], scores.anchors["best"][env], typical)
            axes.set(title=env, xlabel=unit, ylabel=measure if position % columns == 0 else "")
        lines = [Line2D([], [], color=colors[variant], dashes=dashes[variant]) for variant in variants]
        legend_columns = math.ceil(len(variants) / _LEGEND_ROWS)
        figure.legend(lines, variants, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=legend_columns)
        return {kind: _render(figure, kind) for kind in ("png", "pdf")}


def measured_curves(rows: pd.DataFrame, x: str, names: list[str]) -> dict[str, bytes]:
    """A panel for each variant in each environment, with a line for each of the named columns."""
    panels = list(rows.groupby(["env", "variant"], sort=False))[:_MOST_PANELS]
    columns = min(len(panels), 4)
    height = math.ceil(len(panels) / columns)
    styles = list(zip(names, itertools.cycle(_COLORS), itertools.cycle(_DASHES), strict=False))
    with _styled():
        figure = Figure((max(3.6 * columns, 5.5), max(2.7 * height, 3.8)), layout="constrained")
        for position, ((env, variant), panel) in enumerate(panels):
            axes = figure.add_subplot(height, columns, position + 1)
            for name, color, dashes in styles:
                band = {"alpha": 0.12, "linewidth": 0}
                sns.lineplot(
                    x=panel[x],
                    y=panel[name].astype(float),
                    color=color,
                    dashes=dashes,
                    errorbar="se",
                    err_kws=band,
                    ax=axes,
                )
            axes.set(title=f"{variant}\n{env}", ylabel="")
            if rows[x].max() >= 1000:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        lines = [Line2D([], [], color=color, dashes=dashes) for _, color, dashes in styles]
        figure.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return {kind: _render(figure, kind) for kind in ("png", "pdf")}


def drawn_scores(rows: pd.DataFrame, setting: str, scores: Scores) -> dict[str, bytes]:
    """For each environment, the scores sorted from high to low, and the scores against the setting."""
    colors, dashes = _styles(list(scores.table.index))
    markers, by_env = dict(zip(colors, itertools.cycle("os^Dv"), strict=False)), list(rows.groupby("env", sort=False))
    with _styled():
        figure = Figure((10, 3.4 * len(by_env)), layout="constrained")
        lines = {}
        for (env, panel), (left, right) in zip(by_env, figure.subplots(len(by_env), 2, squeeze=False), strict=True):
            for variant, runs in panel.groupby("variant", sort=False):
                style = {"color": colors[str(variant)], "marker": markers[str(variant)], "markersize": 4}
                ranked = runs["score"].sort_values(ascending=False).to_numpy()
                lines[variant], *_ = left.plot(range(1, len(runs) + 1), ranked, dashes=dashes[str(variant)], **style)
                right.plot(runs[setting], runs["score"], linestyle="", alpha=0.7, **style)
            left.set(title=env, xlabel="rank", ylabel="score")
            left.xaxis.set_major_locator(MaxNLocator(integer=True))
            right.set(title=env, xlabel=setting, xscale="log")
            right.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        figure.legend(lines.values(), list(map(str, lines)), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return {kind: _render(figure, kind) for kind in ("png", "pdf")}


def _styles(variants: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Colours and dashes."""
    colors, dashes = (dict(zip(variants, itertools.cycle(kinds), strict=False)) for kinds in (_COLORS, _DASHES))
    return colors, dashes


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a label is whole in the tables
        yield


def _frame(axes: Axes, random: float, best: float, typical_low: float) -> None:
    if axes.dataLim.x1 >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    if best > random:
        # A run that ends far below random would flatten all the others.
        bottom, top = axes.dataLim.intervaly
        if bottom < (floor := 2 * min(random, typical_low) - best):
            axes.set_ylim(floor, max(top, best) + 0.03 * (best - floor))
        axes.axhline(random, color="0.5", linewidth=0.8, zorder=1)


def _render(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(file, format=kind, dpi=130, bbox_inches="tight", metadata=undated)
    return file.getvalue()
