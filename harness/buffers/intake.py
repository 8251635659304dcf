"""How a replay buffer reads rollouts: as arrays in order of time, in which the actors take turns."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.storage import Entries, Layout, as_entries, layouts_of
from harness.envs.jit import kernel
from harness.rollout.transitions import Rollout

_STORED = "observation", "action", "reward", "next_observation", "terminated", "truncated"


class Intake:
    """Rollouts reuse their tensors, so it checks them and makes NumPy's views only when it is given other ones.

    It then calls `check_layouts`, and `on_break(actor, last_observation)` for each episode that does not go on.
    """

    def __init__(
        self,
        actors: int,
        check_layouts: Callable[[dict[str, Layout]], None],
        on_break: Callable[[int, NDArray[Any]], None],
    ) -> None:
        self._actors, self._check_layouts, self._on_break = actors, check_layouts, on_break
        self.forget()

    def forget(self) -> None:
        """Takes the next rollout to follow on from what the buffer holds."""
        self._tensors: tuple[Any, ...] = ()
        self._entries: Entries = {}
        self._cut, self._collector = np.zeros(0, np.float32), 0
        self._ends: Entries = {}

    def __call__(self, rollout: Rollout, extra: tuple[Tensor, ...]) -> Entries:
        """Returns the entries of each column, the extra ones last."""
        tensors = rollout + extra
        if len(tensors) != len(self._tensors) or not all(map(operator.is_, tensors, self._tensors)):
            self._accept(rollout, extra)
            self._tensors = tensors
        elif self._ends:
            self._report_breaks(self._ends, self._entries)
        # Several actors may be a VectorEnv's, which can take steps between two rollouts.
        self._ends = self._last_entries() if self._actors > 1 else {}
        if self._actors in (1, len(self._cut)):
            return self._entries
        return {
            name: self._by_actor(array).swapaxes(0, 1).reshape(array.shape) for name, array in self._entries.items()
        }

    def check_actors(self) -> None:
        """Refuses the latest rollout if its boundaries are not those of so many actors."""
        horizon = len(self._cut) // self._actors
        if not _has_horizon(self._cut, self._entries["terminated"], self._entries["truncated"], horizon):
            raise self._other_actors()

    def _accept(self, rollout: Rollout, extra: tuple[Tensor, ...]) -> None:
        named = dict(zip(_STORED, rollout, strict=False)) | {f"extra[{i}]": one for i, one in enumerate(extra)}
        entries = as_entries(named)
        self._check_layouts(layouts_of(entries))
        if len(entries["reward"]) % self._actors:
            raise self._other_actors()
        # Each call of `run.rollouts` has environments of its own, and memory of its own for `cut`.
        if ends := self._ends or (rollout.cut.data_ptr() != self._collector and self._last_entries()):
            self._report_breaks(ends, entries)
        self._entries, self._cut, self._collector = entries, rollout.cut.numpy(), rollout.cut.data_ptr()

    def _last_entries(self) -> Entries:
        """Returns a copy of how each actor's last transition ended."""
        names = ("next_observation", "terminated", "truncated") if len(self._cut) else ()
        return {name: self._by_actor(self._entries[name])[:, -1].copy() for name in names}

    def _report_breaks(self, ends: Entries, entries: Entries) -> None:
        if len(entries["reward"]):
            reached, first = ends["next_observation"], self._by_actor(entries["observation"])[:, 0]
            differs = (reached != first).reshape(self._actors, -1).any(1)
            for actor in np.flatnonzero(differs & (ends["terminated"] + ends["truncated"] == 0)).tolist():
                self._on_break(actor, reached[actor])

    def _by_actor(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self._actors, len(array) // self._actors, *array.shape[1:])

    def _other_actors(self) -> ValueError:
        return ValueError(
            f"This rollout is not one of {self._actors} actor{'s' * (self._actors > 1)}. "
            "Give the replay buffer the same `actors=` as `run.rollouts`."
        )


@kernel
def _has_horizon(
    cut: NDArray[np.float32], terminated: NDArray[np.float32], truncated: NDArray[np.float32], horizon: int
) -> bool:
    """Whether there is a boundary after each `horizon` transitions, and elsewhere only at the end of an episode."""
    for i in range(len(cut) - 1):
        if (i + 1) % horizon == 0:
            if not cut[i]:
                return False
        elif cut[i] and not (terminated[i] or truncated[i]):
            return False
    return True
