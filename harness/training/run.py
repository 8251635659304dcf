"""A trial as its algorithm sees it: experience, random streams, compilation and a log."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, SupportsFloat, TypeVar, cast

import numpy as np

from harness.compiler.program import Program, fallback_note
from harness.envs.native import agrees, native_step
from harness.envs.task import Task
from harness.registry.trial import Trial, derive_seed
from harness.rollout.actor import Actor
from harness.rollout.behaviour import Behaviour
from harness.rollout.columns import columns
from harness.rollout.torch_actor import fill_in_step, new_actor
from harness.rollout.transitions import DivergedError, Rollout
from harness.training.algorithm import Agent, Algorithm
from harness.training.checkpoints import Checkpoints, TrainingState
from harness.training.clock import Clock
from harness.training.evaluation import evaluate, global_generators
from harness.training.history import History
from harness.training.remote_actor import RemoteActor

Function = TypeVar("Function", bound=Callable[..., Any])
_MARKS = 200
_EPISODE_ROWS = 1000


class Run:
    kept_attributes: tuple[str, ...] = (
        "steps",
        "remaining",
        "history",
        "clock",
        "_agent",
        "_next_mark",
        "_next_evaluation",
    )

    def __init__(
        self,
        trial: Trial,
        task: Task,
        agent: Agent,
        on_progress: Callable[[int], None],
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.spaces = task.spaces
        self.budget, self.seed = trial.steps, trial.seed
        self.steps = 0
        """Environment steps taken so far, by all actors."""
        self.remaining = 1.0
        """The share of the budget that was left when the latest rollout began: the papers' annealing factor."""
        self.workers: tuple[int, str] | None = None
        """How many asynchronous workers there were, and their mode."""
        self.history, self.clock, self.cleanup = History(trial.steps), Clock(), ExitStack()
        self._trial, self._task, self._agent, self._on_progress = trial, task, agent, on_progress
        self._actors_made = self._next_mark = 0
        self._next_evaluation = trial.evaluation.every or trial.steps
        self.state, self._checkpoints = TrainingState(self), checkpoints
        self.native = native_step(task)
        if self.native and not agrees(self.native, task):
            self.history.note(f"The native step of {task.spec.id} differs from Gymnasium's, so Gymnasium's was used.")
            self.native = None

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """A new generator that depends on the seed and the purpose alone."""
        return np.random.default_rng(derive_seed(self._trial.seed, "stream", *purpose))

    def compile(self, function: Function) -> Function:
        """The function on this run's engine. It gives what eager does, if need be by running eagerly with a note."""
        if self._trial.engine == "eager":
            return function
        program = Program(function, lambda why: self.history.note(fallback_note(function, why)), self.clock.paused)
        return cast(Function, self.state.programs.add(program))

    def keep(self, *things: Any, **values: Any) -> Any:
        """Names all that `train` carries from one update to the next, besides the agent, so that a trial can resume.

        Things are restored in place. Values, such as a count, come back as the attributes of what this returns.
        """
        return self.state.keep(*things, **values)

    def log(self, **diagnostics: SupportsFloat) -> None:
        self.history.add_diagnostics(self.steps, diagnostics)

    def measure(self, title: str, /, **row: str | SupportsFloat) -> None:
        """Adds a row to a table of the report. Its first column names the row, or if a number, is a figure's x axis."""
        self.history.add_measurement(title, row)

    def rollouts(
        self, behaviour: Behaviour, horizon: int, actors: int = 1, *, processes: bool = False
    ) -> Iterator[Rollout]:
        """`horizon` steps of each actor at a time, until the budget is spent. Each overwrites the one before."""
        horizon = self._last_horizon(horizon, actors)
        rollout = Rollout.empty(horizon * actors, self.spaces, behaviour.recurrence)
        team, cut = self._team(behaviour, rollout, actors, processes=processes), rollout.cut.numpy()
        in_step = self.spaces.image and not (behaviour.recurrence or processes)
        while (left := self._steps_left()) > 0:
            if left < horizon * actors and (last := self._last_horizon(horizon, actors)) < horizon:
                horizon, rollout = last, rollout.head(last * actors)
            self.remaining = 1 - self.steps / self.budget
            for number, actor in enumerate(team):
                actor.start(number * horizon, (number + 1) * horizon)
            filled = fill_in_step(team, behaviour, horizon) if in_step else None
            for number, actor in enumerate(team):
                start = number * horizon
                for episode in filled[number] if filled else actor.fill(start, start + horizon):
                    # Counted as if the actors had taken turns, which changes nothing since the weights stand still.
                    step = self.steps + (episode.end - start - 1) * actors + number + 1
                    self.history.add_episode(step, episode.total_reward, episode.length)
                cut[start + horizon - 1] = 1
            self._count(horizon * actors)
            self._before_update()
            yield rollout
            self._after_update()

    def episodes(self, behaviour: Behaviour, count: int = 1) -> Iterator[Rollout]:
        """`count` whole episodes at a time. One that the end of the budget cuts off is not yielded."""
        actor = self._local_actor(behaviour, Rollout.empty(_EPISODE_ROWS, self.spaces, behaviour.recurrence))
        while self._steps_left() > 0:
            self.remaining = 1 - self.steps / self.budget
            actor.prepare()
            finished: list[Rollout] = []
            while len(finished) < count and (left := self._steps_left()) > 0:
                rows, episode = actor.play_episode(left)
                self._count(len(rows.reward))
                if episode:
                    self.history.add_episode(self.steps, episode.total_reward, episode.length)
                    finished.append(rows)
            self._before_update()
            if finished:
                yield Rollout.joined(finished)
            self._after_update()

    def episodes_aside(self, behaviour: Behaviour, count: int, purpose: str) -> list[Rollout]:
        """Episodes to measure something on. They count for nothing, and training goes on as if they had not been."""
        chunk, episodes = Rollout.empty(_EPISODE_ROWS, self.spaces, behaviour.recurrence), []
        with (
            self.clock.paused(),
            global_generators(self.seed, f"aside {purpose}"),
            closing(new_actor(self._task, self.native, behaviour, chunk, self.rng("aside", purpose))) as actor,
        ):
            actor.prepare()
            for number in range(count):
                actor.reset(derive_seed(self.seed, "aside", purpose, number))
                episodes.append(actor.play_episode(self._trial.evaluation.max_episode_steps)[0])
        return episodes

    def _team(
        self, behaviour: Behaviour, rollout: Rollout, actors: int, *, processes: bool
    ) -> Sequence[Actor | RemoteActor]:
        if not processes:
            return [self._local_actor(behaviour, rollout) for _ in range(actors)]
        behaviour.network.share_memory()
        for tensor in (behaviour.settings, *columns(rollout)):
            tensor.share_memory_()
        with self.clock.paused():
            team = []
            for number in range(actors):
                make = functools.partial(self._new_actor, behaviour, rollout, number)
                team.append(RemoteActor(number, make, self.seed, self.clock))
                self.cleanup.callback(team[-1].close)
            for actor in team:
                actor.wait_until_ready()
        self.state.collectors += team
        return team

    def _local_actor(self, behaviour: Behaviour, rollout: Rollout) -> Actor:
        number, self._actors_made = self._actors_made, self._actors_made + 1
        with self.clock.paused():
            actor = self.cleanup.enter_context(closing(self._new_actor(behaviour, rollout, number)))
        self.state.collectors.append(actor)
        return actor

    def _new_actor(self, behaviour: Behaviour, rollout: Rollout, number: int) -> Actor:
        actor = new_actor(
            replace(self._task, actor=number), self.native, behaviour, rollout, self.rng("acting", number)
        )
        actor.reset(derive_seed(self.seed, "training", number))
        return actor

    def _steps_left(self) -> int:
        return self.budget - self.steps

    def _last_horizon(self, horizon: int, actors: int) -> int:
        return min(horizon, -(-self._steps_left() // actors))

    def _count(self, steps: int) -> None:
        self.steps += steps

    def _before_update(self) -> None:
        self._evaluate_before(self.steps)

    def _after_update(self) -> None:
        self.reach(self.steps)
        self.pause()

    def pause(self, *, repeats: bool = True) -> None:
        """Where a checkpoint is saved or taken up, if it is time."""
        if self._checkpoints and self.steps < self.budget:
            self._checkpoints.pause(self.state, self.clock, self.history, self.steps, self._agent, repeats=repeats)

    def reach(self, steps: int) -> None:
        """Reports progress and evaluates, if either is due."""
        self.steps = steps
        if steps >= self._next_mark:
            self._next_mark = steps + max(1, self.budget // _MARKS)
            self.history.timeline.append((steps, self.clock.seconds))
            self._on_progress(steps)
            self.state.programs.reach(steps / self.budget)
        self._evaluate_before(steps + 1)

    @property
    def next_stop(self) -> int:
        """The step at which `reach` will next have something to do."""
        return min(self._next_mark, self._next_evaluation)

    def _evaluate_before(self, step: int) -> None:
        """A step that falls within a rollout gets the policy that played it, not the one that learned from it."""
        if self._next_evaluation < (stop := min(step, self.budget)):
            due = range(self._next_evaluation, stop, self._trial.evaluation.every or self.budget)
            self._next_evaluation = due[-1] + due.step
            self.evaluate(due)

    def evaluate(self, steps: Sequence[int]) -> None:
        """Scores the present policy, as that of these steps."""
        plan = self._trial.evaluation
        with self.clock.paused():
            if not all(weights.isfinite().all() for weights in self._agent.parameters()):
                raise DivergedError("the weights are not finite")
            score, cut = evaluate(self._agent, self._task, self.native, plan, self._trial.seed)
            self.history.evaluations += [(step, score) for step in steps]
            with global_generators(self._trial.seed, "measuring"):
                cast(Algorithm, self._trial.algorithm).measure(self._agent, self, steps[-1])
        if cut:
            self.history.note(f"Evaluation cut episodes off at {plan.max_episode_steps:,} steps.")
