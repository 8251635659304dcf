"""A grid's scores, laid out by its hyperparameters."""

from collections.abc import Iterable

import pandas as pd

from harness.reporter.hyperparameters import Grid, column_name, is_number
from harness.reporter.render.tables import Table, with_interval
from harness.reporter.sections.section import Section
from harness.reporter.stats.scores import Scores

STEM = "sensitivity"
_SCORES = ["mean", "mean_low", "mean_high", "runs"]
_CAPTION = (
    "Mean normalized scores, each with its own 95% interval. The best of many cells tends to be overstated, so confirm "
    "it on new seeds."
)


def sensitivity(grid: Grid | None, scores: Scores) -> Section | None:
    """Returns a row for each cell. The table has a column for each value of the last hyperparameter."""
    if grid is None or not grid.cells.keys() & scores.samples.keys():
        return None
    found = scores.table.loc[list(grid.cells), _SCORES].reset_index()
    places = pd.DataFrame(list(grid.cells.values())).rename(columns=column_name)
    *others, last = grid.axes
    lines: dict[str, dict[str, str]] = {}
    for variant, place in sorted(grid.cells.items(), key=lambda cell: [grid.axes[p].index(cell[1][p]) for p in others]):
        line = lines.setdefault(", ".join(value_text(place[path]) for path in others) or "mean", {})
        line[place[last]] = with_interval(*scores.table.loc[variant, _SCORES[:3]])
    header = [", ".join(others), *(f"{last}={value_text(value)}" for value in grid.axes[last])]
    cells = [[label, *(line[value] for value in grid.axes[last])] for label, line in lines.items()]
    table = Table(f"Sensitivity to {' and '.join(grid.axes)}", header, cells, [])
    caption = _CAPTION + f" {about_confounding(grid.axes, grid.confounded)}." * bool(grid.confounded)
    return Section(STEM, pd.concat([found[["variant"]], places, found[_SCORES]], axis=1), table, caption)


def about_confounding(axes: Iterable[str], others: Iterable[str]) -> str:
    return f"These variants also differ in {', '.join(others)}, so this is not the effect of {' or '.join(axes)} alone"


def value_text(value: object) -> str:
    return f"{value:g}" if is_number(value) and isinstance(value, float) else str(value)
