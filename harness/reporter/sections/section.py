"""A part of a report that only some experiments have."""

from dataclasses import dataclass

import pandas as pd

from harness.reporter.render.tables import Table


@dataclass(frozen=True)
class Section:
    stem: str
    """The stem of its files' names."""
    rows: pd.DataFrame | None
    table: Table
    caption: str = ""
