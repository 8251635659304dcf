"""Keeping MLflow up to date from a process of its own, so that nothing it does can hold up or harm a trial."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from typing import Self

from harness.process.groups import ProcessGroup
from harness.registry.settings import seconds_from
from harness.store.results import Results
from harness.tracking.settings import environment
from harness.tracking.stamps import id_if_up_to_date

# Collecting garbage would take a good part of the time that importing MLflow does.
_WRITER = "import gc; gc.disable(); from harness.tracking.writer import main; gc.freeze(); gc.enable(); main()"


class MirrorError(Exception):
    pass


class Mirror:
    """A process that copies the experiments' trials, both those on disk and those to come."""

    def __init__(self, results: Results, names: Sequence[str], *, more_to_come: bool = False) -> None:
        self._results, self._names, self._stack = results, names, ExitStack()
        self._timeout = seconds_from("HARNESS_MLFLOW_SECONDS") or 120
        self._process: subprocess.Popen[bytes] | None = None
        if more_to_come or not self._ids_if_up_to_date():
            self._start()

    def _ids_if_up_to_date(self) -> list[str] | None:
        ids = list(takewhile(bool, (id_if_up_to_date(self._results, name) or "" for name in self._names)))
        return ids if len(ids) == len(self._names) else None

    def _start(self) -> "subprocess.Popen[bytes]":
        files = (tempfile.TemporaryFile("w+", errors="replace") for _ in range(2))  # noqa: SIM115
        self._output, self._errors = map(self._stack.enter_context, files)
        self._process = (group := ProcessGroup()).start(
            [sys.executable, "-P", "-u", "-c", _WRITER, str(self._results.folder), *self._names],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._errors,
            env=environment(),
            bufsize=0,
        )
        self._stack.callback(self._process.communicate)
        self._stack.callback(group.close)
        return self._process

    def finish(self) -> list[str]:
        """Copies what is left and the reports. Returns the experiments' ids in MLflow."""
        if self._process is None and (ids := self._ids_if_up_to_date()):
            return ids
        process = self._process or self._start()
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(b"finish\n")
        written = None  # it prints a line for each thing that it copies
        while process.poll() is None:
            if written == (written := os.fstat(self._output.fileno()).st_size):
                raise MirrorError(
                    f"MLflow is not up to date: its store took nothing for {self._timeout:g} seconds "
                    "(HARNESS_MLFLOW_SECONDS). It may be locked, or out of reach."
                )
            with suppress(subprocess.TimeoutExpired):
                process.wait(self._timeout)
        for file in (self._output, self._errors):
            file.seek(0)
        if process.returncode:
            cause = ["its process died", *self._errors.read().strip().splitlines()][-1]
            raise MirrorError(f"MLflow is not up to date: {cause}")
        return self._output.read().split()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()
