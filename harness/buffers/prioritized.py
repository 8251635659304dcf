"""Prioritized replay, the proportional kind: Schaul, Quan, Antonoglou and Silver (2016)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.buffers.replay import Memory, Replay, Rows, Transitions
from harness.envs.jit import kernel
from harness.envs.simulation import Doubles
from harness.registry.config import Config, Fraction
from harness.training.run import Run


class Priorities(Config):
    alpha: Fraction = 0.6
    """A transition is drawn in proportion to its TD error to this power."""
    beta: Fraction = 0.4
    """How fully importance weights undo that at first. It rises to 1 over the run."""


class PrioritizedReplay(Replay):
    kept_attributes = (*Replay.kept_attributes, "_tree", "_highest")

    def __init__(self, priorities: Priorities, memory: Memory, run: Run, **options: Any) -> None:
        super().__init__(memory, run, **options)
        self._settings, self._highest = priorities, 1.0
        # Node i is the sum of nodes 2i and 2i + 1, and the second half are the transitions.
        self._tree = np.zeros(2 * self.capacity)
        self.weights = torch.ones(memory.batch)
        """The importance weights of the latest batch, of which the largest is 1."""

    def _overwritten(self, place: int) -> None:
        if self._gamma is not None:
            _assign(self._tree, np.array([place]), np.zeros(1))

    def _completed(self, rows: Rows) -> None:
        super()._completed(rows)
        _assign(self._tree, rows, np.full(len(rows), self._highest))

    def sample(self) -> Transitions:
        self._rows = _draw(self._tree, self._rng.random(self._memory.batch))
        priorities, beta = self._tree[self.capacity + self._rows], 1 - (1 - self._settings.beta) * self._run.remaining
        self.weights.numpy()[:] = (priorities.min() / priorities) ** beta
        return self._gather(self._rows)

    def reprioritize(self, errors: Tensor) -> None:
        """Takes the TD errors of the latest batch."""
        priorities = (np.abs(errors.numpy(), dtype=np.float64) + 1e-6) ** self._settings.alpha
        self._highest = max(self._highest, priorities.max())
        _assign(self._tree, self._rows, priorities)


@kernel
def _assign(tree: Doubles, rows: Rows, priorities: Doubles) -> None:
    for i in range(len(rows)):
        node = len(tree) // 2 + rows[i]
        tree[node] = priorities[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _draw(tree: Doubles, uniform: Doubles) -> Rows:
    """One from each of as many equal stretches of the total."""
    rows, leaves = np.empty(len(uniform), np.int64), len(tree) // 2
    for i in range(len(uniform)):
        node, mass = 1, tree[1] * (i + uniform[i]) / len(uniform)
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to a row of no priority
                node, mass = node + 1, mass - tree[node]
        rows[i] = node - leaves
    return rows
