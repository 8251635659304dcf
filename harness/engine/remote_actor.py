"""An actor in a process of its own, which fills its rows of a rollout in shared memory."""

import contextlib
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection

from harness.engine.actor import Actor, Episode
from harness.engine.children import Child

_SECONDS_TO_CLOSE = 2


class RemoteActor:
    def __init__(self, number: int, make: Callable[[], Actor]) -> None:
        def serve(parent: Connection) -> None:
            with closing(make()) as actor:
                actor.prepare()
                parent.send("ready")
                while rows := parent.recv():
                    parent.send(actor.fill(*rows))

        self._child = Child(f"actor {number}", serve)

    def wait_until_ready(self) -> None:
        self._child.receive()

    def start(self, row: int, stop: int) -> None:
        self._child.send((row, stop))

    def fill(self, row: int, stop: int) -> list[Episode]:
        """Waits for the rows that `start` asked for."""
        episodes: list[Episode] = self._child.receive()
        return episodes

    def close(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._child.connection.send(None)
        self._child.close(_SECONDS_TO_CLOSE)
