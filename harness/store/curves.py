"""Curves of a fixed size, so that a summary is as small after a billion steps as after a thousand."""

import numpy as np
from numpy.typing import ArrayLike

POINTS = 100
SCORED_EPISODES = 100


def curve_steps(budget: int, taken: int) -> list[int]:
    """Returns each hundredth of the budget, as far as the run got."""
    marks = np.unique(np.ceil(np.arange(1, POINTS + 1) * budget / POINTS).astype(int))
    return [int(mark) for mark in marks[: np.searchsorted(marks, taken) + 1]]


def binned(steps: ArrayLike, values: ArrayLike, marks: list[int]) -> list[float | None]:
    """Returns at each mark the mean of the values since the mark before, or the previous point if there are none."""
    bins = np.searchsorted(marks[:-1], np.asarray(steps))
    totals, counts = np.bincount(bins, np.asarray(values), len(marks)), np.bincount(bins, minlength=len(marks))
    points: list[float | None] = []
    point = None
    for total, count in zip(totals, counts, strict=True):
        point = rounded(total / count) if count else point
        points.append(point)
    return points


def rounded(value: float) -> float:
    return float(f"{value:.5g}")
