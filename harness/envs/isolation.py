"""Running an environment's code in a fork, where a crash or a hang ends nothing else and no state is left behind."""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle

from harness.process.groups import ProcessGroup
from harness.registry.errors import InputError, explain, explain_exit

_POLL_SECONDS = 0.1


class Fork:
    """Runs a generator, and hands over what it yields."""

    def __init__(self, generator: Callable[[], Iterator[Any]]) -> None:
        self._group, (self._connection, theirs) = ProcessGroup(), multiprocessing.Pipe(duplex=False)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        with closing(theirs), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            # Not by multiprocessing, which lets no daemon have children.
            self._pid, self._has_ended = os.fork(), False
            if not self._pid:
                self._serve(generator, theirs)

    def _serve(self, generator: Callable[[], Iterator[Any]], parent: Connection) -> NoReturn:
        try:
            self._group.join()
            self._connection.close()
            os.dup2(2, 1)
            sys.stdout = sys.stderr
            faulthandler.disable()
            if "torch" in sys.modules:  # its threads do not survive a fork
                sys.modules["torch"].set_num_threads(1)
            for value in generator():
                sys.stderr.flush()
                parent.send_bytes(cloudpickle.dumps(value))
        except BaseException as error:
            parent.send_bytes(pickle.dumps(InputError(explain(error))))
        finally:
            os._exit(0)

    def next(self, seconds: float) -> Any:
        """Raises `InputError` if the generator fails or its process dies, and `TimeoutError` if it takes longer."""
        waited = 0.0  # counted in waits, since a clock would also count the time that the machine was asleep
        while (waited := waited + _POLL_SECONDS) < seconds + _POLL_SECONDS:
            if self._connection.poll(_POLL_SECONDS):
                try:
                    if isinstance(value := pickle.loads(self._connection.recv_bytes()), InputError):
                        raise value
                    return value
                except EOFError:
                    time.sleep(_POLL_SECONDS)
            # A simulator's own processes may hold the pipe open after its death.
            if (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                self._has_ended = True
                raise InputError(f"{explain_exit(os.waitstatus_to_exitcode(ended[1]))}.")
        raise TimeoutError

    def close(self) -> None:
        self._group.close()
        if not self._has_ended:
            self._has_ended = True
            os.kill(self._pid, signal.SIGKILL)  # in case it had not yet joined the group
            os.waitpid(self._pid, 0)
        self._connection.close()
