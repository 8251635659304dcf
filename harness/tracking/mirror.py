"""Keeping MLflow up to date from a process of its own, so that nothing it does can hold up or harm a trial."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from harness.process.groups import ProcessGroup
from harness.registry.settings import seconds_from
from harness.store.results import Results
from harness.tracking.settings import environment


class MirrorError(Exception):
    pass


class Mirror:
    """A process that copies the experiments' trials, both those on disk and those to come."""

    def __init__(self, results: Results, names: Sequence[str]) -> None:
        self._timeout, self._group = seconds_from("HARNESS_MLFLOW_SECONDS") or 120, ProcessGroup()
        self._output, self._errors = (tempfile.TemporaryFile("w+", errors="replace") for _ in range(2))  # noqa: SIM115
        self._process = self._group.start(
            [sys.executable, "-P", "-u", "-m", "harness.tracking.writer", str(results.folder), *names],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._errors,
            env=environment(),
            bufsize=0,
        )

    def finish(self) -> list[str]:
        """Copies what is left and the reports. Returns the experiments' ids in MLflow."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"finish\n")
        written = None  # it prints a line for each thing that it copies
        while self._process.poll() is None:
            if written == (written := os.fstat(self._output.fileno()).st_size):
                raise MirrorError(
                    f"MLflow is not up to date: its store took nothing for {self._timeout:g} seconds "
                    "(HARNESS_MLFLOW_SECONDS). It may be locked, or out of reach."
                )
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._timeout)
        for file in (self._output, self._errors):
            file.seek(0)
        if self._process.returncode:
            cause = ["its process died", *self._errors.read().strip().splitlines()][-1]
            raise MirrorError(f"MLflow is not up to date: {cause}")
        return self._output.read().split()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._group.close()
        self._process.communicate()
        self._output.close()
        self._errors.close()
