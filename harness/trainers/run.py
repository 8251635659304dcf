"""What a trainer is given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from harness.registry.dependencies.inputs import Inputs
from harness.trainers.environments import EnvFactory, TaskMaker
from harness.trainers.monitor import Monitor
from harness.trainers.program import Program
from harness.trainers.standalone.harness_recorder import ledger_in
from harness.trainers.trainer import PolicyFunction


class TrainerRun:
    """What a trainer's `train` is given: environments, a seed, a budget, a folder and a log."""

    def __init__(self, monitor: Monitor, program: Program, folder: Path, log_path: Path) -> None:
        trial, self._ledger = monitor.trial, str(monitor.ledger.folder)
        self.seed = trial.seed
        """The trial's seed, from 0 up. The global generators of Python, NumPy and torch have been seeded already."""
        self.budget = trial.steps
        """The steps that all training environments may take together. Episodes that end later do not count."""
        self.folder = folder
        """An empty folder for the trainer's own files, which is kept with the trial's record."""
        self.device = trial.device
        """The device that was asked for, "cpu" or "cuda"."""
        maker = TaskMaker(monitor.task)
        self.make_env: Callable[[], gym.Env[Any, Any]] = EnvFactory(maker, self._ledger, self.seed, recorded=True)
        """Returns a new training environment, whose steps and episodes are recorded. It works in other processes."""
        self.make_eval_env: Callable[[], gym.Env[Any, Any]] = EnvFactory(maker, self._ledger, 0, recorded=False)
        """Returns a new environment for the trainer's own evaluation, whose steps and episodes count for nothing."""
        self._monitor: Monitor | None = monitor
        self._program, self._log_path = program, log_path
        self._inputs: Inputs = {}

    def __getstate__(self) -> dict[str, Any]:
        """A function such as `lambda: Monitor(run.make_env())` takes the whole run to another process."""
        return vars(self) | {"_monitor": None}

    @property
    def steps(self) -> int:
        """The steps that all training environments have taken so far."""
        return int(ledger_in(self._ledger).steps)

    def set_policy(self, policy: PolicyFunction) -> None:
        """Hands over a function that acts as the model does at any moment, for `Evaluation(every=...)` to call."""
        self._own_monitor().set_policy(policy)

    def log(self, **diagnostics: SupportsFloat) -> None:
        """Records numbers at the present step, for the report and MLflow."""
        if (steps := self.steps) <= self.budget:
            self._own_monitor().history.add_diagnostics(steps, diagnostics)

    def note(self, text: str) -> None:
        """Adds a warning to the trial's record, which the report shows."""
        self._own_monitor().history.note(text)

    def _own_monitor(self) -> Monitor:
        if self._monitor is None or not self._monitor.is_in_this_process:
            raise RuntimeError("run.log, run.note and run.set_policy work only in the process that `train` runs in")
        return self._monitor
