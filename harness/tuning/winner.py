"""The experiment file that holds a study's winners."""

from collections.abc import Mapping
from typing import Any

_TEMPLATE = '''"""Do the tuned hyperparameters do better, on seeds that the search never saw?"""

from harness import {imports}

TUNED = {{
{changes}}}

untuned = {experiment}.override(
{overrides})
experiment = untuned.with_tuned(TUNED)
'''


def winner_source(experiment: str, overrides: Mapping[str, Any], changes: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns the file's source. `experiment` is the expression that makes the untuned experiment."""
    return _TEMPLATE.format(
        imports="load_experiment" if experiment.startswith("load_experiment") else "Experiment, preset",
        changes="".join(
            f"    {label!r}: {{\n{_lines(own, 8, '{!r}: {!r}')}    }},\n" for label, own in changes.items()
        ),
        experiment=experiment,
        overrides=_lines({name: value for name, value in overrides.items() if value not in (None, [])}, 4, "{}={!r}"),
    )


def _lines(values: Mapping[str, Any], indent: int, form: str) -> str:
    return "".join(f"{' ' * indent}{form.format(*item)},\n" for item in values.items())
