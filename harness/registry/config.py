"""Configs: frozen, typed and validated descriptions of algorithms and their parts."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from harness.registry.errors import InputError, unknown

Positive = Annotated[float, Field(gt=0)]
"""The type of a hyperparameter that is a number above 0."""
NonNegative = Annotated[float, Field(ge=0)]
"""The type of a hyperparameter that is a number of 0 or more."""
Fraction = Annotated[float, Field(ge=0, le=1)]
"""The type of a hyperparameter that is a number from 0 to 1."""
Decay = Annotated[float, Field(ge=0, lt=1)]
"""The type of a moving average's decay, which is at least 0 and below 1."""
Count = Annotated[int, Field(ge=1)]
"""The type of a hyperparameter that is a whole number of 1 or more."""
Weight = Annotated[NonNegative | None, AfterValidator(lambda weight: weight or None)]
"""A term's weight in a loss. 0 is taken as None, so that the term is left out and not multiplied by zero."""


@dataclass(frozen=True)
class AddedLater:
    """Marks a field that a release lacked. It stays out of a trial's key while it gives that release's behaviour."""

    old_value: Any


@dataclass(frozen=True)
class Shorthand:
    """Marks a field in which a name stands for a config, whose fields dotted paths then reach."""

    expand: Callable[[Any], "Config"]
    implied: Callable[["Config", Any], Mapping[str, Any]]
    """Given the field's owner and its value, this returns the value in effect of each of those fields."""


class Validated(BaseModel):
    """A frozen model whose faults read as one short `InputError`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, use_attribute_docstrings=False
    )

    def __init__(self, /, *unnamed: object, **fields: Any) -> None:
        kind = type(self)
        if unnamed:
            raise InputError(f"{kind.__name__} takes its fields by name: {', '.join(kind.model_fields)}.")
        for name in fields.keys() - kind.model_fields.keys():
            raise unknown(f"{kind.__name__} field", name, kind.model_fields)
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(_explain(kind, error)) from None

    def __iter__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        """Yields the fields and their values."""
        return ((name, getattr(self, name)) for name in type(self).model_fields)


def _explain(kind: type[BaseModel], error: ValidationError) -> str:
    # Of a union's complaints, the one that got furthest into the value is the telling one.
    first = error.errors()[0]["loc"][:1]
    fault = max((fault for fault in error.errors() if fault["loc"][:1] == first), key=lambda fault: len(fault["loc"]))
    field = ".".join([kind.__name__, *map(str, first)])
    if fault["type"] == "missing":
        return f"{field} is required."
    if fault["type"] == "value_error" and not first:
        return f"{field}: {fault['ctx']['error']}"
    given = fault["input"]
    is_code = callable(given) and not (isinstance(given, type) and issubclass(given, Config))
    if is_code and first and first[0] in kind.model_fields:
        for base in _builders(kind.model_fields[str(first[0])].annotation):
            what = given.__name__ if hasattr(given, "__name__") else f"{type(given).__name__}(...)"
            return (
                f"{field} cannot be {what}: it takes a description, from which each trial makes its own. "
                f"Subclass {base.__name__}, write its method `build` to return yours, and give an instance of that."
            )
    reason = fault["msg"].replace("Input should", "it should").replace("a valid dictionary or instance", "an instance")
    return f"{field} cannot be {given!r}: {reason.removeprefix('Value error, ')}."


def _builders(annotation: Any) -> Iterator[type]:
    """Yields the classes in a field's type whose method `build` is there for users to write."""
    if isinstance(annotation, type) and getattr(annotation, "_users_write_build", False):
        yield annotation
    for part in get_args(annotation):
        yield from _builders(part)


