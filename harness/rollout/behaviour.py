"""How an agent acts: a network, a rule that turns its output into an action, and the way to the environment."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from harness.envs.spaces import Floats
from harness.nn.recurrence import Recurrence
from harness.rollout.policy import Bounds

Rule = Callable[[Floats, Floats, np.random.Generator, Floats], float]
"""`rule(output, settings, rng, action)` writes the action and returns the log-probability of having chosen it.

A numba kernel runs inside the rollout loop. A plain Python function works too, more slowly.
"""


@dataclass(frozen=True)
class Behaviour:
    network: nn.Module
    """From a batch of flat observations to a batch of vectors. Acting follows its weights as they change."""
    rule: Rule
    settings: Tensor = field(default_factory=lambda: torch.zeros(1))
    """The rule's float32 numbers, such as an exploration rate. Acting follows these too."""
    bounds: Bounds = Bounds()

    @functools.cached_property
    def recurrence(self) -> Recurrence | None:
        return next((layer for layer in self.network.modules() if isinstance(layer, Recurrence)), None)
