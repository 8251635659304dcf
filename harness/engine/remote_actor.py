"""An actor in a process of its own, which fills its rows of a rollout in shared memory."""

import contextlib
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection

from harness.engine.actor import Actor, Episode
from harness.engine.children import Child
from harness.engine.clock import Clock
from harness.engine.evaluation import global_generators

_SECONDS_TO_CLOSE = 2


class RemoteActor:
    def __init__(self, number: int, make: Callable[[], Actor], seed: int, clock: Clock) -> None:
        def serve(parent: Connection) -> None:
            with global_generators(seed, f"actor {number}"), closing(make()) as actor:
                actor.prepare()
                parent.send("ready")
                while rows := parent.recv():
                    start = time.process_time()
                    parent.send((actor.fill(*rows), time.process_time() - start))

        self._child, self._clock = Child(f"actor {number}", serve), clock

    def wait_until_ready(self) -> None:
        self._child.receive()

    def start(self, row: int, stop: int) -> None:
        self._child.send((row, stop))

    def fill(self, row: int, stop: int) -> list[Episode]:
        """Waits for the rows that `start` asked for."""
        episodes, cpu_seconds = self._child.receive()
        self._clock.add_cpu_seconds(cpu_seconds)
        return list(episodes)

    def close(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._child.connection.send(None)
        self._child.close(_SECONDS_TO_CLOSE)
