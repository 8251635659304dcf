"""Keeping MLflow up to date from a process of its own, so that nothing it does can hold up or harm a trial."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Self

from harness.store.results import Results
from harness.tracking.settings import environment


class MirrorError(Exception):
    pass


class Mirror:
    """Starts copying the experiments' trials, those on disk and those to come."""

    def __init__(self, results: Results, names: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed by __exit__)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "harness.tracking.writer", str(results.folder), *names],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment(),
            text=True,
            start_new_session=True,
        )

    def finish(self) -> list[str]:
        """Copies what is left and the reports. Returns the experiments' ids in MLflow."""
        ids, _ = self._process.communicate("finish\n")
        if self._process.returncode:
            self._errors.seek(0)
            cause = ["its process died", *self._errors.read().strip().splitlines()][-1]
            raise MirrorError(f"MLflow is not up to date: {cause}")
        return ids.split()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._errors.close()
