"""Helpers that build an experiment's variants from one base config."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from harness.registry.config import Config, values_in_effect
from harness.registry.errors import InputError

AnyConfig = TypeVar("AnyConfig", bound=Config)
Changes = Mapping[str, Any]


def grid(base: AnyConfig, values: Mapping[str, Iterable[Any]]) -> dict[str, AnyConfig]:
    """Returns a variant for every combination of the values.

    For example, `grid(PPO(), {"epochs": (3, 10), "objective.epsilon": (0.1, 0.2)})` gives four.
    """
    variants = {}
    for combination in itertools.product(*values.values()):
        changes = dict(zip(values, combination, strict=True))
        variant = base.replace(changes)
        validated = values_in_effect(variant) | {path: one for path, one in changes.items() if isinstance(one, str)}
        label = " ".join(f"{path}={_label(validated[path])}" for path in changes)
        if label in variants:
            raise InputError(f"The grid has {label} twice. A tuple that is one value goes in a list: [(64, 64)].")
        variants[label] = variant
    return variants


def leave_one_out(base: AnyConfig, parts: Mapping[str, Changes]) -> dict[str, AnyConfig]:
    """Returns the base as "all", then "no X" for each part X, given as the changes that take it out."""
    return {"all": base, **{f"no {name}": _changed(base, name, changes) for name, changes in parts.items()}}


def factorial(base: AnyConfig, factors: Mapping[str, Changes]) -> dict[str, AnyConfig]:
    """Returns a variant for every subset of the factors: "base", "a", "b" and "a + b".

    Each factor is given as the changes that it makes.
    """
    for name, changes in factors.items():
        _changed(base, name, changes)
    for first, second in itertools.combinations(factors, 2):
        for paths in itertools.product(factors[first], factors[second]):
            outer, inner = sorted(paths)
            if f"{inner}.".startswith(f"{outer}."):
                raise InputError(f"The factors {first!r} and {second!r} both set {inner}, so they cannot be combined.")
    if any(name == "base" or " + " in name for name in factors):
        raise InputError("'base' and ' + ' are part of the variants' labels. Give the factor another name.")
    return {
        label: base.replace({path: value for name in names for path, value in factors[name].items()})
        for label, names in factor_subsets(list(factors)).items()
    }


def factor_subsets(factors: list[str]) -> dict[str, tuple[str, ...]]:
    """Returns each subset under its label, from which a report knows a factorial experiment."""
    subsets = (names for size in range(len(factors) + 1) for names in itertools.combinations(factors, size))
    return {" + ".join(names) or "base": names for names in subsets}


def _changed(base: AnyConfig, name: str, changes: Changes) -> AnyConfig:
    variant = base.replace(changes)
    if variant == base:
        raise InputError(f"{name!r} changes nothing: the base already has {dict(changes)}.")
    return variant


def _label(value: object) -> str:
    return value if isinstance(value, str) else repr(value)
