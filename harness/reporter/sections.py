"""A part of a report that only some experiments have."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from harness.reporter.tables import Table


@dataclass(frozen=True)
class Section:
    stem: str
    """Of its files' names."""
    rows: pd.DataFrame | None
    table: Table
    caption: str = ""
    draw: Callable[[], dict[str, bytes]] = dict
    """Makes its figure, by file type."""


def common_name(labels: list[str]) -> str:
    """The whole words that the labels start with."""
    by_position = zip(*(label.replace(",", " ,").split() for label in labels), strict=False)
    words = [same[0] for same in itertools.takewhile(lambda words: len(set(words)) == 1, by_position)]
    return " ".join(words).replace(" ,", ",").rstrip(",") or labels[0]
