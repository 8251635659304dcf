from typing import Literal

from harness import Config
from harness.registry.hyperparameters import hyperparameters


class Part(Config):
    size: int = 1
    """The number of units,
    in each layer."""


class Base(Config):
    rate: float = 0.1
    """The step size."""
    part: Part | None = Part()
    """The part, or None."""
    kind: Literal["fast", "slow"] = "fast"
    """How it runs."""
    mode: Literal["on", "off"] | None = None
    """Whether it is on or off."""


class Derived(Base):
    """This is not a field's."""

    rate: float = 0.5
    part: Part = Part(size=2)
    """The part, which is required."""
    bare: int = 0


def test_each_field_has_its_value_and_the_nearest_docstring():
    assert list(hyperparameters(Derived(bare=3))) == [
        ("rate", 0.5, "The step size."),
        ("part", Part(size=2), "The part, which is required."),
        ("part.size", 2, "The number of units, in each layer."),
        ("kind", "fast", "How it runs. Choices: `fast`, `slow`."),
        ("mode", None, "Whether it is on or off."),
        ("bare", 3, ""),
    ]
