"""Finding out, before any trial starts, whether a trainer can run and what its results depend on."""

import functools
import importlib.util
from collections.abc import Iterator

from harness.envs.task import Task
from harness.registry.dependencies.users_code import imported_later
from harness.registry.errors import INSTALLED, InputError
from harness.registry.fingerprint import package_version
from harness.trainers.commands.command import Command, is_recorded, launch_of
from harness.trainers.commands.running import env_module, why_not_by_id
from harness.trainers.program import Program, inspect_command, inspect_libraries
from harness.trainers.trainer import Trainer

_LARGEST_TO_TRAVEL = 50_000_000


class Programs:
    """The programs of one plan, each of which is inspected once."""

    def __init__(self) -> None:
        self._inspect = functools.cache(inspect_command)

    def of(self, trainer: Trainer, task: Task, libraries: frozenset[str]) -> Program:
        """Raises `InputError` if the trainer cannot run on the task. `libraries` are those that its class uses."""
        trainer.check(task.spaces)
        if not (type(trainer.cores) is int and trainer.cores >= 1):
            raise InputError(f"its `cores` is a whole number of 1 or more, not {trainer.cores!r}.")
        modules = libraries.union(trainer.packages)
        if not isinstance(trainer, Command):
            for name in (name for name in trainer.packages if not importlib.util.find_spec(name)):
                raise InputError(f"it needs {name}, which is not installed.")
            return inspect_libraries(modules)
        module, path = env_module(task)
        modules |= {*task.identity["versions"], module} if is_recorded(trainer) else set()
        program = self._inspect(launch_of(trainer), modules, path)
        if program.has_own_packages and is_recorded(trainer):
            if "gymnasium" not in program.required:
                raise InputError("its Python has no Gymnasium, which {env} needs. Without {env}, its logs are scored.")
            if reason := why_not_by_id(task):
                raise InputError(
                    f"it runs in another virtual environment, which takes only registered ids, and this environment "
                    f'{reason}. Register it in a module of its own, and write Env("module:Id").'
                )
        travelling = (path for path in program.files if not str(path).startswith(INSTALLED))
        imported_later.update(path for path in travelling if path.stat().st_size <= _LARGEST_TO_TRAVEL)
        return program


def other_simulators(program: Program, task: Task) -> Iterator[str]:
    """Yields a note if a command's environment comes from other versions than the other variants' does."""
    ours = {name.replace("_", "-").lower(): package_version(name) for name in task.identity["versions"]}
    theirs = {name: program.required[name] for name in ours if program.required.get(name, ours[name]) != ours[name]}
    if theirs and program.has_own_packages:
        listed = " and ".join(f"{name} {version}, not {ours[name]}" for name, version in theirs.items())
        yield f"Its environment came from {listed}, and so may differ from that of the other variants."
