"""The API reference, as MyST pages made from the docstrings of the public modules."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from harness.registry.config import Config, Validated, describe
from harness.registry.hyperparameters import attribute_docstring, attribute_docstrings, meaning
from harness.registry.notation import spell

MODULES = ("harness", "harness.nn", "harness.losses", "harness.buffers")


def public_names() -> Iterator[tuple[str, str, Any]]:
    """Yields each module's name, a name that it exports, and that object."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(getattr(module, "__all__", ()), key=str.casefold):
            if not inspect.ismodule(thing := getattr(module, name)):
                yield module.__name__, name, thing


def docstring(name: str, thing: Any) -> str:
    """Returns a public object's own docstring. A constant's is the one under its assignment."""
    if _is_definition(thing):
        text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
        is_generated = bool(text) and text.startswith(f"{thing.__name__}(")  # by a dataclass or a named tuple
        return "" if is_generated else inspect.cleandoc(text or "")
    holders = (module for module in _our_modules() if vars(module).get(name) is thing)
    return next((found for module in holders if (found := attribute_docstrings(module).get(name))), "")


def methods(kind: type) -> dict[str, Any]:
    """Returns the public methods and properties that the class defines, or inherits from a base that is not public."""
    public, found = [thing for *_, thing in public_names() if inspect.isclass(thing)], {}
    listed_elsewhere = {ancestor for base in kind.__mro__[1:] if base in public for ancestor in base.__mro__}
    for base in kind.__mro__:
        if _is_ours(base) and base not in listed_elsewhere:
            for name, member in vars(base).items():
                if (name == "__call__" or not name.startswith("_")) and _is_ours(_function(member)):
                    found.setdefault(name, member)
    return found


def method_docstring(kind: type, name: str) -> str:
    """Returns the method's docstring, or that of the nearest method of ours that it overrides."""
    functions = (_function(vars(base).get(name)) for base in kind.__mro__ if _is_ours(base))
    return next((inspect.cleandoc(one.__doc__) for one in functions if one and one.__doc__), "")


def page(module: str) -> str:
    """Returns the module's page. A name that an earlier module exports too gets a link to that entry."""
    summary = re.split(r"(?<=\.)\s", importlib.import_module(module).__doc__ or "")[0]  # the rest is for maintainers
    blocks, homes = [f"# `{module}`", f"```{{py:module}} {module}\n```", summary], {}
    for owner, name, thing in public_names():
        home = homes.setdefault((name, id(thing)), owner)
        if owner == module and home == module:
            blocks.append(_entry(name, thing))
        elif owner == module:
            blocks.append(_directive(f"py:data:: {name}", f"The same as {{py:obj}}`{home}.{name}`."))
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, thing: Any) -> str:
    text = docstring(name, thing)
    if not _is_definition(thing):
        return _directive(f"py:data:: {name}", text)
    if not inspect.isclass(thing):
        return _directive(f"py:function:: {name}{_signature(thing)}", text)
    bases = [f"{{py:obj}}`~{module}.{own}`" for module, own, other in public_names() if other is _public_base(thing)]
    blocks = [text, *(f"It subclasses {base}." for base in bases[:1])]
    if issubclass(thing, Validated):
        blocks.append(_fields(thing))
    for attribute, about in _attributes(thing).items():
        blocks.append(_directive(f"py:attribute:: {attribute}", about, depth=1))
    for method, member in methods(thing).items():
        if not _function(member).__doc__ and hasattr(_public_base(thing), method):  # which documents it
            continue
        is_property = isinstance(member, property | functools.cached_property)
        called = "" if is_property else _signature(_function(member), drop_first=not isinstance(member, staticmethod))
        role = "property" if is_property else "method"
        blocks.append(_directive(f"py:{role}:: {method}{called}", method_docstring(thing, method), depth=1))
    has_arguments = not issubclass(thing, Validated | Exception) and thing.__init__ is not object.__init__
    constructor = _signature(thing) if has_arguments or issubclass(thing, tuple) else ""
    return _directive(f"py:class:: {name}{constructor}", "\n\n".join(filter(None, blocks)))


def _fields(kind: type[Validated]) -> str:
    rows = [f"| {'Hyperparameter' if issubclass(kind, Config) else 'Field'} | Default | Meaning |", "|---|---|---|"]
    for name, field in kind.model_fields.items():
        default = "required" if field.is_required() else f"`{_spelled(field.get_default(call_default_factory=True))}`"
        cells = (f"`{name}`", default, meaning(kind, name))
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows) if kind.model_fields else ""


def _spelled(value: Any) -> str:
    """Returns the value as Python, where a config has only the fields that differ from its class's defaults."""
    if not isinstance(value, Config):
        return spell(describe(value)) if isinstance(value, tuple) else repr(value)
    fields = type(value).model_fields
    given = (f"{name}={_spelled(own)}" for name, own in value if own != fields[name].default)
    return f"{type(value).__name__}({', '.join(given)})"


def _attributes(kind: type) -> dict[str, str]:
    """Returns the class's own documented attributes, but for the fields that are in its table."""
    skipped = {*getattr(kind, "model_fields", ()), *methods(kind)}
    names = [name for name in attribute_docstrings(kind) if not name.startswith("_") and name not in skipped]
    return {name: attribute_docstring(kind, name) for name in names}


def _signature(function: Any, *, drop_first: bool = False) -> str:
    signature = inspect.signature(function)
    parameters = [
        one.replace(
            annotation=_annotation(one.annotation),
            default=_Text(_spelled(one.default)) if isinstance(one.default, Config) else one.default,
        )
        for one in [*signature.parameters.values()][drop_first:]
    ]
    returned = signature.empty if inspect.isclass(function) else _annotation(signature.return_annotation)
    return re.sub(r"<[^<>]*>", "...", str(signature.replace(parameters=parameters, return_annotation=returned)))


def _annotation(annotation: Any) -> Any:
    """Returns the type without the names of modules, which are private."""
    if annotation is inspect.Parameter.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _Text(re.sub(r"ForwardRef\('(.*?)'\)", r"\1", re.sub(r"\b(?:[a-z_]\w*\.)+(?=\w)|~", "", text)))


class _Text(str):
    __repr__ = str.__str__


def _directive(header: str, body: str, depth: int = 0) -> str:
    name, argument = header.split(":: ")
    fence = "`" * (5 - depth)  # an outer fence is the longer, and a docstring's own has three
    options = ":no-contents-entry:\n" * depth
    return f"{fence}{{{name}}} {argument}\n{options}\n{body}\n{fence}"


def _public_base(kind: type) -> type | None:
    return next((base for base in kind.__mro__[1:] if any(base is thing for *_, thing in public_names())), None)


def _is_definition(thing: Any) -> bool:
    return (inspect.isclass(thing) or callable(thing)) and hasattr(thing, "__name__") and _is_ours(thing)


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "harness"


def _our_modules() -> list[Any]:
    return [module for name, module in sys.modules.items() if name.partition(".")[0] == "harness"]


def _function(member: Any) -> Any:
    """Returns the function behind a method or a property, or None for any other attribute."""
    for holder in ("fget", "func", "__func__"):
        member = getattr(member, holder, member)
    return member if inspect.isfunction(member) else None
