"""What a trainer's results depend on besides its own class: installed packages, and a command's script and files."""

import functools
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.registry import loading
from harness.registry.dependencies.inputs import content_digest
from harness.registry.errors import InputError, unknown
from harness.trainers.standalone import harness_inspect

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_SECONDS_TO_INSPECT = 120


@dataclass(frozen=True)
class Launch:
    """What a command starts, as far as that is known before a trial has its seed and its environment."""

    here: Path
    python: tuple[str, ...] = ()
    """The words up to the interpreter, such as `uv run python`. There are none if the command names no Python."""
    script: Path | None = None
    module: str | None = None
    files: tuple[Path, ...] = ()
    """The other files that its words name."""

    @classmethod
    def of(cls, words: Sequence[str], here: Path) -> "Launch":
        program = find_program(words[0])
        if program is None:
            _refuse_relative(words[0], here)
            raise InputError(f"the program {words[0]} is not there, or is not executable.")
        start = next((place + 1 for place, word in enumerate(words) if _PYTHON.fullmatch(Path(word).name)), 0)
        python, rest = (
            (tuple(words[:start]), words[start:]) if start else (_python_of(program), [str(program), *words[1:]])
        )
        texts = [word.rpartition("=")[2] for word in rest]
        for text in texts:
            _refuse_relative(text, here)
        files = [Path(text) for text in texts if text.startswith("/") and os.path.isfile(text)]  # noqa: PTH113
        # Options of the interpreter's own come first, and a few of those take a word.
        first = next(
            (place for place, word in enumerate(rest) if word in ("-m", "-c") or "/" in word or word.endswith(".py")),
            None,
        )
        if not python or first is None or rest[first] == "-c":
            return cls(here, python, files=tuple(files))
        if rest[first] == "-m":
            return cls(here, python, module=next(iter(rest[first + 1 :]), None), files=tuple(files))
        if not (script := Path(rest[first])).is_file():
            if script.is_absolute():
                raise unknown("script", str(script), map(str, script.parent.glob("*.py")))
            raise InputError(
                f"the script {script} is not there. Write its path from the experiment's folder as {{here}}/{script}."
            )
        return cls(here, python, script, files=tuple(file for file in files if file != script))


def search_path() -> str:
    """Returns the PATH with the harness's own Python first, as if its virtual environment were active."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def users_python_path() -> list[str]:
    return [str(Path(place).absolute()) for place in os.environ.get("PYTHONPATH", "").split(os.pathsep) if place]


def find_program(word: str) -> Path | None:
    found = None if "/" in word and not word.startswith("/") else shutil.which(word, path=search_path())
    return Path(found) if found else None


def _python_of(program: Path) -> tuple[str, ...]:
    """Returns the interpreter in a program's first line, if that is a Python."""
    with program.open("rb") as file:
        line = file.readline(1000)
    words = line[2:].decode(errors="replace").split() if line.startswith(b"#!") else []
    end = next((place + 1 for place, word in enumerate(words) if _PYTHON.fullmatch(Path(word).name)), 0)
    return tuple(words[:end])


def _refuse_relative(text: str, here: Path) -> None:
    is_path = not text.startswith("/") and ("/" in text or Path(text).suffix)
    for folder in (here, Path.cwd()) if is_path else ():
        if os.path.isfile(folder / text):  # noqa: PTH113 (it raises nothing for a long word)
            way = os.path.relpath(folder / text, here)
            raise InputError(f"a command runs in its trial's own folder, so write {{here}}/{way} for {text}.")


@dataclass(frozen=True)
class Program:
    launch: Launch | None
    """It is None for a trainer that is no command."""
    versions: dict[str, str]
    """The versions of the packages that it imports, for the report."""
    required: dict[str, str]
    """The same with all that those require, for the key."""
    python: str | None = None
    files: dict[Path, str | None] = field(default_factory=dict)
    """A hash of each of the user's files that a command names or its script imports."""
    has_own_packages: bool = False
    """Whether it is known to run in another virtual environment than the harness."""
    modules: frozenset[str] = frozenset()
    """The top-level modules that `versions` is of."""

    @property
    def sources(self) -> dict[str, str]:
        """The hash of each file, by the way to it from the command's folder, so that a project can move."""
        here = self.launch.here if self.launch else Path()
        return {os.path.relpath(path, here): str(value) for path, value in self.files.items()}

    @property
    def identity(self) -> dict[str, Any]:
        return {"files": self.sources, "packages": self.required}

    def versions_here(self) -> dict[str, str]:
        """Returns `versions` as this machine has them."""
        if self.launch is None:
            return inspect_libraries(self.modules).versions
        return inspect_command(Launch(self.launch.here, self.launch.python), self.modules).versions


def inspect_libraries(modules: frozenset[str]) -> Program:
    """Returns the program of a trainer that runs in the trial's process."""
    return Program(None, *_own_versions(modules), platform.python_version(), modules=modules)


@functools.cache
def _own_versions(modules: frozenset[str]) -> tuple[dict[str, str], dict[str, str]]:
    return harness_inspect.versions(modules)


def inspect_command(launch: Launch, modules: frozenset[str], users_path: tuple[str, ...] = ()) -> Program:
    """Asks the command's own Python what the script imports, and which versions it has of those and of `modules`."""
    if not launch.python:
        return Program(launch, {}, {}, files={path: content_digest(str(path)) for path in launch.files})
    start = str(launch.script.resolve().parent if launch.script else launch.here)
    asked = {
        "scripts": [str(launch.script)] if launch.script else [],
        "modules": [*modules, *([f"{launch.module}.__main__"] if launch.module else [])],
        "path": [start],
        "later_path": users_path,
    }
    command = [*map(on_this_machine, launch.python), harness_inspect.__file__, json.dumps(asked)]
    variables = os.environ | {"PATH": search_path(), "PYTHONPATH": os.pathsep.join(users_python_path())}
    try:
        answer = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS_TO_INSPECT,
            check=True,
        )
        found = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        *_, cause = type(error).__name__, *str(getattr(error, "stderr", None) or "").strip().splitlines()
        raise InputError(f"`{shlex.join(launch.python)}` did not list its packages: {cause}") from None
    files = {path: content_digest(str(path)) for path in (*map(Path, found["files"]), *launch.files)}
    is_other = Path(found["prefix"]).resolve() != Path(sys.prefix).resolve()
    return Program(
        launch, found["versions"], found["required"], found["python"], files, is_other, frozenset(found["modules"])
    )


def on_this_machine(word: str) -> str:
    """Returns the word with a path to a file that has travelled to a cluster's worker changed to that of its copy."""
    option, equals, text = word.rpartition("=")
    copy = loading.below(loading.root, Path(text))
    return f"{option}{equals}{copy}" if loading.root and os.path.isfile(copy) else word  # noqa: PTH113
