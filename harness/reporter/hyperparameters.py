"""The hyperparameters that vary among an experiment's runs, and whether its variants form a grid of them."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.registry.notation import plain_values, varying_paths
from harness.reporter.runs import RUN, Runs

Values = dict[str, Any]
"""Hyperparameters by dotted path. Each is a number, a bool or text."""
_COLUMNS_OF_FRAMES = (
    "variant env seed status step steps episodes return score normalized seconds key cause area runs diverged crashed "
    "missing published mean iqm median gap change difference p verdict margin look"
)
_NUMBER = re.compile(r"\d*\.?\d+(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Grid:
    axes: dict[str, list[Any]]
    """Each hyperparameter's values: numbers in rising order, and then any others as the variants have them."""
    cells: dict[str, Values]
    """The place of each variant that is in the grid."""
    baseline_is_arbitrary: bool
    """Whether the baseline is merely the grid's first corner, so that verdicts against it answer no question."""
    confounded: list[str]
    """The other hyperparameters that differ among its cells, whose effects cannot be told from those of the axes."""


@dataclass(frozen=True)
class Hyperparameters:
    by_run: pd.DataFrame
    """`variant`, `env` and `seed`, and a column for each hyperparameter that differs among variants or was drawn."""
    by_variant: dict[str, Values]
    """Of those that differ among variants, the ones that each has, with one value in all of its runs."""
    drawn: list[str]
    """The hyperparameters that each seed drew for itself."""
    grid: Grid | None

    @classmethod
    def of(cls, runs: Runs) -> "Hyperparameters":
        manifest = runs.manifest
        planned = {label: own for label, own in manifest.hyperparameters.items() if label in manifest.variants}
        by_env: dict[str, dict[str, Values]] = defaultdict(dict)
        for entry, summary in runs.summaries.items():
            if "algorithm" in summary.trial and entry.variant not in by_env[entry.env]:
                # A record leaves out what a name stands for, and a field that was added later and has its default.
                recorded = plain_values(summary.trial["algorithm"])
                by_env[entry.env][entry.variant] = planned.get(entry.variant, {}) | recorded
        paths = list(dict.fromkeys(path for own in (planned, *by_env.values()) for path in varying_paths(own.values())))
        drawn = list(dict.fromkeys(path for summary in runs.summaries.values() for path in summary.drawn))
        rows = [
            by_env[entry.env].get(entry.variant, {}) | summary.drawn | vars(entry)
            for entry, summary in runs.summaries.items()
        ]
        by_variant = {}
        for variant in manifest.variants:
            own = [configs[variant] for configs in by_env.values() if variant in configs]
            first, *others = own or [planned.get(variant, {})]
            same = (path for path in paths if path in first and all(one.get(path) == first[path] for one in others))
            by_variant[variant] = {path: first[path] for path in same}
        columns = [*RUN, *(path for path in dict.fromkeys([*paths, *drawn]) if path not in RUN)]
        return cls(pd.DataFrame(rows, columns=columns), by_variant, drawn, _grid(by_variant, manifest.baseline))

    @property
    def paths(self) -> list[str]:
        by_variant = (path for own in self.by_variant.values() for path in own)
        return list(dict.fromkeys([*self.by_run.columns[len(RUN) :], *by_variant]))

    def added_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Returns the frame, whose rows are of runs or of variants, with a column for each hyperparameter."""
        columns = self.by_run.set_index(RUN)
        if "seed" not in frame:
            by_variant = pd.DataFrame(list(self.by_variant.values()), list(self.by_variant))
            columns = by_variant[[path for path in columns if path in by_variant]]
        columns = columns.rename(columns=column_name)
        if frame.empty:
            return frame.reindex(columns=list(dict.fromkeys([*frame, *columns])))
        on = RUN if "seed" in frame else ["variant"]
        given = frame[on].join(columns, on).drop(columns=on)
        # The runs already have `workers` and `mode`, as an asynchronous method set them.
        for name in [name for name in given if name in frame]:
            is_same = (given[name].isna() | (given[name] == frame[name])).all()
            given = given.drop(columns=name) if is_same else given.rename(columns={name: f"config.{name}"})
        return pd.concat([frame, given], axis=1)


def column_name(path: str) -> str:
    """Returns the path, with the prefix "config." if one of the frames has a column of that name for something else."""
    return "config." * (path in _COLUMNS_OF_FRAMES.split()) + path


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def levels(values: Iterable[Any]) -> list[Any]:
    """Returns the distinct values: numbers in rising order, and then the others as they came."""
    return sorted(dict.fromkeys(values), key=lambda value: value if is_number(value) else math.inf)


def _grid(by_variant: Mapping[str, Values], baseline: str) -> Grid | None:
    if "base" in by_variant and any(" + " in label for label in by_variant):  # a factorial, which has its effects
        return None
    made_by_grid = {label: values for label, values in by_variant.items() if "=" in label}
    for variants in (by_variant, made_by_grid):  # a grid may stand beside a few other variants
        if len(variants) > 2 and (axes := _axes(variants)):
            cells = {label: {path: values[path] for path in axes} for label, values in variants.items()}
            confounded = changing_with(axes, variants)
            if confounded and not all(_is_named_by_values(*cell) for cell in cells.items()):
                continue  # variants that differ in many ways, as tuned ones do, and happen to have a value each
            is_corner = baseline == next(iter(by_variant)) and baseline in cells
            return Grid(axes, cells, is_corner and _is_named_by_values(baseline, cells[baseline]), confounded)
    return None


def _axes(variants: Mapping[str, Values]) -> dict[str, list[Any]]:
    """Returns the hyperparameters of which the variants are every combination, if there are such."""
    shared = [path for path in next(iter(variants.values())) if all(path in own for own in variants.values())]
    # Of two that change together, the one that the labels name is the axis.
    named = [path for path in re.findall(r"([\w.]+)=", next(iter(variants))) if path in shared]
    paths = [path for path in distinguishing(variants, [*named, *shared]) if path in shared]
    axes = {path: levels(own[path] for own in variants.values()) for path in paths}
    places = {tuple(own[path] for path in paths) for own in variants.values()}
    is_whole = len(places) == len(variants) == math.prod(map(len, axes.values()))
    is_list_of_names = len(axes) == 1 and sum(map(is_number, *axes.values())) < 3
    has_one_algorithm = len({own.get("algorithm") for own in variants.values()}) == 1
    return axes if is_whole and has_one_algorithm and not is_list_of_names else {}


def distinguishing(variants: Mapping[str, Values], first: Iterable[str]) -> list[str]:
    """Returns the hyperparameters that each tell apart more variants than those before, trying these first."""
    paths: list[str] = []
    count = 1
    for path in dict.fromkeys([*first, *(path for own in variants.values() for path in own)]):
        places = {tuple(map(own.get, [*paths, path])) for own in variants.values()}
        if len(places) > count:
            paths, count = [*paths, path], len(places)
    return paths


def changing_with(axes: Collection[str], variants: Mapping[str, Values]) -> list[str]:
    """Returns the hyperparameters that differ among the variants, other than the axes and their own fields."""
    paths = dict.fromkeys(path for own in variants.values() for path in own)
    others = (path for path in paths if not any(f"{path}.".startswith(f"{axis}.") for axis in axes))
    return [path for path in others if len({own.get(path) for own in variants.values()}) > 1]


def _is_named_by_values(label: str, values: Values) -> bool:
    numbers = {abs(value) for value in values.values() if is_number(value)}
    return "=" in label or (bool(numbers) and numbers <= set(map(float, _NUMBER.findall(label))))
