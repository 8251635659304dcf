"""Hyperparameters as text: what `--set` reads, and what reports print so that it can be typed back."""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from harness.registry.config import concrete_subclasses
from harness.registry.errors import InputError, unknown

_WORDS = {"none": None, "true": True, "false": False}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `gamma=0.9`, `network.hidden=32,32`, `max_grad_norm=none` or `objective=Clip(epsilon=0.1)`."""
    values = {}
    for assignment in assignments:
        path, _, text = (part.strip() for part in assignment.partition("="))
        if not path or not text:
            raise InputError(f"--set takes FIELD=VALUE, not {assignment!r}.")
        try:
            values[path.replace("-", "_")] = _evaluate(ast.parse(text, mode="eval").body)
        except (SyntaxError, ValueError, TypeError):
            values[path.replace("-", "_")] = text
    return values


def _evaluate(node: ast.expr) -> Any:
    classes = {kind.__name__: kind for kind in concrete_subclasses()}
    match node:
        case ast.Call(func=ast.Name(id=name), args=unnamed, keywords=keywords):
            if name not in classes:
                raise unknown("class", name, classes)
            return classes[name](*map(_evaluate, unnamed), **{str(one.arg): _evaluate(one.value) for one in keywords})
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method), args=[], keywords=keywords):
            own = vars(classes[name]) if name in classes else {}
            if isinstance(own.get(method), classmethod) and not method.startswith("_"):  # such as CNN.small()
                return getattr(classes[name], method)(**{str(one.arg): _evaluate(one.value) for one in keywords})
        case ast.Name(id=name):
            return classes[name]() if name in classes else _WORDS.get(name.lower(), name)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_evaluate, items))
    return ast.literal_eval(node)


def spell(described: Any) -> str:
    """Returns a described value as the Python that makes it."""
    if isinstance(described, dict):
        fields = ", ".join(f"{name}={spell(value)}" for name, value in described.items() if name != "class")
        return f"{described['class']}({fields})"
    if isinstance(described, list):
        return f"({', '.join(map(spell, described))}{',' if len(described) == 1 else ''})"
    return repr(described)


def differences(config: Any, baseline: Any, path: str = "") -> Iterator[str]:
    """Yields the assignments that turn the described `baseline` into the described `config`."""
    if isinstance(config, dict) and isinstance(baseline, dict) and config["class"] == baseline["class"]:
        for name, value in config.items():
            yield from differences(value, baseline.get(name), f"{path}.{name}" if path else name)
        # A record leaves out a field that was added later, while that has its default.
        yield from (f"{path}.{name} at its default".lstrip(".") for name in baseline if name not in config)
    elif config != baseline:
        yield f"{path}={spell(config)}" if path else config["class"]


def changes(configs: dict[str, Any], baselines: dict[str, Any]) -> str:
    """Returns the differences of described configs by environment, said once if they are the same in all."""
    return said_once({env: ", ".join(differences(config, baselines[env])) for env, config in configs.items()})


def said_once(by_env: dict[str, str]) -> str:
    """Returns the text that all environments share, or else each one's after its name."""
    if len(set(by_env.values())) == 1:
        return next(iter(by_env.values()))
    return "; ".join(f"on {env}: {text}" for env, text in by_env.items() if text)


def flatten(described: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields each hyperparameter of a described config by its dotted path."""
    for name, value in described.items():
        if isinstance(value, dict):
            yield prefix + name, value["class"]
            yield from flatten(value, f"{prefix}{name}.")
        elif name != "class":
            yield prefix + name, value if isinstance(value, str) else spell(value)


def plain_values(described: dict[str, Any], path: str = "") -> dict[str, Any]:
    """Returns a described config by dotted paths, as the cells of a frame. Its own class is under `algorithm`."""
    values = {path or "algorithm": described["class"]}
    for name, value in described.items():
        inner = f"{path}.{name}" if path else name
        if isinstance(value, dict):
            values |= plain_values(value, inner)
        elif name != "class":
            values[inner] = plain_value(value)
    return values


def plain_value(described: Any) -> Any:
    """Returns a number, a bool or text as it is, a config as its class, and anything else as it is typed."""
    if isinstance(described, dict):
        return described["class"]
    return described if isinstance(described, int | float | str) else spell(described)


def varying_paths(configs: Collection[Mapping[str, Any]]) -> list[str]:
    """Returns the paths with several plain values. Lacking a field is a value only among configs of one class."""
    found = []
    for path in dict.fromkeys(path for config in configs for path in config):
        parent = path.rpartition(".")[0] or "algorithm"
        classes = {config.get(parent) for config in configs if path in config}
        if len({config.get(path) for config in configs if path in config or config.get(parent) in classes}) > 1:
            found.append(path)
    return found
