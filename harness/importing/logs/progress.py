"""A table with a row for each time that one run logged.

Stable-Baselines3 and RLlib write it as progress.csv, Spinning Up as progress.txt, and Weights & Biases exports it as a
run's history.
"""

from pathlib import Path

from harness.importing.imported_runs import ImportedRun
from harness.importing.options import ROLES, Options, first_of
from harness.importing.series import NO_STEPS, RETURNS, STEPS, NoReturnsError, choose_returns, cleaned
from harness.importing.sheets import Sheet, read_sheet
from harness.registry.errors import InputError
from harness.store.records import Kind

PATTERNS = ("progress.csv", "progress.txt")
_KNOWN = {name.casefold() for name in (*RETURNS, *STEPS, *ROLES, "_step")}
_SAMPLED = "Weights & Biases may export only a sample of a run's points. If so, these are not its last 100 episodes."


def read(folder: Path, paths: list[Path], options: Options) -> ImportedRun:
    if len(paths) > 1:
        raise InputError(f"{folder} has both {paths[0].name} and {paths[1].name}. Give one of them by its own path.")
    if not paths[0].stat().st_size:  # the logger makes its file before it has anything to write
        raise NoReturnsError(f"{paths[0]} is empty.")
    return from_sheet(read_sheet(paths[0], lambda name: is_known(name, options)), options)


def is_known(name: str, options: Options) -> bool:
    return name in _KNOWN or name in map(str.casefold, options.columns.values())


def from_sheet(sheet: Sheet, options: Options) -> ImportedRun:
    column, kind = choose_returns(sheet.path, sheet.names, options)
    is_export = "_step" in sheet.names
    # A column that is called Step counts calls to `wandb.log` there, just as _step does.
    step = options.column("step", sheet.names) or first_of([*STEPS, *["step"] * (not is_export)], sheet.names)
    run = read_series(sheet, column, kind, step, options, is_export=is_export)
    if not len(run.values):
        raise NoReturnsError(f"{sheet.path} has no value of {column}.")
    return run


def read_series(
    sheet: Sheet, column: str, kind: Kind, step: str | None, options: Options, *, is_export: bool = False
) -> ImportedRun:
    """Returns the run whose values are in the cells of a column that are not empty."""
    names = [column, step] if step and kind != "scores" else [column]
    sheet = sheet.rows(sheet.filled(column), names)
    values, *steps = sheet.numbers(*names, optional=[column])
    run = ImportedRun(sheet.path, kind, column, values, sheet.whole(names[1], steps[0]) if steps else None)
    if not steps and kind != "scores":
        cause = "W&B's own Step counts calls to wandb.log" if is_export else "No column is known to count steps"
        run = run.noting(f"{cause}, {NO_STEPS}")
    return cleaned(run.noting(*[_SAMPLED] * (is_export and kind == "episodes")), options, is_text=True)
