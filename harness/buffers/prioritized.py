"""Prioritized replay, the proportional kind: Schaul, Quan, Antonoglou and Silver (2016)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.buffers.replay import Memory, ReplayBuffer
from harness.buffers.storage import Indices
from harness.envs.jit import kernel
from harness.envs.simulation import Doubles
from harness.registry.config import Config, Fraction
from harness.training.run import Run


class Priorities(Config):
    """The hyperparameters of prioritized replay."""

    alpha: Fraction = 0.6
    """A transition is sampled in proportion to its TD error to this power."""
    beta: Fraction = 0.4
    """How fully importance weights undo that at first. It rises to 1 over the run."""


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that samples by priority. A new transition has the highest priority so far."""

    def __init__(self, run: Run, memory: Memory, priorities: Priorities, **options: Any) -> None:
        super().__init__(run, memory, **options)
        self._priorities, self._highest = priorities, 1.0
        # A sum tree: node i is the sum of nodes 2i and 2i + 1, and the second half are the transitions.
        self._tree = np.zeros(2 * self.capacity)
        self.weights = torch.ones(memory.batch)
        """The importance weights of the latest batch, of which the largest is 1."""
        self._sampled = np.zeros(0, np.int64)
        self._added_when_sampled = 0

    def _set_available(self, places: Indices | slice, is_available: bool) -> None:
        places = np.arange(places.start, places.stop) if isinstance(places, slice) else places
        _assign(self._tree, places, np.full(len(places), self._highest if is_available else 0.0))

    def _draw(self) -> Indices:
        self._sampled, self._added_when_sampled = _search(self._tree, self._rng.random(len(self.weights))), self._added
        priorities = self._tree[self.capacity + self._sampled]
        beta = 1 - (1 - self._priorities.beta) * self._run.remaining
        self.weights.numpy()[:] = (priorities.min() / priorities) ** beta
        return self._sampled

    def update_priorities(self, errors: Tensor) -> None:
        """Takes the TD errors of the latest batch."""
        places = self._sampled
        if errors.numel() != len(places):
            raise ValueError(f"The latest batch has {len(places)} transitions, and there are {errors.numel()} errors.")
        priorities = (np.abs(errors.detach().numpy().ravel(), dtype=np.float64) + 1e-6) ** self._priorities.alpha
        if since := self._added - self._added_when_sampled:
            is_still_there = (self._added - 1 - places) % self.capacity >= since
            places, priorities = places[is_still_there], priorities[is_still_there]
        self._highest = max(self._highest, float(priorities.max(initial=0)))
        _assign(self._tree, places, priorities)

    def state_dict(self) -> dict[str, Any]:
        """Returns the transitions that it holds, their priorities, and its generator's state."""
        sampled = self._sampled, self._added_when_sampled
        return super().state_dict() | {"tree": self._tree, "highest": self._highest, "sampled": sampled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the columns that it has."""
        super().load_state_dict(state)
        self._tree[:], self._highest = state["tree"], state["highest"]
        self._sampled, self._added_when_sampled = state["sampled"]


@kernel
def _assign(tree: Doubles, places: Indices, priorities: Doubles) -> None:
    for i in range(len(places)):
        node = len(tree) // 2 + places[i]
        tree[node] = priorities[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _search(tree: Doubles, uniform: Doubles) -> Indices:
    """Samples one transition from each of as many equal strata of the total priority."""
    places, leaves = np.empty(len(uniform), np.int64), len(tree) // 2
    for i in range(len(uniform)):
        node, mass = 1, tree[1] * (i + uniform[i]) / len(uniform)
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to a transition of no priority
                node, mass = node + 1, mass - tree[node]
        places[i] = node - leaves
    return places
