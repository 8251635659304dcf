"""Asynchronous workers: each plays its own environment, and all update one set of weights without locks.

A worker's life is a generator that yields after each update, which is where others may come between.
"""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple

import numpy as np

from harness.process.children import SECONDS_TO_CLOSE, Child, first_to_speak
from harness.training.checkpoints import TrainingState
from harness.training.clock import Clock
from harness.training.evaluation import global_generators
from harness.training.history import History
from harness.training.run import Run
from harness.training.state import State

Mode = Literal["processes", "interleaved"]
_STEPS_BETWEEN_RESTS = 20_000


class _Tally:
    """A count in shared memory. Each worker adds to a cell of its own, so no addition is lost."""

    def __init__(self, workers: int) -> None:
        self.cells = memoryview(mmap.mmap(-1, 8 * workers)).cast("q")
        self._as_array = np.asarray(self.cells)  # which a checkpoint can hold

    @property
    def total(self) -> int:
        return sum(self.cells)


class Worker(Run):
    """A run as one worker sees it. Steps are those of all workers, and random streams are its own."""

    kept_attributes = ("steps", "remaining", "_updates_seen")

    def __init__(self, run: Run, number: int, steps: _Tally, updates: _Tally) -> None:
        vars(self).update(vars(run))
        self.number, self._all_steps, self._all_updates = number, steps, updates
        self._updates_seen: int | None = None
        self._actors_made = number

    def rng(self, *purpose: str | int) -> np.random.Generator:
        return super().rng(*purpose, *(("worker", self.number) if self.number else ()))

    def updated(self) -> None:
        """Counts an update, and logs its staleness: the others' updates since this worker last took the weights."""
        total = self._all_updates.total
        self.log(staleness=0 if self._updates_seen is None else total - self._updates_seen)
        self._all_updates.cells[self.number] += 1
        self._updates_seen = total + 1

    def _steps_left(self) -> int:
        self.steps = self._all_steps.total
        return self.budget - self.steps

    def _last_horizon(self, horizon: int, actors: int) -> int:
        return horizon  # a shorter one would mean another build for each worker

    def _count(self, steps: int) -> None:
        self._all_steps.cells[self.number] += steps
        self.steps = self._all_steps.total

    def _before_update(self) -> None:
        """Evaluation and progress are the trial's business."""

    _after_update = _before_update


Work = Callable[[Worker], Iterator[None]]


def run_workers(run: Run, work: Work, count: int, mode: Mode) -> None:
    """Until the budget is spent. Whatever they are to share must be in shared memory."""
    steps, updates = _Tally(count), _Tally(count)
    workers = [Worker(run, number, steps, updates) for number in range(count)]
    run.workers = count, mode
    run.state.objects += steps, updates, *workers
    try:
        if mode == "interleaved":
            _interleave(run, [work(worker) for worker in workers], steps)
        else:
            with run.clock.paused():  # the workers time their own laps
                _in_processes(run, work, workers, steps)
    finally:
        run.steps = steps.total


def _interleave(run: Run, lives: list[Iterator[None]], steps: _Tally) -> None:
    """Each has one turn a round, as workers of one speed would, in an order that is drawn for each round."""
    run.state.objects.append(rng := run.rng("turns"))
    while steps.total < run.budget:
        for number in rng.permutation(len(lives)).tolist():
            if next(lives[number], "ended") and steps.total < run.budget:
                return
            run.reach(steps.total)
        run.pause()


def _in_processes(run: Run, work: Work, workers: list[Worker], steps: _Tally) -> None:
    """Workers go freely until the next stop: an evaluation, a report of progress, or one's need to be alone."""
    lap, children = _Lap(len(workers)), []
    for worker in workers:
        children.append(Child(f"worker {worker.number}", _Life(work, worker, steps, lap).serve))
        run.cleanup.callback(children[-1].close)
    run.state.objects += map(_Remote, children)
    wanted, living = dict.fromkeys(children, "wait"), list(children)
    while living:
        for child in living:
            while wanted[child] == "alone":
                lap.begin([child], stop=0)
                wanted[child] = _hear(run, child).wanted
        run.reach(steps.total)
        if set(wanted.values()) == {"rest"}:
            run.pause(repeats=False)
        busy, reports = list(living), []
        lap.begin(busy, stop=min(run.next_stop, run.steps + _STEPS_BETWEEN_RESTS))
        while busy:
            busy.remove(child := first_to_speak(busy))
            reports.append(report := _hear(run, child))
            wanted[child] = report.wanted
            if report.wanted == "end":
                living.remove(child)
        if steps.total:  # until then they were setting up
            seconds = max(report.ended for report in reports) - min(report.began for report in reports)
            run.clock.add(seconds=seconds, cpu_seconds=sum(report.cpu_seconds for report in reports))
    for child in children:
        child.close(SECONDS_TO_CLOSE)


