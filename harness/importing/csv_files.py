"""Tables of runs, of episodes and of anchors."""

import itertools
import math
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.sheets import Sheet, read_sheet
from harness.registry.errors import InputError

Anchors = dict[str, tuple[float, float | None]]
_Run = tuple[str, str, int]
_LONG_STRETCH = 5
_RETURNS = ("return", "episode_return", "eval_return")
_WHICH = (
    "Are these evaluations? Then name the column eval_return, and the last one is the score. "
    "If they are training episodes, name it episode_return."
)


def read_runs(path: Path) -> list[ImportedRun]:
    sheet = read_sheet(path, ("variant", "env", "seed"), ("score", "step", *_RETURNS))
    given = [name for name in ("score", *_RETURNS * ("step" in sheet.columns)) if name in sheet.columns]
    if "return" in given and "score" not in given:  # beside which an evaluation is just another column
        given = ["return"]
    if len(given) != 1:
        raise InputError(
            f"{path}: the header needs score (a row a run), or step and return (an episode), or step and eval_return "
            f"(an evaluation). It has {' and '.join(given) or 'none of these'}."
        )
    (column,) = given
    seeds, values, *ends = sheet.numbers("seed", column, *["step"] * (column != "score"))
    rows_of: dict[_Run, list[int]] = {}
    for row, run in enumerate(
        zip(sheet.labels("variant"), sheet.labels("env"), sheet.whole("seed", seeds), strict=True)
    ):
        rows_of.setdefault(run, []).append(row)
    steps, runs, notes = sheet.whole("step", ends[0]) if ends else [], [], _about_other_columns(sheet, rows_of)
    spellings = _about_spellings({run[0] for run in rows_of}) | _about_spellings({run[1] for run in rows_of})
    for run, rows in rows_of.items():
        title = "{} on {}, seed {}".format(*run)
        own = [*notes[run[:2]], *(spellings[label] for label in run[:2] if label in spellings)]
        if column == "score":
            if len(rows) > 1:
                raise sheet.fault(rows[1], f"{title} is in row {sheet.lines[rows[0]]} already.")
            runs.append(ImportedRun(*run, path.name, score=values[rows[0]], notes=own))
            continue
        points = [(steps[row], values[row]) for row in rows]
        _refuse_two_in_one(sheet, title, rows, points)
        if column == "eval_return":
            own = [*own, "Scored by its last evaluation, not by its training episodes."]
            runs.append(ImportedRun(*run, path.name, evaluations=sorted(points), notes=own))
        else:
            runs.append(ImportedRun(*run, path.name, episodes=sorted(points), notes=own))
    if column == "return" and 0 in steps:
        raise sheet.fault(steps.index(0), f"no episode ends at step 0. {_WHICH}")
    return _checked_for_evaluations(path, runs) if column == "return" else runs


def _checked_for_evaluations(path: Path, runs: list[ImportedRun]) -> list[ImportedRun]:
    """Evaluations come on a schedule. So do episodes of a fixed length, and only a time limit can rule those out."""
    import gymnasium as gym

    schedules = [(run.env, tuple(dict.fromkeys(step for step, _ in run.episodes))) for run in runs]
    counts, checked = Counter(schedules), []
    for run, schedule in zip(runs, schedules, strict=True):
        limit = gym.registry[run.env].max_episode_steps if run.env in gym.registry else None
        gaps = np.diff(schedule[1])
        if not (len(gaps) and (counts[schedule] > 1 or len(set(gaps)) == 1)):
            checked.append(run)
        elif limit and gaps.sum() > limit * len(run.episodes):
            raise InputError(
                f"{path}: the rows of {run.variant} on {run.env} are {gaps.mean():,.0f} steps apart, "
                f"and an episode there has at most {limit:,}. {_WHICH}"
            )
        else:
            note = f"Its rows come at regular steps, and are scored as episodes of a fixed length. {_WHICH}"
            checked.append(replace(run, notes=[*run.notes, note]))
    return checked


def _about_other_columns(sheet: Sheet, rows_of: dict[_Run, list[int]]) -> dict[tuple[str, str], list[str]]:
    """Warns of a column that sorts a variant's runs into groups, since that looks like a hyperparameter."""
    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, cells in sheet.others.items():
        if all(cells[row] == cells[rows[0]] for rows in rows_of.values() for row in rows):
            values: dict[tuple[str, str], list[str]] = defaultdict(list)
            for (variant, env, _), rows in rows_of.items():
                values[variant, env] += filter(None, [cells[rows[0]]])
            for place, found in values.items():
                if 1 < len(set(found)) < len(found):
                    notes[place].append(
                        f"These count as seeds of one variant, though the column {name!r} differs among them. "
                        "If it is a hyperparameter, put it in the variant's label."
                    )
    return notes


def _about_spellings(labels: set[str]) -> dict[str, str]:
    """Returns a note for each label that is so like another that one run's rows may be divided between them."""
    alike: dict[str, list[str]] = defaultdict(list)
    for label in sorted(labels):
        alike[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    return {
        label: f"{' and '.join(map(ascii, group))} are spelled differently, so they are kept apart."
        for group in alike.values()
        if len(group) > 1
        for label in group
    }


def _refuse_two_in_one(sheet: Sheet, title: str, rows: list[int], episodes: list[tuple[int, float]]) -> None:
    """Refuses rows that hold two runs under one seed.

    Parallel environments do end episodes on one step, so a repeated step alone shows nothing.
    """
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
