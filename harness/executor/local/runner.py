"""The handle of a process that runs one job at a time. It loads no heavy library, so a cluster's worker can hold it."""

import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness.executor.jobs.context import Context
from harness.process.groups import ProcessGroup
from harness.registry.errors import explain_exit
from harness.store.results import Results

_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)


class Message(NamedTuple):
    kind: Literal["progress", "remark", "unwritable", "ended", "lost"]
    """Only a cluster says `lost`: the machine has gone, and the job is not to blame."""
    value: Any
    """A count of steps, or text. For `ended` it is the cause, should the job have left no result."""


class Runner:
    def __init__(self) -> None:
        self._group, self.is_alive = ProcessGroup(), True
        self.connection, theirs = multiprocessing.Pipe()
        self._process = self._group.start(
            [sys.executable, "-P", "-u", "-m", "harness.executor.local.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            # A fixed hash seed, or the order of a set of strings in a user's environment would differ between runs.
            env={**os.environ, **_ONE_THREAD, "PYTHONHASHSEED": "0"},
        )
        theirs.close()

    def start(self, context: Context, results: Results, log_path: Path, pickled_job: bytes) -> None:
        """Sends a job, which stays pickled until the user's code, which it may need, has been loaded."""
        try:
            self.connection.send((context, results, log_path, pickled_job))
        except ConnectionError:
            self._group.close()  # and `receive` tells how it died

    def receive(self) -> Message:
        try:
            return Message(*self.connection.recv())
        except (EOFError, ConnectionError):
            self.stop()
            return Message("ended", explain_exit(self._process.returncode))

    def stop(self) -> None:
        self.is_alive = False
        self._group.close()
        self._process.wait()
        self.connection.close()
