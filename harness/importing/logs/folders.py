"""Finding the runs in a folder of logs.

Each format is a module with the `PATTERNS` of its files' names, and `read(folder, paths, options)`, which returns the
run that left those files in that folder.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from types import ModuleType

from harness.importing.imported_runs import ImportedRun
from harness.importing.logs import evaluations, event_files, monitor, progress
from harness.importing.logs.launches import with_saved_arguments
from harness.importing.logs.monitor_files import run_folder
from harness.importing.options import VALUE_ROLES, Options
from harness.importing.series import NoReturnsError, listed

# One run may leave all of these, in different folders, so a source is read in one format: the first that has returns.
FORMATS = (monitor, progress, event_files, evaluations)


def format_of(path: Path) -> ModuleType | None:
    return next((form for form in FORMATS if any(fnmatchcase(path.name, name) for name in form.PATTERNS)), None)


def find_logs(root: Path) -> dict[ModuleType, dict[Path, list[Path]]]:
    """Returns the files of each format, by the folder of their run. The root may be one of them."""
    found: dict[ModuleType, dict[Path, list[Path]]] = {form: defaultdict(list) for form in FORMATS}
    for path in sorted(_files(root)):
        if form := format_of(path):
            # Event files in train/ and eval/ may use one tag for different things.
            found[form][path.parent if form is event_files else run_folder(path)].append(path)
    return {form: folders for form, folders in found.items() if folders}


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in (".ipynb_checkpoints", "__MACOSX")]
        yield from (Path(folder, name) for name in names if not name.startswith("._"))  # macOS's resource forks


def read_logs(root: Path, options: Options) -> tuple[dict[Path, ImportedRun], list[str]]:
    """Returns the run in each folder, and notes on the folders whose logs were not read."""
    found, causes = find_logs(root), []
    named = {name.casefold() for role, name in options.columns.items() if role in VALUE_ROLES}
    usual: tuple[dict[Path, ImportedRun], ModuleType] | None = None
    for form, folders in found.items():
        runs = {}
        for folder, paths in folders.items():
            try:
                run = form.read(folder, paths, options)
                runs[folder] = run if form is monitor else with_saved_arguments(run, folder)
            except NoReturnsError as error:
                causes.append(error)
        is_named = any(run.column.casefold().removeprefix("ray/tune/") in named for run in runs.values())
        if runs and (is_named or not usual):
            usual = runs, form
        if runs and (is_named or not named):  # a later format may have the column that was asked for
            break
    if not usual:
        raise causes[0]
    runs, form = usual
    runs = {folder: replace(run, hyperparameters=_with_pretraining(folder, runs)) for folder, run in runs.items()}
    return runs, list(_about_unread(root, runs, found, form))


def _about_unread(
    root: Path, runs: dict[Path, ImportedRun], found: dict[ModuleType, dict[Path, list[Path]]], form: ModuleType
) -> Iterator[str]:
    def names(*formats: ModuleType) -> str:
        others = {folder for one in formats for folder in found[one] if not runs.keys() & {folder, *folder.parents}}
        return listed(os.path.relpath(folder, root.parent) for folder in sorted(others - {*found[form]} - {root}))

    if empty := listed(os.path.relpath(folder, root.parent) for folder in found[form] if folder not in runs):
        yield f"Left out, since their logs have no returns to score: {empty}."
    if others := names(*found):
        yield (
            f"{root.name} is read by its {form.PATTERNS[0]} files, and these folders have logs of another format: "
            f"{others}. If they are other runs, give them as sources of their own."
        )


def _with_pretraining(folder: Path, runs: dict[Path, ImportedRun]) -> dict[str, str]:
    """Runs that each continued another are alike if those were, whatever the paths of their agents."""
    hyperparameters = runs[folder].hyperparameters
    if "trained_agent" not in hyperparameters:
        return hyperparameters
    agent = PureWindowsPath(hyperparameters["trained_agent"])  # which reads both kinds of slash
    others = {other: run for other, run in runs.items() if other != folder}
    parents = [other for other in others if other.parts[-2:] == agent.parts[-3:-1]]
    if len(parents) != 1:
        return hyperparameters
    before = {"env": runs[parents[0]].env} | _with_pretraining(parents[0], others)
    inherited = {f"trained_agent.{name}": value for name, value in before.items()}
    return hyperparameters | {"trained_agent": agent.name} | inherited
