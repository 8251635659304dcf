"""A chart that was exported from Weights & Biases: the x axis, and then a column named "RUN - metric" for each run."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.logs.progress import read_series
from harness.importing.naming import split_name
from harness.importing.options import Options, first_of
from harness.importing.series import STEPS, choose_returns
from harness.importing.sheets import Sheet

BOUNDS = ("__MIN", "__MAX")


def is_known(name: str) -> bool:
    return name.upper().endswith(BOUNDS)


def fits(sheet: Sheet, options: Options) -> bool:
    lines = [name for name in sheet.names if " - " in name]
    is_bare = len(lines) == len(sheet.names) - 1 > 0 and first_of(["step", *STEPS], sheet.names)
    return bool(is_bare) or any(map(is_known, lines))


def read(sheet: Sheet, options: Options) -> list[ImportedRun]:
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sheet.names:
        if " - " in name and not is_known(name):
            run, _, metric = name.rpartition(" - ")
            columns[run][metric] = name
    metric, kind = choose_returns(sheet.path, {metric: None for own in columns.values() for metric in own}, options)
    runs = []
    for name, own in columns.items():
        if metric not in own:
            continue
        if _is_averaged(sheet, own[metric]) and (": " in name or not options.column("mean_return", own)):
            raise sheet.fault(
                None,
                f"each point of {name} is a mean of several, since its __MIN and __MAX differ. A grouped chart has no "
                "seeds: turn grouping off, and export it again. If this is one run, whose points were averaged over "
                f"steps, give --column mean_return={metric}.",
            )
        axes = {axis: axis for axis in sheet.names if " - " not in axis} | own
        step = options.column("step", axes) or first_of(STEPS, axes)
        found = read_series(sheet, own[metric], kind, step and axes[step], options, is_export=True)
        place = split_name(name)
        runs.append(replace(found, column=metric, variant=place.variant[-1], env=place.env, seed=place.seed))
    return runs


def _is_averaged(sheet: Sheet, column: str) -> bool:
    bounds = [name for bound in BOUNDS if (name := first_of([column + bound], sheet.names))]
    found = sheet.numbers(column, *bounds, optional=[column, *bounds])
    return any(not np.array_equal(found[0], bound, equal_nan=True) for bound in found[1:])
