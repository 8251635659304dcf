"""Noticing that an algorithm stores pieces of rollouts, which the next rollout overwrites."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import torch

from harness.rollout.columns import columns
from harness.rollout.transitions import Rollout

_FIRST_CHECK = 2
_NOTE = (
    "The algorithm stores views of its rollouts, but each rollout overwrites the one before, so all that it has stored "
    "holds the latest values. Store a `.clone()`, or use `harness.buffers.ReplayBuffer`."
)


class RetentionCheck:
    """It counts the references to a rollout's memory at doubling intervals, and notes if each rollout adds one."""

    def __init__(self, rollout: Rollout, note: Callable[[str], None]) -> None:
        self._rollout, self._note = rollout, note
        self._rollouts, self._next_check, self._references = 0, _FIRST_CHECK, sys.maxsize
        self._grew = False

    def after_update(self) -> None:
        self._rollouts += 1
        if self._rollouts == self._next_check:
            # Once is not enough: a shorter last rollout, for one, is a new set of views.
            had_grown, self._grew = self._grew, self._has_grown()
            if had_grown and self._grew:
                gc.collect()
                if self._has_grown():
                    self._note(_NOTE)
            self._next_check, self._references = 2 * self._next_check, self._count()

    def state_dict(self) -> dict[str, Any]:
        """Of the references it has only the growth, since another process has other ones to start with."""
        growth = self._count() - self._references
        return {"rollouts": self._rollouts, "next_check": self._next_check, "growth": growth, "grew": self._grew}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollouts, self._next_check, self._grew = state["rollouts"], state["next_check"], state["grew"]
        self._references = self._count() - state["growth"]

    def _has_grown(self) -> bool:
        return self._count() - self._references >= self._rollouts // 2

    def _count(self) -> int:
        views = (torch._C._storage_Use_Count(one.untyped_storage()._cdata) for one in columns(self._rollout))
        return sum(views) + sum(map(sys.getrefcount, (self._rollout, *columns(self._rollout))))
