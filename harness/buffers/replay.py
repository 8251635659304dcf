"""Replay memory."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.frames import Frames
from harness.buffers.minibatches import Gather
from harness.registry.config import Config, Count
from harness.rollout.sums import discounted_sums
from harness.rollout.transitions import Rollout
from harness.training.run import Run

Rows = NDArray[np.int64]


class Memory(Config):
    size: Count = 1_000_000
    batch: Count = 256
    warm_up: Count = 1000
    """Transitions to collect before the first update."""


class Transitions(NamedTuple):
    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor
    return_to_go: Tensor
    """The discounted rewards from here to the episode's end."""
    tail_weight: Tensor
    """γ to the power of the steps that were left, if a time limit ended the episode; otherwise 0."""
    last_observation: Tensor | None
    """The one that the episode ended on."""
    extra: tuple[Tensor, ...]
    """Whatever else the algorithm stored."""


def _writable(column: Tensor | Frames) -> Any:
    return column if isinstance(column, Frames) else column.numpy()


class Replay:
    """The latest transitions, in a ring no larger than the run can fill, drawn uniformly with replacement.

    Given `gamma`, a transition can be drawn only once its episode has ended and its return is known.
    """

    kept_attributes: tuple[str, ...] = ("_stored", "_added", "_complete", "_rng")

    def __init__(
        self,
        memory: Memory,
        run: Run,
        *,
        gamma: float | None = None,
        last_observations: bool = False,
        extra: tuple[tuple[int, ...], ...] = (),
    ) -> None:
        self.capacity = min(memory.size, run.budget)
        self._memory, self._gamma, self._run, self._rng = memory, gamma, run, run.rng("replay")
        self._added = self._complete = 0

        def column(*shape: int) -> Tensor:
            return torch.from_numpy(np.zeros((self.capacity, *shape), np.float32))  # NumPy's pages come on first use

        def observations(follows: Any = None) -> Any:
            image = run.spaces.image
            return Frames(self.capacity, image, follows) if image else column(run.spaces.observation_size)

        before = observations()
        given = before, column(run.spaces.action_width), column(), observations(before), column()
        last = observations(before) if last_observations else None
        self._stored = Transitions(*given, column(), column(), last, tuple(column(*shape) for shape in extra))
        self._arrays = [_writable(column) for column in (*given, *self._stored.extra)]
        self._gather = Gather(self._stored, memory.batch)

    @property
    def ready(self) -> bool:
        return self._complete >= max(self._memory.warm_up, self._oldest + 1)

    @property
    def _oldest(self) -> int:
        return max(0, self._added - self.capacity)

    def add(self, rollout: Rollout, *extra: Tensor) -> None:
        """Takes one actor's next rows."""
        given = [column.numpy() for column in (*rollout[:5], *extra)]
        truncated = rollout.truncated.numpy()
        for row in range(len(truncated)):
            place = self._added % self.capacity
            for array, column in zip(self._arrays, given, strict=True):
                array[place] = column[row]
            self._added += 1
            self._overwritten(place)
            if self._gamma is None:
                self._completed(np.array([place]))
            elif truncated[row] or given[4][row]:
                self._end_episode(self._gamma, bool(truncated[row]), given[3][row])

    def _end_episode(self, gamma: float, truncated: bool, last_observation: Any) -> None:
        if self._oldest >= self._complete > 0:
            self._run.note("An episode filled the whole replay memory, and updates waited until it had ended.")
        stored, rows = self._stored, torch.arange(max(self._complete, self._oldest), self._added) % self.capacity
        stored.return_to_go[rows] = discounted_sums(stored.reward[rows], torch.zeros(len(rows)), gamma)
        stored.tail_weight[rows] = truncated * gamma ** torch.arange(len(rows), 0.0, -1)
        if stored.last_observation is not None:
            column = _writable(stored.last_observation)
            for row in rows.tolist():
                column[row] = last_observation
        self._completed(rows.numpy())

    def _overwritten(self, place: int) -> None:
        pass

    def _completed(self, rows: Rows) -> None:
        self._complete = self._added

    def sample(self) -> Transitions:
        """Each batch overwrites the one before."""
        return self._gather(self._rng.integers(self._oldest, self._complete, self._memory.batch) % self.capacity)
