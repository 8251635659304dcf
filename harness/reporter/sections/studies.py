"""What a search tried: its candidates, its history, and the hyperparameters that mattered."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from harness.reporter.render.drawing import COLORS, Images, finish, panels, styled
from harness.reporter.render.tables import Table, decimal, number
from harness.reporter.sections.section import Section
from harness.reporter.stats.importance import MATTERS, importance
from harness.reporter.stats.significance import LEVEL
from harness.store.records import StudyRecord

STEMS = ("candidates", "history", "importance", "slices")
_MARKS: dict[str, dict[str, Any]] = {
    "complete": {"color": COLORS[0], "marker": "o"},
    "pruned": {"color": "0.55", "marker": "x"},
    "winner": {"color": COLORS[3], "marker": "*", "markersize": 12},
}
_CAPTION = (
    "Values are mean normalized scores on the search's own seeds and anchors, so they flatter the winner: only the "
    "tables above are of seeds that it never saw. Candidate 0 is the untuned one. The best were run again on new seeds."
)
_IMPORTANCE_CAPTION = (
    "A hyperparameter's share is of the variance in the candidates' values: the part that it explains and the others "
    f"do not, in an additive regression. It is given only where a permutation test finds it, at {LEVEL:.0%} after "
    'Holm\'s correction. "Cannot tell yet" is not "does not matter", and this holds only within the ranges searched.'
)


def studies(records: Sequence[StudyRecord]) -> Iterator[Section]:
    if not records:
        return
    rows = [
        {"number": one.number, "state": one.state, "value": one.value, **one.settings}
        | {"second_value": one.second_value, "variant": study.variant}
        for study in records
        for one in study.candidates
    ]
    frame = pd.DataFrame(rows, dtype=object)
    frame = frame[sorted(frame.columns, key=lambda name: name in ("second_value", "variant"))]
    best = [
        [f"{study.variant}, {one.number}{' (won)' * (one.number == study.winner)}", decimal(one.value), again]
        for study in records
        for one in study.candidates
        if (again := decimal(np.nan if one.second_value is None else one.second_value)) != "-" or not one.number
    ]
    yield Section(STEMS[0], frame, Table("Best candidates", ["Candidate", "Value", "On new seeds"], best, []), _CAPTION)
    searched = [
        [f"{study.variant}: {path}", where, *(_text(study.candidates[n].settings[path]) for n in (0, study.winner))]
        for study in records
        for path, where in study.space.items()
    ]
    table = Table("Hyperparameters searched", ["Hyperparameter", "Range", "Untuned", "Tuned"], searched, [])
    yield Section(STEMS[1], None, table, "", lambda: _history(records))
    shares = pd.DataFrame([{"variant": study.variant, **row} for study in records for row in importance(study)])
    cells = [
        [f"{variant}: {path}", decimal(share), "-" if np.isnan(p) else f"{p:.2g}", verdict]
        for variant, path, share, p, verdict in shares.itertuples(index=False)
    ]
    table = Table("Importance", ["Hyperparameter", "Share", "p", "Verdict"], cells, [])
    yield Section(STEMS[2], shares, table, _IMPORTANCE_CAPTION, lambda: _importance(shares))
    yield Section(STEMS[3], None, Table("Values against each hyperparameter", [], [], []), "", lambda: _slices(records))


def _text(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)


def _history(records: Sequence[StudyRecord]) -> Images:
    with styled():
        figure, grid = panels(len(records), (5.5, 3.4))
        for study, axes in zip(records, grid, strict=True):
            complete = [one.value if one.state == "complete" else np.nan for one in study.candidates]
            axes.step(range(len(complete)), np.fmax.accumulate(complete), where="post", color=COLORS[0], linewidth=1)
            _scatter(axes, study, range(len(complete)))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set(title=study.variant, xlabel="candidate", ylabel="value")
        return finish(figure, _legend())


def _importance(shares: pd.DataFrame) -> Images:
    found = [(variant, own) for variant, own in shares.groupby("variant", sort=False) if MATTERS in set(own["verdict"])]
    if not found:
        return {}
    with styled():
        figure, grid = panels(len(found), (5.5, 1.2 + 0.35 * max(len(own) for _, own in found)), columns=1)
        for (variant, own), axes in zip(found, grid, strict=True):
            bars = axes.barh(own["setting"], own["importance"].fillna(0), color=COLORS[0])
            axes.bar_label(bars, own["verdict"].replace(MATTERS, ""), padding=4, color="0.45")
            axes.invert_yaxis()
            axes.set(title=variant, xlabel="share of the variance in values", xlim=(0, 1))
        return finish(figure)


def _slices(records: Sequence[StudyRecord]) -> Images:
    slices = [(study, *item) for study in records for item in study.space.items()]
    with styled():
        figure, grid = panels(len(slices), (3.8, 3))
        for (study, path, where), axes in zip(slices, grid, strict=True):
            places: list[Any] = [one.settings[path] for one in study.candidates]
            if where.startswith("["):
                choices = sorted(
                    set(places), key=lambda value: (0, value) if type(value) in (int, float) else (1, str(value))
                )
                places = list(map(choices.index, places))
                axes.set_xticks(range(len(choices)), list(map(str, choices)))
            elif where.startswith("log:"):
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(places) < 30 * min(places) else (1,)))
                axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
            _scatter(axes, study, places)
            axes.set(title=study.variant, xlabel=path, ylabel="value")
        return finish(figure, _legend())


def _scatter(axes: Axes, study: StudyRecord, places: Sequence[float]) -> None:
    for kind, style in _legend().items():
        chosen = [one for one in study.candidates if kind == ("winner" if one.number == study.winner else one.state)]
        axes.plot([places[one.number] for one in chosen], [one.value for one in chosen], **style)


def _legend() -> dict[str, dict[str, Any]]:
    return {kind: {"linestyle": "", **mark} for kind, mark in _MARKS.items()}
