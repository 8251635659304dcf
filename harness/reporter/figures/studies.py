"""Figures of a search: its history, and the hyperparameters that mattered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.reporter.figures.canvas import Canvas, canvas
from harness.reporter.figures.findings import Findings, NothingToDrawError
from harness.reporter.figures.styles import COLORS
from harness.reporter.figures.view import View
from harness.reporter.hyperparameters import levels
from harness.reporter.stats.importance import MATTERS
from harness.store.records import StudyRecord

_MARKS: dict[str, dict[str, Any]] = {
    "complete": {"color": COLORS[0], "marker": "o"},
    "pruned": {"color": "0.55", "marker": "x"},
    "winner": {"color": COLORS[3], "marker": "*", "markersize": 8},
}


def history(findings: Findings, view: View) -> Figure:
    records = findings.runs.manifest.studies
    with canvas(view, len(records)) as drawing:
        for study, axes in zip(records, drawing.panels, strict=True):
            complete = [one.value if one.state == "complete" else np.nan for one in study.candidates]
            (best,) = axes.step(range(len(complete)), np.fmax.accumulate(complete), where="post", color=COLORS[0])
            _scatter(drawing, axes, study, range(len(complete)))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        drawing.add_to_legend(best, "best so far")
        drawing.share("y", drawing.panels)
        drawing.label("candidate", "value")
    return drawing.figure


def importance(findings: Findings, view: View) -> Figure:
    by_variant = findings.rows["importance"].groupby("variant", sort=False)
    if not (found := [(str(variant), own) for variant, own in by_variant if MATTERS in set(own["verdict"])]):
        raise NothingToDrawError("No hyperparameter was found to matter.")
    with canvas(view, len(found), columns=1, is_wide=False) as drawing:
        drawing.panel_height = 0.2 + 0.18 * max(len(own) for _, own in found)
        for (variant, own), axes in zip(found, drawing.panels, strict=True):
            bars = axes.barh(own["setting"], own["importance"].fillna(0), color=COLORS[0])
            axes.bar_label(bars, own["verdict"].replace(MATTERS, ""), padding=4, color="0.45")
            axes.set_yticks(range(len(own)), [drawing.text(path, 1.6) for path in own["setting"]])
            axes.invert_yaxis()
            axes.grid(visible=False, axis="y")
            axes.set(title=drawing.text(variant, 1.8), xlim=(0, 1))
        drawing.label_below("share of the variance in values")
    return drawing.figure


def slices(findings: Findings, view: View) -> Figure:
    searched = [(study, *item) for study in findings.runs.manifest.studies for item in study.space.items()]
    with canvas(view, len(searched)) as drawing:
        for (study, path, where), axes in zip(searched, drawing.panels, strict=True):
            places: list[Any] = [one.settings[path] for one in study.candidates]
            if where.startswith("["):
                places = [str(place) if isinstance(place, list) else place for place in places]
                choices = levels(places)
                places = list(map(choices.index, places))
                axes.set_xticks(range(len(choices)), [drawing.text(str(choice), 0.6) for choice in choices])
            _scatter(drawing, axes, study, places)
            if where.startswith("log:"):
                drawing.log_x(axes)
            axes.set_xlabel(drawing.text(path))
        drawing.share("y", drawing.panels)
        drawing.label(y="value")
    return drawing.figure


def _scatter(drawing: Canvas, axes: Axes, study: StudyRecord, places: Sequence[float]) -> None:
    for kind, mark in _MARKS.items():
        chosen = [one for one in study.candidates if kind == ("winner" if one.number == study.winner else one.state)]
        (points,) = axes.plot([places[one.number] for one in chosen], [one.value for one in chosen], ls="", **mark)
        if chosen:
            drawing.add_to_legend(points, kind)
    axes.set_title(drawing.text(study.variant))
