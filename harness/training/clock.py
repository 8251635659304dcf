"""A trial's clock, which stops for start-up, compiling and evaluation."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


class Clock(event.Listener):
    def __init__(self) -> None:
        self._pauses = 1
        self._wall = self._cpu = 0.0
        self.on_change: Callable[[bool], None] | None = None
        """It is told True when the clock stops, and False when it starts again."""

    @property
    def seconds(self) -> float:
        return self._wall + (0 if self._pauses else time.perf_counter())

    @property
    def cpu_seconds(self) -> float:
        return self._cpu + (0 if self._pauses else time.process_time())

    def add(self, *, seconds: float = 0, cpu_seconds: float) -> None:
        """Those of other processes of the trial."""
        self._wall += seconds
        self._cpu += cpu_seconds

    def state_dict(self) -> dict[str, float]:
        return {"seconds": self.seconds, "cpu_seconds": self.cpu_seconds}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.add(seconds=state["seconds"] - self.seconds, cpu_seconds=state["cpu_seconds"] - self.cpu_seconds)

    @contextmanager
    def running(self) -> Iterator[None]:
        # numba holds this lock while it compiles a kernel or loads one from its cache.
        with event.install_listener("numba:compiler_lock", self), self._shifted(-1):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._shifted(1):
            yield

    def on_start(self, event: object) -> None:
        self._shift(1)

    def on_end(self, event: object) -> None:
        self._shift(-1)

    @contextmanager
    def _shifted(self, pauses: int) -> Iterator[None]:
        self._shift(pauses)
        try:
            yield
        finally:
            self._shift(-pauses)

    def _shift(self, pauses: int) -> None:
        wall, cpu = self.seconds, self.cpu_seconds
        self._pauses += pauses
        self._wall += wall - self.seconds
        self._cpu += cpu - self.cpu_seconds
        if self.on_change and self._pauses == (pauses > 0):
            self.on_change(pauses > 0)
