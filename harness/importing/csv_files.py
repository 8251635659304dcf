"""Tables of runs, of episodes and of anchors."""

import itertools
import math
from collections import Counter
from pathlib import Path

from harness.importing.foreign import ForeignRun
from harness.importing.sheets import Sheet, read_sheet
from harness.registry.errors import InputError

Anchors = dict[str, tuple[float, float | None]]
_LONG_STRETCH = 5


def read_runs(path: Path) -> list[ForeignRun]:
    sheet = read_sheet(path, ("variant", "env", "seed"), ("score", "step", "return"))
    has_episodes = {"step", "return"} <= sheet.columns.keys()
    if has_episodes == ("score" in sheet.columns):
        fault = "has both" if has_episodes else "has neither"
        raise InputError(f"{path}: the header needs score (a row a run), or step and return (an episode). It {fault}.")
    seeds, *values = sheet.numbers("seed", *(("step", "return") if has_episodes else ("score",)))
    rows_of: dict[tuple[str, str, int], list[int]] = {}
    for row, run in enumerate(
        zip(sheet.labels("variant"), sheet.labels("env"), sheet.whole("seed", seeds), strict=True)
    ):
        rows_of.setdefault(run, []).append(row)
    steps, runs = sheet.whole("step", values[0]) if has_episodes else [], []
    for run, rows in rows_of.items():
        title = "{} on {}, seed {}".format(*run)
        if has_episodes:
            episodes = [(steps[row], values[1][row]) for row in rows]
            _refuse_two_in_one(sheet, title, rows, episodes)
            runs.append(ForeignRun(*run, path.name, episodes=sorted(episodes)))
        elif len(rows) > 1:
            raise sheet.fault(rows[1], f"{title} is in row {sheet.lines[rows[0]]} already.")
        else:
            runs.append(ForeignRun(*run, path.name, score=values[0][rows[0]]))
    return runs


def _refuse_two_in_one(sheet: Sheet, title: str, rows: list[int], episodes: list[tuple[int, float]]) -> None:
    """Parallel environments do end episodes on one step, so a repeated step alone shows nothing."""
    if min(Counter(episodes).values()) > 1:
        again = rows[episodes.index(episodes[0], 1)]
        raise sheet.fault(again, f"every episode of {title} is there twice; this one is in row {sheet.lines[rows[0]]}.")
    starts = [0, *(n for n in range(1, len(rows)) if episodes[n][0] < episodes[n - 1][0]), len(rows)]
    long = [end - start for start, end in itertools.pairwise(starts) if end - start >= _LONG_STRETCH]
    if len(long) > 1 and 2 * sum(long) > len(rows):  # shuffled rows have a few long stretches by chance
        raise sheet.fault(
            rows[starts[1]], f"the steps of {title} start again. Give a second run its own seed, or sort one by step."
        )


def read_anchors(path: Path) -> Anchors:
    sheet, anchors = read_sheet(path, ("env", "random"), ("best",)), Anchors()
    randoms, *bests = sheet.numbers(*list(sheet.columns)[1:], optional=["best"])
    for row, (env, random) in enumerate(zip(sheet.labels("env"), randoms, strict=True)):
        best = bests[0][row] if bests else math.nan
        if env in anchors:
            raise sheet.fault(row, f"{env} has anchors already.")
        if best <= random:
            raise sheet.fault(row, f"the best score of {env} is not above the random one.")
        anchors[env] = random, None if math.isnan(best) else best
    return anchors
