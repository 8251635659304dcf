"""Where to look for a hyperparameter's best value: `learning_rate: Annotated[float, Range(1e-5, 1e-2, log=True)]`."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from harness.registry.config import Config, Fraction, Positive, classes_in, is_data
from harness.registry.errors import InputError
from harness.registry.notation import parse_assignments


@dataclass(frozen=True)
class Range:
    """A range tells `harness tune` where to search, as in `Annotated[float, Range(1e-5, 1e-2, log=True)]`.

    It holds only whole numbers if the hyperparameter is one.
    """

    low: float
    """The least value."""
    high: float
    """The greatest value."""
    log: bool = False
    """Whether values are drawn on a logarithmic scale."""

    def __post_init__(self) -> None:
        if not (0 if self.log else -math.inf) < self.low < self.high < math.inf:
            raise InputError(f"A range goes from low to high, above 0 if it is logarithmic, not {self}.")

    def suits(self, value: object) -> bool:
        """Returns whether the range could be widened to hold the value."""
        return isinstance(value, int | float) and (value > 0 or not self.log)

    def __str__(self) -> str:
        return f"{'log:' * self.log}{self.low:g}..{self.high:g}"


@dataclass(frozen=True, init=False)
class Choice:
    """A choice tells `harness tune` which values to try, as in `Annotated[int, Choice(2, 4)]`."""

    values: tuple[Any, ...]
    """The values, which are numbers, text, None or tuples."""

    def __init__(self, *values: Any) -> None:
        if not (values and is_data(values)) or any(classes_in(values)):
            raise InputError("A choice is among numbers, text, None or tuples. To compare parts, make them variants.")
        object.__setattr__(self, "values", tuple(dict.fromkeys(values)))

    def __str__(self) -> str:
        return repr(list(self.values))


Space = dict[str, Range | Choice]
LearningRate = Annotated[Positive, Range(1e-5, 1e-2, log=True)]
"""The type of a learning rate, which `harness tune` searches from 1e-5 to 1e-2."""
Discount = Annotated[Fraction, Choice(0.9, 0.95, 0.98, 0.99, 0.995)]
"""The type of a discount factor, for which `harness tune` tries five values from 0.9 to 0.995."""


def declared_space(config: Config, prefix: str = "") -> Iterator[tuple[str, Range | Choice]]:
    """Yields each field's declared range or choice, but not for a term that is off or a value that it cannot hold."""
    for name, value in config:
        if isinstance(value, Config):
            yield from declared_space(value, f"{prefix}{name}.")
        elif value is not None:
            for mark in type(config).model_fields[name].metadata:
                if isinstance(mark, Choice) or (isinstance(mark, Range) and mark.suits(value)):
                    yield prefix + name, mark


def parse_space(assignments: Iterable[str]) -> dict[str, Range | Choice | None]:
    """Reads `gamma=0.9..0.99`, `learning_rate=log:1e-5..1e-2`, `epochs=3,10` or `gamma=off`."""
    space: dict[str, Range | Choice | None] = {}
    for assignment in assignments:
        fault = InputError(f"--search takes FIELD=LOW..HIGH, =log:LOW..HIGH, =A,B,C or =off, not {assignment!r}.")
        if not re.fullmatch(r"[^=]*\w[^=]*=.*\S.*", assignment):
            raise fault
        ((path, value),), text = parse_assignments([assignment]).items(), assignment.partition("=")[2].strip()
        if ends := re.fullmatch(r"(log:)?(.+?)\.\.(.+)", text):
            try:
                space[path] = Range(float(ends[2]), float(ends[3]), bool(ends[1]))
            except ValueError:
                raise fault from None
        elif isinstance(value, tuple) or value == "off":
            space[path] = None if value == "off" else Choice(*value)
        elif "," in text:  # words with hyphens, which are not Python
            space[path] = Choice(*(word.strip() for word in text.split(",")))
        else:
            raise fault
    return space
