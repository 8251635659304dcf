"""The files and environment variables that a trial read, each as a name and a hash.

A name is `$VARIABLE`, a path that starts with `./` if it was opened from the working folder, an absolute path, or else
a path from the home, which is the folder of the experiment's file. A folder's name ends with a slash.
"""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from harness.registry.dependencies.syntax import file_digest
from harness.registry.errors import INSTALLED
from harness.registry.fingerprint import digest

Inputs = dict[str, str | None]
"""None stands for a file or a variable that was looked for and was not there."""
NOT_INPUTS = (*INSTALLED, "/proc/", "/sys/", "/dev/", f"{Path(__file__).parents[2]}/")
_LONGEST_PATH = 1000


def relative_to_home(text: str, homes: Sequence[Path]) -> str | None:
    """Returns the way from a home to an absolute path in it or beside it, so that a project's folder can move."""
    if text.startswith("/") and len(text) < _LONGEST_PATH:
        for home in homes:
            if Path(text).is_relative_to(home.parent if len(home.parts) > 2 else home) and len(home.parts) > 1:
                return os.path.relpath(text, home)
    return None


def name_of(path: str, homes: Sequence[Path]) -> str:
    name = (relative_to_home(path, homes) or path) if path.startswith("/") else f"./{os.path.normpath(path)}"
    name = f"../{homes[0].name}/{name}" if name.startswith("$") else name
    return name + "/" * (path.endswith("/") and not name.endswith("/"))


def content_digest(path: str) -> str | None:
    """Hashes a file's bytes, a module's syntax tree, or the names in a folder if the path ends with a slash."""
    try:
        if path.endswith("/"):
            return digest(sorted(one.name for one in Path(path).iterdir() if not one.name.startswith((".", "__"))))
        if not Path(path).is_file():
            return None
        if path.endswith(".py"):
            return file_digest(Path(path))
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError:
        return None


def variable_digest(value: str | None) -> str | None:
    """Hashes an environment variable. It may hold a secret, so its value is never stored."""
    return None if value is None else digest(value)


class PresentInputs:
    """What a trial would read now. Each file is hashed once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self.digest = functools.cache(self._digest)

    def _digest(self, name: str) -> str | None:
        if name.startswith("$"):
            return variable_digest(os.environ.get(name[1:]))
        return content_digest(name if name.startswith(("./", "/")) else f"{self._home}/{name}")

    def changed(self, recorded: Inputs) -> Inputs:
        """Returns those that are not as recorded, as they are now."""
        return {name: self.digest(name) for name, before in recorded.items() if self.digest(name) != before}


def existing_paths(texts: Iterable[str], folders: Sequence[Path]) -> Iterator[Path]:
    """Yields what the texts name, from the working folder or from one of these."""
    for text in texts:
        if 0 < len(text) < _LONGEST_PATH and text.strip("./~ ") and "\n" not in text:
            with suppress(OSError, ValueError, RuntimeError):
                # One that is in the working folder and in another counts as the other's, which does not change.
                paths = (folder / Path(text).expanduser() for folder in (Path(), *folders))
                for whole, path in {path.absolute(): path for path in paths}.items():
                    if path.exists() and not str(whole).startswith(NOT_INPUTS):
                        yield path


def files_of_model(path: Path) -> Iterator[Path]:
    """Yields what an XML file includes, and its meshes and textures, since MuJoCo opens them without Python."""
    documents, folders = [path], [path.parent]
    for document in documents:
        with suppress(ElementTree.ParseError, OSError, ValueError):
            attributes = [pair for element in ElementTree.parse(document).iter() for pair in element.items()]
            folders += [document.parent, *(path.parent / value for name, value in attributes if name.endswith("dir"))]
            named = [value for name, value in attributes if name.startswith("file")]
            for file in filter(Path.is_file, (folder / value for value in named for folder in dict.fromkeys(folders))):
                yield file
                if file.suffix == ".xml" and not any(map(file.samefile, documents)):
                    documents.append(file)
