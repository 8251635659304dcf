"""What all of an experiment's trials depend on: side effects of loading, and a script's patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.registry.dependencies.patches import script_file, script_patches
from harness.registry.dependencies.transfer import Dependencies
from harness.registry.dependencies.users_code import users_code
from harness.registry.loading import ExperimentFile


@dataclass(frozen=True)
class Surroundings:
    digest: str | None
    """The hash is None where nothing has an effect, as in the built-in experiments."""
    dependencies: Dependencies

    @classmethod
    def of(cls, files: Sequence[ExperimentFile] = ()) -> "Surroundings":
        script = script_file()
        home = files[0].path.parent if files else script.parent if script else Path.cwd()
        patches = tuple(script_patches())
        code = users_code(*patches, homes=[home], loaded=[file.module_name for file in files])
        patched = {
            f"the patch on {getattr(owner, '__name__', owner)}: {name}": users_code(value, homes=[home]).digest[:8]
            for owner, name, value in patches
        }
        dependencies = replace(Dependencies(home, patched).including(code), patches=patches)
        return cls(code.digest if dependencies.sources else None, dependencies)
