"""One of the pool's processes. It loads the libraries once, then forks a fresh copy of itself for each job.

So a job starts in milliseconds, sees nothing that an earlier one left behind, and can die alone.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock

from harness.engine.warm_up import warm_up
from harness.executor.context import Context
from harness.executor.pool import Job
from harness.executor.provenance import provenance
from harness.registry.errors import explain
from harness.store.results import Results

_PROGRESS_SECONDS = 0.25


def serve(parent: Connection) -> None:
    warm_up()
    provenance()
    with contextlib.suppress(EOFError, ConnectionError, SystemExit):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        while True:
            child = multiprocessing.get_context("fork").Process(target=_work, args=(parent, *parent.recv()))
            try:
                child.start()
                while child.is_alive():
                    # The parent says nothing while a job runs, so anything to read means that it has gone.
                    if parent in multiprocessing.connection.wait([parent, child.sentinel], timeout=1):
                        return
            finally:
                _kill_group(child)
            parent.send(("exit", child.exitcode))


def _kill_group(child: multiprocessing.process.BaseProcess) -> None:
    """Ends the job's own children too."""
    if child.pid:
        child.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def _work(parent: Connection, context: Context, results: Results, log_path: Path, pickled_job: bytes) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    reported = 0.0

    def on_progress(steps: int) -> None:
        nonlocal reported
        if time.monotonic() > reported + _PROGRESS_SECONDS:
            reported = time.monotonic()
            parent.send(("progress", steps))

    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        # Another command may be at the same job: wait for it, and take its result.
        with FileLock(log_path.with_suffix(".lock")), log_path.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
            faulthandler.enable()
            context.restore()
            job: Job = pickle.loads(pickled_job)
            if not job.is_done(results):
                job.run(results, on_progress)
    except BaseException as error:
        parent.send(("failure", explain(error)[:1000]))
        traceback.print_exc()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
    os._exit(0)  # the libraries' exit handlers take a second, and complain if a signal interrupts them
