"""Finding and running experiment files, the built-in ones and the user's alike."""

import ast
import hashlib
import importlib.resources
import linecache
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from harness.registry.dependencies.syntax import executed_sources
from harness.registry.errors import InputError, explain, unknown
from harness.registry.experiment import Experiment

root: Path | None = None
"""The folder that holds the copies of the user's files, on a cluster's worker."""
_executed: "list[ExperimentFile]" = []


def below(folder: Path | None, path: Path) -> Path:
    """Returns where an absolute path leads, if the folder stands for the root."""
    moves = folder and path.is_absolute() and not path.is_relative_to(folder)
    return folder / os.path.normpath(path).lstrip("/") if folder and moves else path


@dataclass(frozen=True)
class ExperimentFile:
    """A file as it was when read. Trials get this copy, so editing the file cannot change a run under way."""

    path: Path
    source: bytes

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def built_in(self) -> str | None:
        """Returns the name of the built-in experiment that the file defines, if it is one."""
        return self.name if self.path in map(Path.resolve, built_in_experiments().values()) else None

    @property
    def question(self) -> str:
        """Returns the first paragraph of the file's docstring."""
        return " ".join((ast.get_docstring(ast.parse(self.source)) or "").split("\n\n")[0].split())

    @property
    def module_name(self) -> str:
        return f"_experiment_{hashlib.sha256(self.source).hexdigest()[:12]}"  # alike on any machine

    def execute(self) -> ModuleType:
        module = ModuleType(self.module_name)
        executed_sources[self.module_name] = self.source
        _executed.append(self)
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        if str(self.path.parent) not in sys.path:
            # Last, so that a neighbour named random.py shadows nothing.
            sys.path.append(str(self.path.parent))
        linecache.checkcache(str(self.path))
        exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        return module

    def load(self) -> Experiment:
        earlier = len(_executed)
        try:
            experiment = getattr(self.execute(), "experiment", None)
        except (Exception, SystemExit) as error:
            cause = explain(error)
            raise InputError(cause if str(self.path) in cause else f"{self.path}: {cause}") from None
        if not isinstance(experiment, Experiment):
            raise InputError(f"{self.path} must define `experiment = Experiment(...)`.")
        experiment._files = (*_executed[earlier + 1 :], self)
        return experiment


def executed_files() -> list[ExperimentFile]:
    """Returns the experiments' files that this process has run, in their order."""
    return list(_executed)


def files_of(experiment: Experiment | None) -> tuple[ExperimentFile, ...]:
    """Returns the files that an experiment was loaded from. One that loads another comes after it."""
    return experiment._files if experiment else ()


def built_in_experiments() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("harness.experiments")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_experiment(name_or_path: Path | str) -> Experiment:
    """Returns a built-in experiment by its name, or the one that a `.py` file defines."""
    return find_experiment(str(name_or_path)).load()


def find_experiment(name_or_path: str) -> ExperimentFile:
    built_in = built_in_experiments()
    path = built_in.get(name_or_path) or below(root, Path(name_or_path).expanduser())
    if path.suffix != ".py":
        raise unknown("experiment", name_or_path, [*built_in, *map(str, Path().glob("*.py"))])
    if not path.is_file():
        raise unknown("experiment file", name_or_path, [*map(str, path.parent.glob("*.py")), *built_in])
    return ExperimentFile(path.resolve(), path.read_bytes())
