"""A part of a report that only some experiments have."""

import re
from dataclasses import dataclass, replace

import pandas as pd

from harness.reporter.render.tables import Table


@dataclass(frozen=True)
class Section:
    stem: str
    """The stem of its files' names."""
    rows: pd.DataFrame | None
    table: Table
    caption: str = ""

    def as_shown(self) -> "Section":
        """Returns it with a caption that says so if the table has none of the intervals that it describes."""
        cells = (cell for _, *row in self.table.rows for cell in row)
        if "95%" not in self.caption or not self.table.rows or any(re.search(r"\[.+, .+\]", cell) for cell in cells):
            return self
        return replace(self, caption=f"{self.caption} These runs are too few for any interval.")
