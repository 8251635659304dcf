"""An actor in a process of its own, which fills its rows of a rollout in shared memory."""

import contextlib
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection

from harness.process.children import SECONDS_TO_CLOSE, Child
from harness.rollout.actor import Actor
from harness.rollout.transitions import Episode
from harness.training.checkpoints import TrainingState
from harness.training.clock import Clock
from harness.training.evaluation import global_generators
from harness.training.state import State


class RemoteActor:
    def __init__(self, number: int, make: Callable[[], Actor], seed: int, clock: Clock) -> None:
        def serve(parent: Connection) -> None:
            with global_generators(seed, f"actor {number}"), closing(make()) as actor:
                actor.prepare()
                parent.send("ready")
                kept = TrainingState(actor)
                while order := parent.recv():
                    match order:
                        case "fill", rows:
                            start = time.process_time()
                            parent.send((actor.fill(*rows), time.process_time() - start))
                        case "capture", _:
                            parent.send(kept.state_dict())
                        case "restore", state:
                            kept.load_state_dict(state)
                            parent.send(actor.is_exact())

        self._child, self._clock = Child(f"actor {number}", serve), clock

    def wait_until_ready(self) -> None:
        self._child.receive()

    def start(self, row: int, stop: int) -> None:
        self._child.send(("fill", (row, stop)))

    def fill(self, row: int, stop: int) -> list[Episode]:
        """Waits for the rows that `start` asked for."""
        episodes, cpu_seconds = self._child.receive()
        self._clock.add(cpu_seconds=cpu_seconds)
        return list(episodes)

    def state_dict(self) -> State:
        self._child.send(("capture", None))
        return self._child.receive()

    def load_state_dict(self, state: State) -> None:
        self._child.send(("restore", state))
        self._is_exact = bool(self._child.receive())

    def is_exact(self) -> bool:
        return self._is_exact

    def close(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._child.connection.send(None)
        self._child.close(SECONDS_TO_CLOSE)
