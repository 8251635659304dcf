"""How an agent acts: a plain torch function from observations to actions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Bounds:
    """What becomes of a continuous action on its way out, in this order. The learner sees it as it was chosen."""

    squash: bool = False
    """Whether its tanh is taken."""
    scale: bool = True
    """Whether [-1, 1] is stretched over each axis that has finite bounds."""
    clip: bool = True
    """Whether it is held within the bounds."""


@dataclass(frozen=True)
class Policy:
    """A torch function that chooses actions. It is compiled like an update, and follows the weights as they change."""

    act: Callable[[Any, Tensor], Any]
    """`act(observation, noise)` takes a batch, and returns `action` or `(action, log_prob)`.

    `noise` has a number for each axis of each action, from that actor's own generator: standard normal for continuous
    actions, and otherwise uniform in [0, 1). `act` runs without gradients, and with the agent in evaluation mode.
    """
    network: nn.Module | None = None
    """The module that `act` runs, if that is no part of the agent. It acts in evaluation mode too."""
    bounds: Bounds | None = None
    """What becomes of a continuous action on its way to the environment. It must be given if scaling would matter."""
    state_size: int = 0
    """The width of a recurrent policy's hidden state, which starts each episode as zeros.

    With one, `observation` is a `Remembered`, and `act` returns `(action, log_prob, next_state)`.
    """
    log_prob_by_axis: bool = False
    """Whether `log_prob` has a column for each axis of the action, which the rollout then keeps."""


@contextmanager
def evaluation_mode(*networks: nn.Module) -> Iterator[None]:
    """Puts the networks in evaluation mode, and afterwards each of their layers back in the mode that it had."""
    modes = {layer: layer.training for network in networks for layer in network.modules()}
    # One that has a `train` of its own may keep its mode elsewhere too.
    custom = [layer for layer, mode in modes.items() if mode and type(layer).train is not nn.Module.train]
    for layer in custom:
        layer.train(False)
    for layer in modes:
        _set_mode(layer, False)
    try:
        yield
    finally:
        for layer in custom:
            layer.train(True)
        for layer, mode in modes.items():
            _set_mode(layer, mode)


def _set_mode(layer: nn.Module, is_training: bool) -> None:
    # torch's own `__setattr__` would take as long as a small network does.
    is_plain = type(layer).__setattr__ is nn.Module.__setattr__
    (object.__setattr__ if is_plain else setattr)(layer, "training", is_training)
