"""The experiment file that holds a study's winners."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.registry.loading import ExperimentFile

_TEMPLATE = '''"""Do the tuned hyperparameters do better, on seeds that the search never saw?"""

{pathlib}from harness import {imports}

TUNED = {{
{changes}}}

untuned = {experiment}.override(
{overrides})
experiment = untuned.with_tuned(TUNED)
'''


def loading(file: ExperimentFile, winner: Path) -> str:
    """Returns the expression that loads the file from the winner's, wherever the two are moved together."""
    if file.built_in:
        return f"load_experiment({file.built_in!r})"
    up, shared = next((up, folder) for up, folder in enumerate(winner.parents) if file.path.is_relative_to(folder))
    return f"load_experiment(Path(__file__).parents[{up}] / {file.path.relative_to(shared).as_posix()!r})"


def winner_source(experiment: str, overrides: Mapping[str, Any], changes: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns the file's source. `experiment` is the expression that makes the untuned experiment."""
    return _TEMPLATE.format(
        pathlib="from pathlib import Path\n\n" * experiment.startswith("load_experiment(Path"),
        imports="load_experiment" if experiment.startswith("load_experiment") else "Experiment, preset",
        changes="".join(
            f"    {label!r}: {{\n{_lines(own, 8, '{!r}: {!r}')}    }},\n" for label, own in changes.items()
        ),
        experiment=experiment,
        overrides=_lines({name: value for name, value in overrides.items() if value not in (None, [])}, 4, "{}={!r}"),
    )


def _lines(values: Mapping[str, Any], indent: int, form: str) -> str:
    return "".join(f"{' ' * indent}{form.format(*item)},\n" for item in values.items())
