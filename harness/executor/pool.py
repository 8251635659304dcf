"""Running jobs in local processes."""

import multiprocessing
import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable
from multiprocessing.connection import wait
from typing import Literal, NamedTuple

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


def run_jobs(jobs: Iterable[Job], context: Context, results: Results, processes: int) -> Generator[Event, None, None]:
    """Closing the generator, or the end of this process by any means, ends every job.

    The widest go first, and of those the longest. A job takes a place for each core that it needs, or all of them.
    """
    waiting = deque(sorted(jobs, key=lambda job: (-job.cores, -job.seconds)))
    idle = [_Worker() for _ in range(min(processes, len(waiting)))]
    busy: dict[_Worker, Job] = {}
    try:
        while waiting or busy:
            while waiting and (not busy or sum(job.cores for job in (*busy.values(), waiting[0])) <= processes):
                worker, job = idle.pop() if idle else _Worker(), waiting.popleft()
                busy[worker], worker.failure = job, ""
                worker.connection.send((context, results, job.log_path(results), cloudpickle.dumps(job)))
                yield Event(job, "progress")
            ready = wait([worker.connection for worker in busy])
            for worker, job in [item for item in busy.items() if item[0].connection in ready]:
                try:
                    kind, value = worker.connection.recv()
                except (EOFError, ConnectionError):
                    worker.stop()
                    del busy[worker]
                    yield _conclude(job, results, explain_exit(worker.process.returncode))
                    continue
                if kind == "progress":
                    yield Event(job, "progress", value)
                elif kind == "failure":
                    worker.failure = value
                else:
                    del busy[worker]
                    idle.append(worker)
                    yield _conclude(job, results, worker.failure or explain_exit(value))
    finally:
        for worker in (*idle, *busy):
            worker.stop()


def _conclude(job: Job, results: Results, cause: str) -> Event:
    """The files say whether a job succeeded, whatever became of its process."""
    if job.is_done(results):
        return Event(job, "done", job.steps)
    job.record_crash(results, cause)
    return Event(job, "crashed", job.steps, cause)
