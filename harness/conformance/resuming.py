"""Whether a trial that is taken up from a checkpoint ends as the unbroken one did."""

import dataclasses
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.envs.task import Task
from harness.registry.trial import Trial
from harness.training.checkpoints import CannotResumeError, Checkpoints
from harness.training.state import capture
from harness.training.trial import Outcome, train


class MemoryFile:
    """Keeps every checkpoint, and reads the middle one."""

    def __init__(self) -> None:
        self.documents: list[str] = []
        self._arrays: list[NDArray[Any]] = []

    def read(self) -> Any:
        return json.loads(self.documents[len(self.documents) // 2]) if self.documents else None

    def get(self, reference: int) -> NDArray[Any]:
        return self._arrays[reference].copy()

    def begin(self) -> None:
        pass

    def put(self, values: NDArray[Any]) -> int:
        self._arrays.append(values.copy())
        return len(self._arrays) - 1

    def commit(self, data: Any) -> None:
        self.documents.append(json.dumps(data))


def fault_in_resuming(trial: Trial, task: Task) -> str | None:
    """An algorithm that keeps nothing has no checkpoints, and so no fault: it starts over."""
    for factor in (1, 3, 9):  # until there is a checkpoint that is well after the start and before the end
        shelf, longer = MemoryFile(), dataclasses.replace(trial, steps=factor * trial.steps)
        unbroken = train(longer, task, checkpoints=Checkpoints(shelf, seconds=0, check_steps=trial.steps // 10))
        if len(shelf.documents) >= 3:
            break
    if not shelf.documents:
        return None
    try:
        resumed = train(longer, task, checkpoints=Checkpoints(shelf, seconds=math.inf))
    except CannotResumeError as error:
        return f"a trial could not be taken up from its checkpoint: {error}"
    return None if findings(resumed) == findings(unbroken) else "a resumed trial ended differently from an unbroken one"


def findings(outcome: Outcome) -> Any:
    """All but the times."""
    history = outcome.history
    found = outcome.agent, outcome.steps, history.episodes(), history.diagnostics(), history.evaluations, history.notes
    return json.dumps(capture((*found, history.measurements), lambda values: np.asarray(values).tobytes().hex()))