class Config(Validated):
    """A config is a frozen, validated set of hyperparameters: numbers, text, tuples and other configs.

    Subclass it and annotate the fields.
    """

    revision: ClassVar[int] = 0
    """The revision goes up when a built-in's results change, so that its stored trials are not reused."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in cls.__private_attributes__:
            raise InputError(f"{cls.__name__}.{name} would be missing from a trial's key. Make it an annotated field.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(
            f"{type(self).__name__} is frozen, so {name} cannot be set. Declare a field such as `weight: float = 1.0`, "
            "and make a changed copy with `replace`."
        )

    @field_validator("*", mode="before")
    @classmethod
    def _unwrap_numpy(cls, value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else value

    @field_validator("*", mode="wrap")
    @classmethod
    def _only_data(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        if isinstance(given, type) and issubclass(given, Config):
            raise ValueError(f"write {given.__name__}(), with the brackets")
        if isinstance(given, Mapping):
            raise ValueError("name a class, or change its fields by dotted paths")
        if isinstance(given, bool) and not _keeps(validate, given):
            raise ValueError("it is not a switch (None turns off those hyperparameters that can be)")
        value = validate(given)
        if not is_data(value):
            raise ValueError("hyperparameters are numbers, text, None, tuples or other configs")
        return value

    def replace(self, changes: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        """Returns a copy with some fields changed: `replace(gamma=0.9)`, or `replace({"objective.epsilon": 0.1})`."""
        values = dict(self)
        nested: dict[str, dict[str, Any]] = {}
        for path, value in {**(changes or {}), **fields}.items():
            name, _, rest = path.partition(".")
            if name not in values:
                raise unknown(f"{type(self).__name__} field", name, values_in_effect(self))
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        for name, inner in nested.items():
            values[name] = self._expanded(name, values[name])
            if not isinstance(values[name], Config):
                hint = f" Give it whole, as in {name}=Part({next(iter(inner))}=...)." * (values[name] is None)
                raise InputError(f"{type(self).__name__}.{name} is {values[name]!r}, which has no fields.{hint}")
            values[name] = values[name].replace(inner)
        return type(self)(**values)

    def _expanded(self, name: str, value: Any) -> Any:
        marks = type(self).model_fields[name].metadata
        return next((mark.expand(value) for mark in marks if isinstance(mark, Shorthand)), value)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Yields each field's dotted path and value, those of nested configs included."""
        for name, value in self:
            yield name, value
            if isinstance(value, Config):
                yield from ((f"{name}.{path}", leaf) for path, leaf in value.leaves())


def values_in_effect(config: Config) -> dict[str, Any]:
    """Returns the leaves, and with them the fields that a name stands for, such as `optimizer.weight_decay`."""
    values: dict[str, Any] = {}
    for name, value in config:
        inner = values_in_effect(value) if isinstance(value, Config) else {}
        for mark in type(config).model_fields[name].metadata:
            inner |= mark.implied(config, value) if isinstance(mark, Shorthand) else {}
        values |= {name: value} | {f"{name}.{path}": leaf for path, leaf in inner.items()}
    return values


def _keeps(validate: Callable[[Any], Any], given: bool) -> bool:
    try:
        return validate(given) is given
    except ValidationError:
        return False


def is_data(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_data, value))
    return value is None or isinstance(value, bool | int | float | str | Config)


def describe(value: Any, *, for_key: bool = False) -> Any:
    """Returns a config as JSON data, with each class named under the key `class`, which no field can have."""
    if isinstance(value, Config):
        fields = type(value).model_fields
        return {"class": type(value).__name__} | {
            name: describe(field, for_key=for_key)
            for name, field in value
            if not (for_key and AddedLater(field) in fields[name].metadata)
        }
    return [describe(item, for_key=for_key) for item in value] if isinstance(value, tuple) else value


def rebuild(described: Any, preferred: Iterable[type[Config]] = ()) -> Any:
    """Inverts `describe`. Of two classes with one name, it takes a preferred one, or else the later."""
    classes = {kind.__name__: kind for kind in (*concrete_subclasses(), *preferred)}

    def build(data: Any) -> Any:
        if isinstance(data, dict):
            if data["class"] not in classes:
                raise InputError(f"The class {data['class']} is not one of the harness's.")
            return classes[data["class"]](**{name: build(one) for name, one in data.items() if name != "class"})
        return tuple(map(build, data)) if isinstance(data, list) else data

    return build(described)


def classes_in(value: object) -> Iterator[type[Config]]:
    if isinstance(value, Config):
        yield type(value)
        value = tuple(field for _, field in value)
    if isinstance(value, tuple):
        for item in value:
            yield from classes_in(item)


def revisions(kind: type[Config]) -> list[int]:
    return [vars(base)["revision"] for base in reversed(kind.__mro__) if "revision" in vars(base)]


def concrete_subclasses(base: type[Config] = Config) -> Iterator[type[Config]]:
    """Yields every config class defined so far, which is why nothing needs registering."""
    for subclass in base.__subclasses__():
        if not inspect.isabstract(subclass):
            yield subclass
        yield from concrete_subclasses(subclass)
