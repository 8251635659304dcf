"""Runs someone else's program so that none of its processes outlives the caller, even one that leaves its group.

The supervisor is a process between the two. Linux hands it the program's orphans, and it ends them all once the
program has ended, or once the caller has closed a pipe, which dying does too.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def supervised(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields the supervisor, which ends as the program does. SIGABRT to it aborts the program."""
    # In a group of its own, so that it survives the killing of the caller's.
    arguments = [sys.executable, "-P", __file__, str(os.getpgrp()), *command]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, process_group=0, **options) as supervisor:
        yield supervisor


def _supervise(group: int, command: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=group)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    signal.signal(signal.SIGABRT, lambda number, frame: program.send_signal(number))
    while program.poll() is None and not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
    program.kill()
    status = program.wait()
    while end_descendants():
        with contextlib.suppress(ChildProcessError):
            os.wait()
    return status


def end_descendants() -> bool:
    """Kills all that this process has started, and returns whether there was anything."""
    for process in (descendants := psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(descendants)


if __name__ == "__main__":
    if (status := _supervise(int(sys.argv[1]), sys.argv[2:])) < 0:
        with contextlib.suppress(OSError):  # which SIGKILL raises
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
