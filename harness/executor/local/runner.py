"""The handle of a process that runs one job at a time. It loads no heavy library, so a cluster's worker can hold it."""

import multiprocessing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness.executor.jobs.context import Context
from harness.executor.local.fork_server import fork_runner
from harness.process.groups import ProcessGroup
from harness.registry.errors import explain_exit
from harness.store.results import Results


class Message(NamedTuple):
    kind: Literal["progress", "remark", "unwritable", "ended", "lost"]
    """Only a cluster says `lost`: the machine has gone, and the job is not to blame."""
    value: Any
    """A count of steps, or text. For `ended` it is the cause, should the job have left no result."""


class Runner:
    def __init__(self) -> None:
        self._group, self.is_alive = ProcessGroup(), True
        self.connection, theirs = multiprocessing.Pipe()
        try:
            with theirs:
                self._server, self._id = fork_runner(theirs, self._group)
        except BaseException:
            self._group.close()
            raise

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
            return Message("ended", explain_exit(self._status))

    def stop(self) -> None:
        if self.is_alive:
            self.is_alive = False
            self._group.close()
            self.connection.close()
            self._status = self._server.wait(self._id)