def _hear(run: Run, child: Child) -> "_Report":
    report: _Report = child.receive()
    run.history.absorb(report.history)
    run.state.is_complete = report.is_complete
    return report


class _Report(NamedTuple):
    """A worker's, at the end of a lap."""

    wanted: Literal["rest", "alone", "wait", "end"]
    history: History
    is_complete: bool
    began: float
    ended: float
    cpu_seconds: float


class _Lap:
    """The stretch from one stop to the next, in shared memory.

    A sleeping core can take as long to wake as a lap lasts. So workers set off together, once all are awake.
    """

    def __init__(self, workers: int) -> None:
        self.stop, self._runners, self._awake = _Tally(1).cells, _Tally(1).cells, _Tally(workers)

    def begin(self, children: list[Child], stop: int) -> None:
        self.stop[0], self._runners[0] = stop, self._awake.total + len(children)
        for child in children:
            child.send("go")

    def line_up(self, number: int, parent: Connection) -> None:
        self._awake.cells[number] += 1
        while self._awake.total < self._runners[0] and not parent.poll():  # which is true once the parent has gone
            os.sched_yield()


class _Remote:
    """The state of a worker's process, while that rests between updates."""

    def __init__(self, child: Child) -> None:
        self._child = child

    def state_dict(self) -> State:
        self._child.send("capture")
        return self._child.receive()

    def load_state_dict(self, state: State) -> None:
        self._child.send(state)
        self._child.receive()


class _Life(Clock):
    """A worker's process. It stands in for the clock, since whatever pauses that must pause the other workers too.

    Building an update needs that most: it tries the update out on the shared weights, and then puts them back.
    """

    def __init__(self, work: Work, worker: Worker, steps: _Tally, lap: _Lap) -> None:
        super().__init__()
        self._work, self._worker, self._steps, self._lap = work, worker, steps, lap
        self._is_serving = False

    def serve(self, parent: Connection) -> None:
        self._parent, worker = parent, self._worker
        worker.clock, worker.history, worker.cleanup = self, History(worker.budget), ExitStack()
        worker.state = TrainingState(worker)
        with global_generators(worker.seed, f"worker {worker.number}"), worker.cleanup, self.running():
            self._is_serving = True
            self._wait_for_lap()
            for _ in self._work(worker):
                if self._lap.stop[0] <= self._steps.total < worker.budget:
                    self._tell("rest")
                    worker.state.programs.reach(self._steps.total / worker.budget)
            self._is_serving = False
            self._tell("end")

    def _shift(self, pauses: int) -> None:
        self._pauses += pauses
        if self._is_serving and (self._pauses, pauses) == (1, 1):
            self._lap.stop[0] = 0
            self._tell("alone")
        elif self._is_serving and self._pauses == 0:
            self._tell("wait")

    def _tell(self, wanted: Literal["rest", "alone", "wait", "end"]) -> None:
        times = self._began, time.perf_counter(), time.process_time() - self._cpu_began
        history, self._worker.history = self._worker.history, History(self._worker.budget)
        self._parent.send(_Report(wanted, history, self._worker.state.is_complete, *times))
        if wanted != "end":
            self._wait_for_lap()

    def _wait_for_lap(self) -> None:
        kept = self._worker.state
        while (order := self._parent.recv()) != "go":
            if order != "capture":
                kept.load_state_dict(order)
            self._parent.send(kept.state_dict() if order == "capture" else None)
        self._lap.line_up(self._worker.number, self._parent)
        self._began, self._cpu_began = time.perf_counter(), time.process_time()
