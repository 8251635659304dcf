"""A replay buffer of whole sequences of steps, for learners that follow returns along them."""

from typing import Any, Generic

import numpy as np

from harness.buffers.batches import Batch, Gather
from harness.buffers.storage import Indices, Storage, as_arrays, layout_of
from harness.rollout.columns import columns, map_columns


class SequenceBuffer(Generic[Batch]):
    """Holds about `size` transitions, as sequences of `horizon` steps of one actor.

    A batch is a `Rollout` of `actors` such sequences, or any tuple of tensors that is laid out as one, perhaps nested.
    """

    def __init__(self, size: int, actors: int, horizon: int) -> None:
        self._actors, self._horizon = actors, horizon
        self._capacity, self._added = max(actors, size // horizon), 0  # both count sequences
        self._storage: Storage | None = None
        self._gather: Gather[Batch] | None = None

    def __len__(self) -> int:
        """How many transitions it holds."""
        return min(self._added, self._capacity) * self._horizon

    def add(self, batch: Batch) -> None:
        """Copies in a sequence of each actor."""
        given = as_arrays(list(columns(batch)))
        if len(given[0]) != self._actors * self._horizon:
            raise ValueError(
                f"The buffer takes {self._horizon} steps of {self._actors} actors, not {len(given[0])} transitions. "
                "A run's last rollout may be shorter: skip it."
            )
        self._storage = self._storage or Storage(self._capacity * self._horizon, [*map(layout_of, given)])
        if len(given) != len(self._storage.columns):
            raise ValueError(f"The buffer holds {len(self._storage.columns)} tensors, not {len(given)}.")
        self._storage.check(given)
        if self._gather is None:
            stored = iter(self._storage.columns)
            self._gather = Gather(map_columns(lambda _: next(stored), batch), len(given[0]))
        self._storage.write(self._places(self._added + np.arange(self._actors)), given, self._actors)
        self._added += self._actors

    def latest(self) -> Batch:
        """Returns the batch that was added last, in the memory that `sample` uses."""
        return self._filled()(self._places(self._added - self._actors + np.arange(self._actors)))

    def sample(self, rng: np.random.Generator) -> Batch:
        """Returns `actors` sequences, sampled uniformly with replacement. Each batch overwrites the one before."""
        return self._filled()(self._places(rng.integers(min(self._added, self._capacity), size=self._actors)))

    def _filled(self) -> Gather[Batch]:
        if self._gather is None:
            raise ValueError("The buffer has nothing to sample until a batch has been added.")
        return self._gather

    def _places(self, sequences: Indices) -> Indices:
        return (sequences[:, None] % self._capacity * self._horizon + np.arange(self._horizon)).ravel()

    def state_dict(self) -> dict[str, Any]:
        """Returns the transitions that it holds."""
        return {"storage": self._storage and self._storage.state_dict(len(self)), "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the columns that it has."""
        if state["storage"]:
            self._storage = self._storage or Storage(self._capacity * self._horizon, state["storage"]["layouts"])
            self._storage.load_state_dict(state["storage"])
        self._added = state["added"]
