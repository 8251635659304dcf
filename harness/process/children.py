"""Processes that a trial forks. One that fails or dies fails the trial, and none outlives it."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from harness.registry.errors import explain, explain_exit

SECONDS_TO_CLOSE, _POLL_SECONDS = 2, 1


class WorkerError(Exception):
    """A child process raised an error, or died."""


class TrialSignal(Exception):
    """An error that the trial's caller acts on, and which therefore keeps its class when a child raises it."""


class _Failure(NamedTuple):
    cause: str
    kind: type[Exception] | None
    """The error's class, if the trial's caller acts on that."""


class Child:
    """Runs `serve` with the other end of a pipe. Tensors in shared memory stay shared, and all else is a copy."""

    def __init__(self, name: str, serve: Callable[[Connection], None]) -> None:
        self._name = name
        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=self._serve, args=(serve, theirs))
        self._process.start()
        theirs.close()

    def _serve(self, serve: Callable[[Connection], None], parent: Connection) -> None:
        self.connection.close()  # or it would never read the end of the pipe
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            serve(parent)
        except BaseException as error:
            kind = type(error) if isinstance(error, TrialSignal) else None
            if not parent.poll():  # the parent has gone if there is anything to read
                traceback.print_exc()
                parent.send(_Failure(str(error) if kind else explain(error), kind))

    def send(self, message: Any) -> None:
        try:
            self.connection.send(message)
        except ConnectionError:
            raise self._death() from None

    def receive(self) -> Any:
        first_ready([self])
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._death() from None
        if isinstance(message, _Failure):
            raise message.kind(message.cause) if message.kind else WorkerError(f"{self._name}: {message.cause}")
        return message

    def check(self) -> None:
        """Raises if the child has died. The pipe does not show that while the child's own children hold it open."""
        if not self._process.is_alive() and not self.connection.poll():
            raise self._death()

    def _death(self) -> WorkerError:
        self._process.join(_POLL_SECONDS)
        return WorkerError(f"{self._name}: {explain_exit(self._process.exitcode or 0)}")

    def close(self, timeout: float = 0) -> None:
        self._process.join(timeout)
        self._process.kill()
        self._process.join()
        self.connection.close()


def first_ready(children: list[Child]) -> Child:
    """Waits until a child has sent a message, and returns that child. It raises if one has died."""
    while not (ready := wait([child.connection for child in children], _POLL_SECONDS)):
        for child in children:
            child.check()
    return next(child for child in children if child.connection in ready)
