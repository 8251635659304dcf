"""Runs someone else's program so that none of its processes outlives the caller, even one that leaves its group.

The supervisor is a process between the two. Linux hands it the program's orphans, and it ends them all once the
program has ended, or once the caller has closed a pipe, which dying does too. Other systems hand orphans
to no one, so there it notes the program's descendants as they appear.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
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
    adopts_orphans = sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=group)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    signal.signal(signal.SIGABRT, lambda number, frame: program.send_signal(number))
    seen: set[psutil.Process] = set()
    while program.poll() is None and not select.select([sys.stdin], [], [], 0.05 if adopts_orphans else 0.25)[0]:
        if not adopts_orphans:
            seen = _with_descendants({psutil.Process(), *seen}) - {psutil.Process()}
    program.kill()
    status = program.wait()
    _kill(_with_descendants(seen))
    while end_descendants():
        with contextlib.suppress(ChildProcessError):
            os.wait()
    return status


def end_descendants() -> bool:
    """Kills all that this process has started, and returns whether there was anything."""
    _kill(descendants := psutil.Process().children(recursive=True))
    return bool(descendants)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Returns those that are still there, and all that they have started."""
    found: set[psutil.Process] = set()
    for process in sorted(processes, key=lambda one: one.pid):
        if process not in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                found |= {process, *process.children(recursive=True)}
    return found


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # which it also raises if the id has been used again
            process.kill()


if __name__ == "__main__":
    if (status := _supervise(int(sys.argv[1]), sys.argv[2:])) < 0:
        with contextlib.suppress(OSError):  # which SIGKILL raises
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
