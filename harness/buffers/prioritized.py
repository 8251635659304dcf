"""Prioritized replay, the proportional kind: Schaul, Quan, Antonoglou and Silver (2016)."""

import math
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

    def _on_added(self, count: int, *, can_be_sampled: bool) -> None:
        indices = np.arange(self._storage.added - count, self._storage.added) % self.capacity
        _assign(self._tree, indices, np.full(count, self._highest if can_be_sampled else 0.0))

    def _on_finished(self, indices: Indices) -> None:
        _assign(self._tree, indices, np.full(len(indices), self._highest))

    def _draw(self) -> Indices:
        self._sampled = _search(self._tree, self._rng.random(len(self.weights)))
        self._added_when_sampled = self._storage.added
        priorities = self._tree[self.capacity + self._sampled]
        beta = 1 - (1 - self._priorities.beta) * self._run.remaining
        self.weights.numpy()[:] = (priorities.min() / priorities) ** beta
        return self._sampled

    def update_priorities(self, errors: Tensor) -> None:
        """Takes the TD errors of the latest batch."""
        indices, added = self._sampled, self._storage.added
        if errors.numel() != len(indices):
            raise ValueError(f"The latest batch has {len(indices)} transitions, and there are {errors.numel()} errors.")
        priorities = (np.abs(errors.numpy(force=True).ravel(), dtype=np.float64) + 1e-6) ** self._priorities.alpha
        if not math.isfinite(highest := float(priorities.max())):
            return  # the learner has diverged, which acting reports; a NaN in the tree would lead to empty leaves
        if added > self._added_when_sampled:
            is_still_there = (added - 1 - indices) % self.capacity >= added - self._added_when_sampled
            indices, priorities = indices[is_still_there], priorities[is_still_there]
        self._highest = max(self._highest, highest)
        _assign(self._tree, indices, priorities)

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
def _assign(tree: Doubles, indices: Indices, priorities: Doubles) -> None:
    for i in range(len(indices)):
        node = len(tree) // 2 + indices[i]
        tree[node] = priorities[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _search(tree: Doubles, uniform: Doubles) -> Indices:
    """Samples one transition from each of as many equal strata of the total priority."""
    indices, leaves = np.empty(len(uniform), np.int64), len(tree) // 2
    for i in range(len(uniform)):
        node, mass = 1, tree[1] * (i + uniform[i]) / len(uniform)
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to a transition of no priority
                node, mass = node + 1, mass - tree[node]
        indices[i] = node - leaves
    return indices
