"""A table with a row for each run, episode or evaluation, whose columns say which run that is of."""

import itertools
import unicodedata
from collections import Counter, defaultdict

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.options import VALUE_ROLES, Options, first_of
from harness.importing.series import RETURNS, STEPS, NoReturnsError, choose_returns, is_wanted, listed
from harness.importing.sheets import Sheet
from harness.registry.errors import InputError
from harness.store.records import Kind

# The second names are those of recent papers' files.
_NAMES = {"variant": ("variant", "exp_name"), "env": ("env", "env_name"), "seed": ("seed",), "step": ("step", *STEPS)}
_METRIC, _VALUE, _USUAL_METRIC = "metric", "value", "avg_return"
KNOWN = {"return", _METRIC, _VALUE, *(name.casefold() for names in _NAMES.values() for name in names)}
_LONG_STRETCH = 5
_WHICH = (
    "Are these evaluations? Then give --column eval_return=return, and the last one is the score. "
    "If they are training episodes, give --column episode_return=return."
)
_Rows = dict[tuple[str, str, int | None], list[int]]
"""The rows of each run."""


def fits(sheet: Sheet, options: Options) -> bool:
    roles = _roles(sheet, options)
    has_ours = first_of(["return", *VALUE_ROLES, _METRIC], sheet.names) and not first_of(RETURNS, sheet.names)
    return bool(has_ours or roles.keys() & {"variant", "env"} or ("seed" in roles and "step" in roles)) or (
        "seed" in roles and options.values(sheet.names) is not None
    )


def read(sheet: Sheet, options: Options) -> list[ImportedRun]:
    roles = _roles(sheet, options)
    sheet, column, name, kind = _results(sheet, roles, options)
    is_unsure = kind is None
    kind = kind or "episodes"
    if not is_wanted(kind, options):
        raise NoReturnsError(f"{sheet.path} has no returns of {options.score}, only {name}. Leave out --score.")
    if kind == "scores":
        roles.pop("step", None)
    if lacking := {"seed" if kind == "scores" else "step"} - roles.keys():
        raise sheet.fault(
            None, "the header lacks {0}. If another column is that, give --column {0}=NAME.".format(*lacking)
        )

    counted = [roles[role] for role in ("seed", "step") if role in roles]
    values, *counts = sheet.numbers(column, *counted)
    whole = {name: sheet.whole(name, numbers) for name, numbers in zip(counted, counts, strict=True)}
    labels = [sheet.labels(roles[role]) if role in roles else itertools.repeat("") for role in ("variant", "env")]
    seeds = whole[roles["seed"]].tolist() if "seed" in roles else [None] * len(values)
    rows_of: _Rows = defaultdict(list)
    for row, place in enumerate(zip(*labels, seeds, strict=False)):
        rows_of[place].append(row)
    others = [other for other in dict.fromkeys(sheet.names) if other not in ("", column, *roles.values())]
    _refuse_unnamed_runs(sheet, roles, others, rows_of, options)

    runs, notes = [], _about_other_columns(sheet, others, rows_of)
    spellings = _about_spellings({place[0] for place in rows_of}) | _about_spellings({place[1] for place in rows_of})
    for (variant, env, seed), rows in rows_of.items():
        title = f"{variant or 'the run'}{f' on {env}' * bool(env)}{f', seed {seed}' * (seed is not None)}"
        own = [*notes[variant, env], *(spellings[label] for label in (variant, env) if label in spellings)]
        found, steps = values[rows], whole[roles["step"]][rows] if "step" in roles else None
        if steps is None and len(rows) > 1:
            raise sheet.fault(rows[1], f"{title} is in row {sheet.lines[rows[0]]} already.{_hint(roles)}")
        if steps is not None:
            _refuse_two_in_one(sheet, title, rows, steps.tolist(), found.tolist())
            if is_unsure and not steps.all():
                raise sheet.fault(rows[steps.argmin()], f"no episode ends at step 0. {_WHICH}")
            if kind != "episodes" and "seed" not in roles and len(set(steps)) < len(steps):
                raise sheet.fault(
                    None, f"{title} has several rows at one step, and the header lacks seed.{_hint(roles)}"
                )
            order = np.lexsort((found, steps))
            found, steps = found[order], steps[order]
        runs.append(ImportedRun(sheet.path, kind, name, found, steps, variant, env, seed, notes=own))
    return _checked_for_evaluations(runs, options) if is_unsure else runs


