"""How each variant differs from the baseline, in its hyperparameters and in the classes that the user wrote."""

import inspect
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from harness.registry.config import Config, classes_in, describe, values_in_effect
from harness.registry.experiment import Experiment
from harness.registry.notation import plain_value, said_once, spell, varying_paths

# Python and pydantic put these on every class.
_GENERATED = ("model_config", "_abc_impl", "__hash__", "__annotate__", "__annotate_func__")


def describe_variants(experiment: Experiment) -> dict[str, str]:
    """Returns each label's differences from the baseline. The baseline's own text describes its user's classes."""
    by_env = {env.name: experiment.configs_on(env) for env in experiment.envs}
    baseline, texts = experiment.baseline_label, {}
    classes = {}
    for label in experiment.variants:
        distinct = {id(configs[label]): configs[label] for configs in by_env.values()}
        classes[label] = dict.fromkeys(kind for config in distinct.values() for kind in classes_in(config))
    for label in experiment.variants:
        pairs = {env: (configs[label], configs[baseline]) for env, configs in by_env.items()}
        distinct_pairs = {tuple(map(id, pair)): pair for pair in pairs.values()}
        said = {ids: ", ".join(_differences(*pair)) for ids, pair in distinct_pairs.items()}
        fields = {env: said[tuple(map(id, pair))] for env, pair in pairs.items()}
        known = () if label == baseline else classes[baseline]
        new = [_describe_class(kind, known) for kind in classes[label] if _is_users(kind) and kind not in known]
        texts[label] = "; ".join(filter(None, [said_once(fields), *new]))
    return texts


def varied_values(experiment: Experiment) -> dict[str, dict[str, Any]]:
    """Returns each label's values of the hyperparameters in which variants differ, unless they depend on the task."""
    by_env, values = [experiment.configs_on(env) for env in experiment.envs], {}
    for label in experiment.variants:
        first, *others = map(_plain, {id(configs[label]): configs[label] for configs in by_env}.values())
        values[label] = {path: value for path, value in first.items() if all(one.get(path) == value for one in others)}
    paths = varying_paths(values.values())
    return {label: {path: own[path] for path in paths if path in own} for label, own in values.items() if paths}


def _plain(config: Config) -> dict[str, Any]:
    leaves = {"algorithm": config} | values_in_effect(config)
    return {path: plain_value(describe(value)) for path, value in leaves.items()}


def _describe_class(kind: type[Config], known: Collection[type]) -> str:
    """Returns what the class overrides of its nearest known or built-in base, and its docstring's first line."""
    base = next(ancestor for ancestor in kind.__mro__ if ancestor in known or ancestor is _built_in_base(kind))
    text = f"{kind.__name__} subclasses {base.__name__}"
    if overridden := _overridden(kind, base):
        text += f" and overrides {', '.join(overridden)}"
    summary = inspect.cleandoc(kind.__doc__ or "").partition("\n")[0]
    return f'{text} ("{summary}")' if summary else text


def _differences(value: Any, baseline: Any, path: str = "") -> Iterator[str]:
    """Compares a user's class field by field with any other that derives from the same built-in."""
    if not isinstance(value, Config):
        if value != baseline:
            yield f"{path}={spell(describe(value))}"
        return
    base = _built_in_base(type(value))
    if isinstance(baseline, Config) and _built_in_base(type(baseline)) is base:
        others = dict(baseline)
    elif path:
        yield f"{path}={spell(describe(value))}"
        return
    elif _is_users(type(value)):  # the baseline is another algorithm, whose fields mean other things
        others = {name: field.default for name, field in base.model_fields.items()}
    else:
        others = dict(value)
    if type(value) is not type(baseline):
        yield f"{path}={type(value).__name__}".removeprefix("=")
    for name, field in value:
        yield from _differences(field, others.get(name, ...), f"{path}.{name}".removeprefix("."))


def _is_users(kind: type) -> bool:
    """Returns whether the class is not ours. One from an installed package counts as the user's."""
    return kind.__module__.partition(".")[0] != "harness"


def _built_in_base(kind: type[Config]) -> type[Config]:
    return next(base for base in kind.__mro__ if issubclass(base, Config) and not _is_users(base))


def _overridden(kind: type, base: type) -> list[str]:
    """Returns the base's methods and class variables that the user's classes and mixins replace."""
    inherited = {name for ancestor in base.__mro__ for name in vars(ancestor)} - {*_GENERATED}
    names = [
        name
        for ancestor in kind.__mro__
        if ancestor not in base.__mro__ and _is_users(ancestor)
        for name, value in vars(ancestor).items()
        if name in inherited
        and value is inspect.getattr_static(kind, name)
        and (isinstance(value, FunctionType) or not name.startswith("__"))
    ]
    return list(dict.fromkeys(names))
