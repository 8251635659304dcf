"""Saving a trial as it goes, and taking it up again.

A trial that resumes starts as any other, and at its first pause between updates takes the saved state. So whatever is
made on first use is there to take it. Each checkpoint also says where the unbroken trial stood a little later. If the
resumed one does not get to that very point, something was not kept, and it starts over.
"""

import hashlib
import logging
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, SimpleNamespace
from typing import Any, Protocol

from numpy.typing import NDArray

from harness.compiler.program import MismatchError, Programs
from harness.registry.errors import explain
from harness.registry.fingerprint import digest, is_users
from harness.training.clock import Clock
from harness.training.generators import GlobalGenerators
from harness.training.history import History
from harness.training.state import State, capture, has_state, restore

_log = logging.getLogger("harness")
_SECONDS, _WORK_TO_COST = 60, 60
_WITNESS_PAUSES = 2
_WENT_ASTRAY = "it did not go on as it had before it was interrupted"


class CannotResumeError(Exception):
    pass


class Shelf(Protocol):
    """Holds one checkpoint: arrays, and JSON data that refers to them. The old one stands until `commit`."""

    def read(self) -> Any: ...
    def get(self, reference: Any) -> NDArray[Any]: ...
    def begin(self) -> None: ...
    def put(self, values: NDArray[Any]) -> Any: ...
    def commit(self, data: Any) -> None: ...


class TrainingState:
    """All that a process of a trial must have back in order to go on."""

    def __init__(self, *things: Any) -> None:
        self.objects, self.is_complete = list(things), False
        self.collectors: list[Any] = []
        self.programs = Programs()

    def keep(self, *things: Any, **values: Any) -> Any:
        for thing in things:
            if not (has_state(thing) or thing is None or isinstance(thing, list | dict | set | deque)):
                raise TypeError(f"run.keep cannot restore {thing!r} in place. Give it by name: now = run.keep(x=x).")
        self.objects += [*things, namespace := SimpleNamespace(**values)]
        self.is_complete = True
        return namespace

    def is_exact(self) -> bool:
        return all(collector.is_exact() for collector in self.collectors)

    def state_dict(self, *put: Any) -> State:
        return capture(self._parts(), *put)

    def load_state_dict(self, state: State, *get: Any) -> None:
        # A checkpoint of an earlier version ends before the programs.
        restore(self._parts()[: len(state[1])], state, *get)

    def _parts(self) -> list[Any]:
        # The generators come after the actors, since restoring an environment may draw from them.
        return [self.objects, self.collectors, GlobalGenerators(), self.programs]

    @property
    def place(self) -> list[int]:
        """Tells the loops of an algorithm apart, if it has several."""
        return [len(self.objects), len(self.collectors)]


class Checkpoints:
    def __init__(self, shelf: Shelf, seconds: float | None = None, check_steps: int = 200) -> None:
        """By default it saves once a minute, or less often if that would take over a sixtieth of the time."""
        self._shelf, self._fixed_seconds = shelf, seconds
        try:
            self._resuming = shelf.read()
        except Exception as error:
            raise CannotResumeError(f"it is damaged ({explain(error)})") from error
        self._pending: dict[str, Any] | None = None
        self._pauses = self._pending_since = 0
        self._on_probation, self._check_steps = False, check_steps
        self._schedule(0)

    def _schedule(self, cost: float) -> None:
        usual = max(_SECONDS, _WORK_TO_COST * cost)
        self._due = time.monotonic() + (usual if self._fixed_seconds is None else self._fixed_seconds)

    @contextmanager
    def checking(self, algorithm: object) -> Iterator[None]:
        """The unbroken trial neither failed nor ended before its witness, so a resumed one that does is another."""
        try:
            yield
        except Exception as error:
            if self._on_probation and not isinstance(error, MismatchError):
                raise CannotResumeError(str(error) if type(error) is CannotResumeError else explain(error)) from error
            raise
        if self._on_probation:
            raise CannotResumeError(_WENT_ASTRAY)

    def pause(
        self, kept: TrainingState, clock: Clock, history: History, steps: int, agent: Any, *, repeats: bool = True
    ) -> None:
        """Between two updates. `witness` gives what must repeat, if the trial is one that does."""
        witness = (lambda: (agent, history.episodes(), users_counters())) if repeats else None
        self._pauses += 1
        if self._resuming:
            if kept.place == self._resuming["place"]:
                with clock.paused():
                    self._resume(kept, witness is not None)
        elif self._pending:
            if self._pauses >= self._pending_since + _WITNESS_PAUSES and steps >= self._pending["witness_from"]:
                with clock.paused():
                    self._settle(history, _digest(witness))
        elif time.monotonic() >= self._due and kept.is_complete:
            with clock.paused():
                self._save(kept, steps)
                if self._pending and not witness:
                    self._settle(history, None)

    def _save(self, kept: TrainingState, steps: int) -> None:
        start = time.monotonic()
        try:
            self._shelf.begin()
            state = kept.state_dict(self._shelf.put)
        except Exception as error:
            self._give_up(error)
        else:
            witness_from = steps + self._check_steps
            self._pending = {"place": kept.place, "steps": steps, "witness_from": witness_from, "state": state}
            self._pending_since, self._cost = self._pauses, time.monotonic() - start

    def _resume(self, kept: TrainingState, has_witness: bool) -> None:
        saved, self._resuming, self._on_probation = self._resuming, None, True
        kept.load_state_dict(saved.pop("state"), self._shelf.get)
        self._pending, self._pending_since = saved if has_witness else None, self._pauses
        self._on_probation, self._was_retraced = has_witness, all(actor.is_exact() for actor in kept.collectors)
        _log.warning(f"It goes on from its checkpoint at step {saved['steps']:,}.")

    def _settle(self, history: History, reached: str | None) -> None:
        assert self._pending is not None
        pending, self._pending, start = self._pending, None, time.monotonic()
        if not self._on_probation:
            try:
                self._shelf.commit(pending | {"witness": reached})
                self._schedule(self._cost + time.monotonic() - start)
            except OSError as error:
                self._give_up(error)
            return
        if self._was_retraced and reached != pending["witness"]:
            raise CannotResumeError(_WENT_ASTRAY)
        if not self._was_retraced:
            history.note("Its environment could not be restored after an interruption, so an unbroken run may differ.")
        self._on_probation = False
        self._schedule(0)

    def _give_up(self, error: Exception) -> None:
        _log.warning(f"It goes on without further checkpoints, since one could not be saved: {explain(error)}")
        self._due = math.inf


def users_counters() -> list[Any]:
    """The whole numbers in a user's training loop. One that was not kept may first matter long after the witness."""
    frame: FrameType | None = sys._getframe()
    numbers = []
    while frame and (module := frame.f_globals.get("__name__")) != "harness.training.trial":
        if is_users(module):
            numbers += sorted((name, value) for name, value in frame.f_locals.items() if type(value) is int)
        frame = frame.f_back
    return numbers


def _digest(witness: Callable[[], Any] | None) -> str:
    return digest(capture(witness and witness(), lambda values: hashlib.sha256(values.tobytes()).hexdigest()))
