"""A part of a report that only some experiments have."""

from collections.abc import Callable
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
    draw: Callable[[], dict[str, bytes]] = dict
    """The function that draws its figure, and returns it by file type."""
