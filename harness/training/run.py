"""A trial as its algorithm sees it: experience, random streams, compilation and a log."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, SupportsFloat

import numpy as np

from harness.rollout.behaviour import Behaviour
from harness.rollout.policy import Policy
from harness.rollout.transitions import Rollout
from harness.training.context import Context, Function
from harness.training.evaluation import Evaluator
from harness.training.experience import Experience
from harness.training.progress import StepCount


class Run:
    """What an algorithm's `train` is given: rollouts, random generators, the compiler, checkpoints and a log."""

    def __init__(self, context: Context, count: StepCount, evaluator: Evaluator, first_actor: int = 0) -> None:
        self.spaces = context.task.spaces
        """The environment's observations and actions, as networks see them."""
        self.seed = context.trial.seed
        """The trial's seed."""
        self._context, self._count, self._evaluator = context, count, evaluator
        self._experience = Experience(context, count, self.rng, first_actor)

    @property
    def steps(self) -> int:
        """The environment steps that all actors have taken so far."""
        return self._count.steps

    @property
    def budget(self) -> int:
        """The environment steps that the trial has in all. Lowering it ends the trial early."""
        return self._count.budget

    @budget.setter
    def budget(self, steps: int) -> None:
        self._count.budget = steps

    @property
    def remaining(self) -> float:
        """The share of the budget that was left when the latest rollout began, which is the annealing factor."""
        return self._count.remaining

    def rollouts(
        self, behaviour: Policy | Behaviour, horizon: int, actors: int = 1, *, processes: bool = False
    ) -> Iterator[Rollout]:
        """Yields `horizon` steps of each actor at a time, until the budget is spent.

        Each rollout overwrites the one before, and the last may be shorter. With `processes`, each actor is a process,
        which follows the agent's weights and buffers but no other tensor.
        """
        return self._experience.rollouts(behaviour, horizon, actors, processes=processes)

    def episodes(self, behaviour: Policy | Behaviour, count: int = 1) -> Iterator[Rollout]:
        """Yields `count` whole episodes at a time. One that the end of the budget cuts off is not yielded."""
        return self._experience.episodes(behaviour, count)

    def episodes_aside(self, behaviour: Policy | Behaviour, count: int, purpose: str) -> list[Rollout]:
        """Returns episodes to measure something on. They cost no budget or time, and leave training as it was."""
        rng, limit = self.rng("aside", purpose), self._context.trial.evaluation.max_episode_steps
        with self.untimed():
            return self._evaluator.episodes(behaviour, count, purpose, rng, limit)

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """Returns a new generator that depends on the seed and the purpose alone."""
        return self._context.rng(*purpose)

    def compile(self, function: Function) -> Function:
        """Returns the function on this run's engine. It gives what torch does, if need be eagerly and with a note."""
        self._context.has_compiled_update = True
        return self._context.compile(function)

    def keep(self, *things: Any, **values: Any) -> Any:
        """Names all that `train` carries from one update to the next, besides the agent, so that a trial can resume.

        Things are restored in place. Values, such as a count, come back as the attributes of what this returns.
        """
        return self._context.state.keep(*things, **values)

    def log(self, **diagnostics: SupportsFloat) -> None:
        """Records numbers at the present step, for the report and MLflow."""
        self._context.history.add_diagnostics(self._count.steps, diagnostics)

    def measure(self, title: str, /, **row: str | SupportsFloat) -> None:
        """Adds a row to a table of the report. Its first column names the row, or if a number, is a figure's x axis."""
        self._context.history.add_measurement(title, row)

    def note(self, text: str) -> None:
        """Adds a warning to the trial's record, which the report shows."""
        self._context.history.note(text)

    def record_draw(self, name: str, value: float) -> None:
        """Records a hyperparameter that this seed drew for itself. The report then plots scores against it."""
        self._context.history.drawn[name] = value

    def untimed(self) -> AbstractContextManager[None]:
        """Returns a context in which the trial's clock stands still, for measurements that are no part of training."""
        return self._context.clock.paused()
