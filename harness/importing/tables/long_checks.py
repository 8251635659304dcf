"""Signs that a table's rows are not what its header says: not episodes, not one run, or not seeds of one variant."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.options import Options
from harness.importing.sheets import Sheet
from harness.registry.errors import InputError

_LONG_STRETCH = 5
# What the harness's own runs.csv says of how a run went.
_OUR_MEASUREMENTS = re.compile(
    r"status|cause|steps|episodes|normalized|(eval|training)_score|(cpu_)?seconds|(mean_)?return|area"
    r"|steps_to_threshold|(last|sum)_.+"
)
WHICH = (
    "Are these evaluations? Then give --column eval_return=return, and the last one is the score. "
    "If they are training episodes, give --column episode_return=return."
)
Rows = dict[tuple[str, str, int | None], list[int]]
"""The rows of each run."""


def checked_for_evaluations(runs: list[ImportedRun], options: Options) -> list[ImportedRun]:
    """Evaluations come on a schedule. So do episodes of a fixed length, and only a time limit can rule those out."""
    import gymnasium as gym

    schedules = [np.unique(run.steps) for run in runs if run.steps is not None]
    counts, checked = Counter(schedule.tobytes() for schedule in schedules), []
    for run, schedule in zip(runs, schedules, strict=True):
        env, gaps = run.env or options.env, np.diff(schedule)
        limit = gym.registry[env].max_episode_steps if env in gym.registry else None
        if not (len(gaps) and (counts[schedule.tobytes()] > 1 or (gaps == gaps[0]).all())):
            checked.append(run)
        elif limit and gaps.sum() > limit * len(run.values):
            raise InputError(
                f"{run.path}: the rows of {run.variant or 'the run'} on {env} are {gaps.mean():,.0f} steps apart, "
                f"and an episode there has at most {limit:,}. {WHICH}"
            )
        else:
            note = f"Its rows come at regular steps, and are scored as episodes of a fixed length. {WHICH}"
            checked.append(run.noting(note))
    return checked


def about_other_columns(sheet: Sheet, others: list[str], rows_of: Rows) -> dict[tuple[str, str], list[str]]:
    """Warns of a column that sorts a variant's runs into groups, since that looks like a hyperparameter."""
    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
    if "normalized" in sheet.names:
        others = [name for name in others if not _OUR_MEASUREMENTS.fullmatch(name)]
    for name, cells in zip(sheet.names, sheet.cells, strict=True):
        if name in others and all(cells[row] == cells[rows[0]] for rows in rows_of.values() for row in rows):
            values: dict[tuple[str, str], list[str]] = defaultdict(list)
            for (variant, env, _), rows in rows_of.items():
                values[variant, env] += filter(None, [cells[rows[0]].strip()])
            for place, found in values.items():
                if 1 < len(set(found)) < len(found):
                    notes[place].append(
                        f"These count as seeds of one variant, though the column {name!r} differs among them. "
                        "If it is a hyperparameter, put it in the variant's label."
                    )
    return notes


def about_spellings(labels: set[str]) -> dict[str, str]:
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


def refuse_two_in_one(sheet: Sheet, title: str, rows: list[int], steps: list[int], values: list[float]) -> None:
    """Refuses rows that hold two runs under one seed.

    Parallel environments do end episodes on one step, so a repeated step alone shows nothing.
    """
    episodes = list(zip(steps, values, strict=True))
    if min(Counter(episodes).values()) > 1:
        again = rows[episodes.index(episodes[0], 1)]
        raise sheet.fault(again, f"every episode of {title} is there twice; this one is in row {sheet.lines[rows[0]]}.")
    starts = [0, *(n for n in range(1, len(rows)) if steps[n] < steps[n - 1]), len(rows)]
    long = [end - start for start, end in itertools.pairwise(starts) if end - start >= _LONG_STRETCH]
    if len(long) > 1 and 2 * sum(long) > len(rows):  # shuffled rows have a few long stretches by chance
        raise sheet.fault(
            rows[starts[1]], f"the steps of {title} start again. Give a second run its own seed, or sort one by step."
        )


def refuse_unnamed_groups(sheet: Sheet, others: list[str], hint: str) -> None:
    """Refuses a column of text that may be the missing one of variants or environments, under another name."""
    for name in others:
        cells = {cell.strip() for cell in sheet.column(name)} - {""}
        is_text = any(cell[0].isalpha() and cell.lower() not in ("nan", "inf", "true", "false") for cell in cells)
        # A column with another text in every row, such as a run's id, names no group.
        if is_text and 1 < len(cells) < len(sheet.lines):
            raise sheet.fault(None, f"the column {name!r} differs among rows that would be pooled.{hint}")
