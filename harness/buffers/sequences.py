"""A replay buffer of whole sequences of steps, for learners that follow returns along them."""

from typing import Any, Generic

import numpy as np

from harness.buffers.batches import Batch, Gather
from harness.buffers.storage import Storage, as_entries, layouts_of
from harness.rollout.columns import columns, map_columns


class SequenceBuffer(Generic[Batch]):
    """Holds about `size` transitions, as sequences of `horizon` steps of one actor.

    A batch is a `Rollout` of `actors` such sequences, or any tuple of tensors that is laid out as one, perhaps nested.
    """

    def __init__(self, size: int, actors: int, horizon: int) -> None:
        self._actors, self._horizon = actors, horizon
        self._storage = Storage(max(actors, size // horizon) * horizon, actors, turn=horizon)
        self._gather: Gather[Batch] | None = None

    def __len__(self) -> int:
        """How many transitions it holds."""
        return len(self._storage)

    def add(self, batch: Batch) -> None:
        """Copies in a sequence of each actor."""
        entries = as_entries({f"tensor {number}": tensor for number, tensor in enumerate(columns(batch))})
        if (count := len(entries["tensor 0"])) != self._actors * self._horizon:
            raise ValueError(
                f"The buffer takes {self._horizon} steps of {self._actors} actors, not {count} transitions. "
                "A run's last rollout may be shorter: skip it."
            )
        if not self._storage.layouts:
            self._storage.allocate(layouts_of(entries))
        self._storage.check(layouts_of(entries))
        if self._gather is None:
            stored = map(self._storage.column, entries)
            self._gather = Gather(map_columns(lambda _: next(stored), batch), count)
        self._storage.append(entries, count)

    def latest(self) -> Batch:
        """Returns the batch that was added last, in the memory that `sample` uses."""
        gather, added = self._checked_gather(), self._storage.added
        return gather(np.arange(added - self._actors * self._horizon, added) % self._storage.capacity)

    def sample(self, rng: np.random.Generator) -> Batch:
        """Returns `actors` sequences, sampled uniformly with replacement. Each batch overwrites the one before."""
        gather, sequences = self._checked_gather(), len(self) // self._horizon
        starts = rng.integers(sequences, size=self._actors) * self._horizon
        return gather((starts[:, None] + np.arange(self._horizon)).ravel())

    def _checked_gather(self) -> Gather[Batch]:
        if self._gather is None:
            raise ValueError("The buffer can be sampled only after an `add`, which shows it the form of a batch.")
        return self._gather

    def state_dict(self) -> dict[str, Any]:
        """Returns the transitions that it holds."""
        return self._storage.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the columns that it has."""
        self._storage.load_state_dict(state)
