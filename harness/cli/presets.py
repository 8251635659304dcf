"""What the commands say of presets: `harness show PRESET`, and where one is away from the tasks it is set for."""

from argparse import Namespace
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from harness.cli.arguments import DESIGN_OPTIONS
from harness.nn import CNN
from harness.registry.config import Config, describe
from harness.registry.hyperparameters import hyperparameters
from harness.registry.notation import parse_assignments, spell
from harness.registry.suites import are_small_images
from harness.terminal import output
from harness.trainers.presets import PRESETS

_OPTIONS_OF_EXPERIMENTS = {
    **dict.fromkeys(("envs", "variants", "seeds", "steps", "jobs", "name", "metric", "extra_metric", *DESIGN_OPTIONS)),
    "engine": "auto",
    "device": "cpu",
}


def experiment_options(args: Namespace) -> list[str]:
    """Returns the options that were given and mean nothing for a preset."""
    return [
        f"--{option.replace('_', '-')}"
        for option, default in _OPTIONS_OF_EXPERIMENTS.items()
        if getattr(args, option) != default
    ]


def show_preset(name: str, assignments: list[str]) -> None:
    """Prints the preset's hyperparameters, with the values that `--set` gives them."""
    preset = PRESETS[name]
    config, defaults = preset.config.replace(parse_assignments(assignments)), dict(preset.config.leaves())
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Hyperparameter", no_wrap=True)
    table.add_column("Value", overflow="fold", max_width=20)
    table.add_column("Meaning", overflow="fold")
    for path, value, meaning in hyperparameters(config):
        shown = Text(_spelled(value))
        if path in defaults and (default := _spelled(defaults[path])) != shown.plain:
            shown = Text.assemble((shown.plain, "bold"), (f" (preset: {default})", "dim"))
        table.add_row(path, shown, meaning)
    out = output.console()
    out.print(name, style="bold")
    out.print(f"{preset.summary} It is a config of the class {type(config).__name__}.\n")
    out.print(table)
    if Path(f"{name}.py").is_file():
        output.remark(f"\nThat is the preset. For the file in this folder, run `harness show {name}.py`.")


def remark_on_settings(presets: list[str], envs: list[str]) -> None:
    """Says which presets meet MinAtar with settings that were not chosen for images."""
    unsuited = [name for name in presets if not isinstance(dict(PRESETS[name].config).get("network"), CNN)]
    if unsuited and any(are_small_images([env]) for env in envs):
        output.remark(
            f"The settings of {', '.join(unsuited)} are for tasks such as classic control. "
            "The experiment value-methods has MinAtar's, for DQN, NoT-DQN, Rainbow and PQN."
        )


def _spelled(value: object) -> str:
    """Returns the value as `--set` takes it. A nested config's fields have rows of their own."""
    return type(value).__name__ if isinstance(value, Config) else spell(describe(value))
