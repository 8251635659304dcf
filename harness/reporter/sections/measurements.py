"""What algorithms measured beside their returns, as tables."""

import re

import pandas as pd

from harness.reporter.render.tables import Table, number
from harness.reporter.sections.section import Section

PREFIX = "measured-"


def present(title: str, rows: pd.DataFrame) -> Section:
    """Returns the section for one measurement.

    Where the first column is text, the table has each of its values. Where it is a number, it has the last.
    """
    x, *names = rows.columns[3:]
    is_curve, shown = pd.api.types.is_numeric_dtype(rows[x]), rows
    if is_curve:
        shown = rows[rows[x] == rows.groupby(["variant", "env"])[x].transform("max")]
    groups = shown.astype(dict.fromkeys(names, float)).groupby(["variant", "env", x], sort=False)[names]
    means, counts = groups.mean(skipna=False).reset_index(), groups.size()
    cells = [
        [f"{variant} on {env}" if is_curve else f"{place} ({variant} on {env})", *map(number, values), str(count)]
        for (variant, env, place, *values), count in zip(means.itertuples(index=False), counts, strict=True)
    ]
    table = Table(f"{title}, mean of runs", ["Variant" if is_curve else x, *names, "Runs"], cells, [])
    if is_curve:
        table.header.insert(1, x)
        for row, place in zip(cells, means[x], strict=True):
            row.insert(1, f"{place:.12g}")
    elif len(means[["variant", "env"]].drop_duplicates()) == 1:
        table = table._replace(title=f"{title}, mean of runs on {means['env'][0]}")
        for row, place in zip(cells, means[x], strict=True):
            row[0] = str(place)
    stem = PREFIX + re.sub(r"[\W_]+", "-", title.lower()).strip("-")[:60]
    return Section(stem, rows, table)
