"""Running jobs in local processes."""

import multiprocessing
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from multiprocessing.connection import wait
from typing import Literal, NamedTuple, Self

import cloudpickle

from harness.executor.anchors import AnchorJob
from harness.executor.context import Context
from harness.executor.trials import TrialJob
from harness.registry.errors import explain_exit
from harness.store.results import Results

Job = TrialJob | AnchorJob
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)


class Event(NamedTuple):
    job: Job
    kind: Literal["progress", "done", "crashed"]
    steps: int = 0
    cause: str = ""


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "harness.executor.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            # A fixed hash seed, or the order of a set of strings in a user's environment would differ between runs.
            env={**os.environ, **_ONE_THREAD, "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        theirs.close()
        self.failure = ""

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        self.connection.close()


class Pool:
    """Leaving it, or the end of this process by any means, ends every job."""

    def __init__(self, context: Context, results: Results, processes: int) -> None:
        self._context, self._results, self._processes = context, results, processes
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in (*self._idle, *self._busy):
            worker.stop()

    def run(self, jobs: Iterable[Job]) -> Iterator[Event]:
        """The widest go first, and of those the longest. A job takes a place for each core that it needs, or all."""
        waiting, idle, busy = deque(sorted(jobs, key=lambda job: (-job.cores, -job.seconds))), self._idle, self._busy
        idle += [_Worker() for _ in range(min(self._processes, len(waiting)) - len(idle))]
        while waiting or busy:
            while waiting and (not busy or sum(job.cores for job in (*busy.values(), waiting[0])) <= self._processes):
                worker, job = idle.pop() if idle else _Worker(), waiting.popleft()
                busy[worker], worker.failure = job, ""
                log_path = job.log_path(self._results)
                worker.connection.send((self._context, self._results, log_path, cloudpickle.dumps(job)))
                yield Event(job, "progress")
            ready = wait([worker.connection for worker in busy])
            for worker in [worker for worker in busy if worker.connection in ready]:
                yield from self._hear(worker)

    def _hear(self, worker: _Worker) -> Iterator[Event]:
        try:
            kind, value = worker.connection.recv()
        except (EOFError, ConnectionError):
            worker.stop()
            yield _conclude(self._busy.pop(worker), self._results, explain_exit(worker.process.returncode))
            return
        if kind == "progress":
            yield Event(self._busy[worker], "progress", value)
        elif kind == "failure":
            worker.failure = value
        else:
            self._idle.append(worker)
            yield _conclude(self._busy.pop(worker), self._results, worker.failure or explain_exit(value))


def _conclude(job: Job, results: Results, cause: str) -> Event:
    """The files say whether a job succeeded, whatever became of its process."""
    if job.is_done(results):
        return Event(job, "done", job.steps)
    job.record_crash(results, cause)
    return Event(job, "crashed", job.steps, cause)
