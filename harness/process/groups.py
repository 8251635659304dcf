"""Processes that cannot outlive the one that started them, however that one ends."""

import contextlib
import os
import signal
import subprocess
from typing import Any


class ProcessGroup:
    """A process group, whose leader waits on a pipe from this process and kills the group when that closes."""

    def __init__(self) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )

    @property
    def id(self) -> int:
        return self._leader.pid

    def start(self, command: list[str], **options: Any) -> "subprocess.Popen[Any]":
        """Starts a process in the group, where it does not get the terminal's Ctrl-C."""
        return subprocess.Popen(command, process_group=self._leader.pid, **{"stdin": subprocess.DEVNULL, **options})

    def join(self) -> None:
        """Moves this process into the group. It must be a fork of the one that made the group."""
        assert self._leader.stdin is not None
        os.setpgid(0, self._leader.pid)
        self._leader.stdin.close()

    def close(self) -> None:
        if self._leader.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, signal.SIGKILL)
            self._leader.communicate()