def _roles(sheet: Sheet, options: Options) -> dict[str, str]:
    found = {role: options.column(role, sheet.names) or first_of(names, sheet.names) for role, names in _NAMES.items()}
    return {role: name for role, name in found.items() if name}


def _hint(roles: dict[str, str]) -> str:
    flags = [f"--column {role}=NAME" for role in ("variant", "env", "seed") if role not in roles]
    return f" If another column tells the runs apart, give {' or '.join(flags)}." if flags else ""


def _results(sheet: Sheet, roles: dict[str, str], options: Options) -> tuple[Sheet, str, str, Kind | None]:
    """Returns the rows to read, their column of results, the name of those, and what they are, if that is said."""
    metric, value = (first_of([name], sheet.names) for name in (_METRIC, _VALUE))
    metrics = sheet.labels(metric) if metric and value else []
    given = options.values(sheet.names)
    ours = [name for name in VALUE_ROLES if name == "score" or "step" in roles if first_of([name], sheet.names)]
    if "step" in roles and first_of(["return"], sheet.names):
        ours = ["score", "return"] if "score" in ours else ["return"]  # beside which an evaluation is just a column
    if options.score and len(ours) > 1:
        ours = [name for name in ours if is_wanted(VALUE_ROLES.get(name, "episodes"), options)]
    if value and metrics and (given[0] == value if given else not ours):
        names = dict.fromkeys(metrics)
        kind: Kind = given[1] if given else "evaluations" if "step" in roles else "scores"
        usual = first_of([_USUAL_METRIC], names) or (metrics[0] if len(names) == 1 else "")
        name, kind = options.values(names) or (usual, kind)
        if not name:
            raise sheet.fault(None, f"which metric is the score? Give --column eval_return=NAME, of {listed(names)}.")
        return sheet.rows(own == name for own in metrics), value, name, kind
    if given or (not ours and first_of(RETURNS, sheet.names)):
        name, kind = given or choose_returns(sheet.path, sheet.names, options)
        # A tool's log has rows in which it logged other things.
        return sheet.rows(sheet.filled(name)) if kind != "scores" else sheet, name, name, kind
    if len(ours) != 1:
        raise sheet.fault(
            None,
            "the header needs score (a row a run), or step and return (an episode), or step and eval_return (an "
            f"evaluation). It has {' and '.join(ours) or 'none of these'}. Say which column to score with --column, "
            "as in --column score=NAME.",
        )
    name = first_of(ours, sheet.names) or ""
    return sheet, name, name, VALUE_ROLES.get(ours[0])


def _refuse_unnamed_runs(
    sheet: Sheet, roles: dict[str, str], others: list[str], rows_of: _Rows, options: Options
) -> None:
    """Refuses a table that lacks a column of ours, and has one of text that may be it under another name."""
    named = roles.keys() | ({"env"} if options.env else set())
    for name in others if not named >= {"variant", "env", "seed"} else ():
        cells = {cell.strip() for cell in sheet.column(name)} - {""}
        is_text = any(cell[0].isalpha() and cell.lower() not in ("nan", "inf", "true", "false") for cell in cells)
        # A column with another text in every row, such as a run's id, names no group.
        if is_text and 1 < len(cells) < len(sheet.lines):
            raise sheet.fault(None, f"the column {name!r} differs among rows that would be pooled.{_hint(roles)}")


def _checked_for_evaluations(runs: list[ImportedRun], options: Options) -> list[ImportedRun]:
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
                f"and an episode there has at most {limit:,}. {_WHICH}"
            )
        else:
            note = f"Its rows come at regular steps, and are scored as episodes of a fixed length. {_WHICH}"
            checked.append(run.noting(note))
    return checked


def _about_other_columns(sheet: Sheet, others: list[str], rows_of: _Rows) -> dict[tuple[str, str], list[str]]:
    """Warns of a column that sorts a variant's runs into groups, since that looks like a hyperparameter."""
    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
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


def _refuse_two_in_one(sheet: Sheet, title: str, rows: list[int], steps: list[int], values: list[float]) -> None:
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
