"""What a trial's process needs in order to see the user's code as the command saw it."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.registry.errors import InputError
from harness.registry.fingerprint import is_users
from harness.registry.loading import ExperimentFile


@dataclass(frozen=True)
class Context:
    file: ExperimentFile | None
    import_path: list[str]
    modules: dict[Path, bytes]
    """A hash of each file of the user's that has been imported."""

    @classmethod
    def capture(cls, file: ExperimentFile | None) -> "Context":
        imported = (vars(module).get("__file__") for name, module in list(sys.modules.items()) if _is_imported(name))
        paths = {Path(path) for path in imported if path and Path(path).is_file()} - {file.path if file else None}
        return cls(file, list(sys.path), {path: _hash(path) for path in paths})

    def restore(self) -> None:
        for path, expected in self.modules.items():
            if _hash(path) != expected:
                # The result would be stored under the key of the old code.
                raise InputError(f"{path} changed after the command had started. Run the command again.")
        sys.path[:] = self.import_path
        if self.file:
            self.file.execute()


def _is_imported(name: str) -> bool:
    return name not in ("__main__", "__mp_main__") and hasattr(sys.modules[name], "__dict__") and is_users(name)


def _hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
