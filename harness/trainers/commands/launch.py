"""What a command's words start: which Python, which script, and with which files."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.registry import loading
from harness.registry.errors import InputError, unknown

_PYTHON = re.compile(r"(python|pypy)[\d.]*")


@dataclass(frozen=True)
class Launch:
    """What a command starts, as far as that is known before a trial has its seed and its environment."""

    here: Path
    python: tuple[str, ...] = ()
    """The words up to the interpreter, such as `uv run python`. There are none if the command names no Python."""
    script: Path | None = None
    module: str | None = None
    files: tuple[Path, ...] = ()
    """The files that its words name, but for the interpreter."""

    @classmethod
    def of(cls, words: Sequence[str], here: Path) -> "Launch":
        for word in words:
            _refuse_relative(word.rpartition("=")[2], here)
        if not (program := _find_program(words[0])):
            raise InputError(f"the program {words[0]} is not there, or is not executable.")
        if python := _up_to_python(words):
            arguments = words[len(python) :]
        else:
            python, arguments = _up_to_python(_first_line(program)), [program, *words[1:]]
        script, module = _script_or_module(arguments) if python else (None, None)
        return cls(here, python, script, module, tuple(filter(None, map(file_in, [*python[:-1], *arguments]))))


def _find_program(word: str) -> str | None:
    return None if "/" in word and not word.startswith("/") else shutil.which(word, path=search_path())


def _up_to_python(words: Sequence[str]) -> tuple[str, ...]:
    ends = (place + 1 for place, word in enumerate(words) if _PYTHON.fullmatch(Path(word).name))
    return tuple(words[: next(ends, 0)])


def _first_line(program: str) -> list[str]:
    """Returns the words of the interpreter that the program names for itself, if it names one."""
    with Path(program).open("rb") as file:
        line = file.readline(1000)
    return line[2:].decode(errors="replace").split() if line.startswith(b"#!") else []


def _script_or_module(arguments: Sequence[str]) -> tuple[Path | None, str | None]:
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        if word in ("-m", "-c"):
            return None, following if word == "-m" else None
        if "/" in word or word.endswith(".py"):  # which no option of the interpreter's own has
            if not (script := Path(word)).is_absolute():
                raise InputError(f"a command runs in its trial's own folder, so write {{here}}/{word} for {word}.")
            if not script.is_file():
                raise unknown("script", word, map(str, script.parent.glob("*.py")))
            return script, None
    return None, None


def _refuse_relative(text: str, here: Path) -> None:
    is_path = not text.startswith("/") and ("/" in text or Path(text).suffix)
    for folder in (here, Path.cwd()) if is_path else ():
        if _is_file(folder / text):
            way = os.path.relpath(folder / text, here)
            raise InputError(f"a command runs in its trial's own folder, so write {{here}}/{way} for {text}.")


def file_in(word: str) -> Path | None:
    """Returns the file that a word names by its absolute path, alone or as in `--config=PATH`."""
    paths = (Path(text) for text in (word, word.partition("=")[2]) if text.startswith("/"))
    return next(filter(_is_file, paths), None)


def on_this_machine(word: str) -> str:
    """Returns the word with a path to a file that has travelled to a cluster's worker changed to that of its copy."""
    option, slash, rest = word.partition("/")
    copy = loading.below(loading.root, Path(slash + rest))
    return f"{option}{copy}" if loading.root and option[-1:] in ("", "=") and _is_file(copy) else word


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (unlike `Path.is_file`, it raises nothing for a long word)


def search_path() -> str:
    """Returns the PATH with the harness's own Python first, as if its virtual environment were active."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def users_python_path() -> list[str]:
    return [str(Path(place).absolute()) for place in os.environ.get("PYTHONPATH", "").split(os.pathsep) if place]
