from typing import ClassVar

import pytest

from harness import MLP, Clip, Config, Env, Experiment, Objective
from harness.registry.descriptions import describe_variants


class Stock(Config):
    __module__ = "harness.algorithms.stock"  # so that it stands for a built-in
    supports: ClassVar = {"continuous"}

    objective: Objective = Clip()
    network: MLP = MLP()
    epochs: int = 10
    gamma: float = 0.99

    def loss(self, batch): ...

    def train(self, agent, run): ...


class Rival(Config):
    __module__ = "harness.algorithms.rival"

    gamma: float = 0.9
    tau: float = 0.01


class Noisy(Stock):
    """Stock with noise on its loss.

    This is more than a table should hold.
    """

    noise: float = 0.1
    epochs: int = 3

    def loss(self, batch): ...

    def helper(self): ...


class Noisier(Noisy):
    def train(self, agent, run): ...


class Logging:
    def train(self, agent, run): ...


class Logged(Logging, Stock):
    supports: ClassVar = {"discrete"}


class Shadowed(Stock, Logging): ...


class Wide(MLP):
    """A wider perceptron."""

    hidden: tuple[int, ...] = (256,)


class Squared(Objective):
    weight: float = 1.0

    def __call__(self, step): ...


class Soft(Clip):
    def __call__(self, step): ...


class Cold(Rival):
    gamma: float = 0.5
    temperature: float = 2


NOISY = 'Noisy subclasses Stock and overrides loss ("Stock with noise on its loss.")'


def described(baseline, variant, envs="E"):
    return describe_variants(Experiment(variants={"baseline": baseline, "variant": variant}, envs=envs, steps=1))


@pytest.mark.parametrize(
    ("variant", "text"),
    [
        (Stock(), ""),
        (Stock(gamma=0.9, objective=Clip(epsilon=0.1)), "objective.epsilon=0.1, gamma=0.9"),
        (Rival(gamma=0.5), "Rival"),
        (Noisy(gamma=0.9), f"Noisy, epochs=3, gamma=0.9, noise=0.1; {NOISY}"),
        (Noisier(epochs=10), "Noisier, noise=0.1; Noisier subclasses Stock and overrides train, loss"),
        (Logged(), "Logged; Logged subclasses Stock and overrides supports, train"),
        (Shadowed(), "Shadowed; Shadowed subclasses Stock"),
        (Stock(network=Wide()), 'network=Wide, network.hidden=(256,); Wide subclasses MLP ("A wider perceptron.")'),
        (Stock(objective=Soft()), "objective=Soft; Soft subclasses Clip and overrides __call__"),
        (
            Stock(objective=Squared()),
            "objective=Squared(weight=1.0); Squared subclasses Objective and overrides __call__",
        ),
        (Cold(), "Cold, gamma=0.5, temperature=2.0; Cold subclasses Rival"),
    ],
)
def test_a_variant_is_described_by_how_it_differs(variant, text):
    assert described(Stock(), variant) == {"baseline": "", "variant": text}


@pytest.mark.parametrize(
    ("variant", "text"),
    [
        (Noisy(noise=0.2), "noise=0.2"),
        (Stock(), "Stock, epochs=10"),
        (Noisier(), "Noisier; Noisier subclasses Noisy and overrides train"),
    ],
)
def test_a_class_of_the_baselines_is_described_there_alone(variant, text):
    assert described(Noisy(), variant) == {"baseline": NOISY, "variant": text}


def test_a_subclass_that_takes_its_bases_name_is_still_told_from_it():
    namesake = type("Stock", (Stock,), {"__module__": __name__, "loss": lambda self: None})
    assert described(Stock(), namesake())["variant"] == "Stock; Stock subclasses Stock and overrides loss"


def test_a_class_is_described_once_though_its_fields_differ_by_environment():
    texts = described(Stock(), {"E": Noisy(epochs=10), "F": Noisy()}, [Env("E"), Env("F")])
    assert texts["variant"] == f"on E: Noisy, noise=0.1; on F: Noisy, epochs=3, noise=0.1; {NOISY}"
