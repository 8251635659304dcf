"""A part of a report that only some experiments have."""

import itertools
from dataclasses import dataclass, field

import pandas as pd

from harness.reporter.tables import Table


@dataclass(frozen=True)
class Section:
    stem: str
    """Of its files' names."""
    rows: pd.DataFrame
    table: Table
    caption: str = ""
    figures: dict[str, bytes] = field(default_factory=dict)


def common_name(labels: list[str]) -> str:
    """The whole words that the labels start with."""
    by_position = zip(*(label.replace(",", " ,").split() for label in labels), strict=False)
    words = [same[0] for same in itertools.takewhile(lambda words: len(set(words)) == 1, by_position)]
    return " ".join(words).replace(" ,", ",").rstrip(",") or labels[0]
