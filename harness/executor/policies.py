"""A stored policy, loaded with its normaliser. No code is ever taken from the results folder."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from harness.envs.native import agrees, native_step
from harness.envs.task import Task
from harness.envs.video import filmed
from harness.envs.wrapper_statistics import PREFIX
from harness.executor.recorded import chosen, defining_file, task_today, trial_today
from harness.nn.optimizers import flatten_weights
from harness.registry.errors import InputError
from harness.registry.experiment import Evaluation, Experiment
from harness.rollout.torch_actor import new_actor
from harness.rollout.transitions import Rollout
from harness.store.records import Entry, Summary
from harness.store.results import Results
from harness.training.algorithm import Agent, Algorithm
from harness.training.evaluation import evaluate, global_generators

_log = logging.getLogger("harness")


class Policy:
    """A trained agent, which acts greedily."""

    def __init__(self, agent: Agent, entry: Entry, task: Task, plan: Evaluation) -> None:
        self.agent, self.variant, self.env, self.seed = agent.eval(), entry.variant, entry.env, entry.seed
        self._task, self._plan, greedy = task, plan, agent.greedy()
        rollout = Rollout.empty(1, task.spaces, greedy.recurrence)
        # It is shown observations, and has no use for its own environment.
        with closing(new_actor(task, None, greedy, rollout, np.random.default_rng(0))) as self._actor:
            self._actor.prepare()
        self.reset()

    def reset(self) -> None:
        """Starts an episode, which matters to a policy with memory."""
        if recurrence := self.agent.greedy().recurrence:
            recurrence.acting_state = torch.zeros(1, 2 * recurrence.cells)

    def __call__(self, observation: Any) -> Any:
        """From a raw observation to an action that the environment takes."""
        return self._actor.answer(observation)

    def make_env(self) -> Any:
        return self._task.make()

    def evaluate(self, episodes: int | None = None) -> float:
        """The mean return. By default it is of the episodes of the trial's own `eval_score`."""
        native = native_step(self._task)
        return self._play(self._task, episodes, native if native and agrees(native, self._task) else None)

    def film(self, path: Path | str) -> float:
        """Writes a video of the first of those episodes, and returns its return."""
        with filmed(self._task, Path(path).expanduser()) as task:
            return self._play(task, 1, None)

    def _play(self, task: Task, episodes: int | None, native: Any) -> float:
        plan = self._plan if episodes is None else self._plan.replace(episodes=episodes)
        try:
            return evaluate(self.agent, task, native, plan, self.seed)[0]
        finally:
            self.reset()


def stored_policy(
    results: Results, name: str, variant: str | None, env: str | None, seed: int | None, experiment: Experiment | None
) -> Policy:
    manifest = results.manifest(name)
    entry = chosen(manifest, variant, env, seed)[0]
    summary, title = results.summary(entry.key), entry.title
    path = results.trial_folder(entry.key) / "policy.safetensors"
    if not summary or summary.status != "finished" or not path.exists():
        state = "has not run" if not summary else "was imported" if summary.source else summary.status
        raise InputError(f"There is no policy to play: {title} {state.replace('finished', f'lacks {path}')}.")
    if experiment is None and (file := defining_file(manifest)):
        experiment = file.load()
    task = task_today(entry.env, summary.trial["env"], experiment, env)
    _check_environment(entry.env, summary, task)
    trial = trial_today(entry, summary, task, experiment)
    assert isinstance(trial.algorithm, Algorithm)
    with global_generators(entry.seed, "weights"):
        agent = trial.algorithm.checked_agent(task.spaces)
    try:
        stored = safetensors.torch.load_file(path)
        statistics = {name: stored.pop(name).numpy() for name in list(stored) if name.startswith(PREFIX)}
        agent.load_state_dict(stored)
    except (RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} does not fit {title}: {cause}. If it is damaged, delete its folder and run again."
        ) from None
    if parameters := list(agent.parameters()):
        flatten_weights(parameters)  # as in training, since some CPUs round by where a matrix lies in memory
    if statistics and (task := task.with_new_statistics()).statistics:
        task.statistics.load_state_dict(statistics)
    elif task.normalizer_shapes:
        _log.warning(f"{title} was stored without the statistics of NormalizeObservation, and plays worse for that.")
    return Policy(agent, entry, task, trial.evaluation)


def _check_environment(name: str, summary: Summary, task: Task) -> None:
    before, dependencies = summary.trial["env"], task.dependencies
    if task.identity["code"] == before["code"]:
        if any(task.identity.get(part) != before.get(part) for part in ("inputs", "side effects")):
            _log.warning(f"What {name} reads, or a patch on it, may not be as it was when this policy was trained.")
    elif summary.sources is None and (dependencies.sources or dependencies.named_paths):
        _log.warning(f"An earlier rl-harness stored this policy, so it is not checked that {name} is as it was then.")
    else:
        raise InputError(
            f"{name} had other options or code when this policy was trained. "
            "Run the experiment again, or give the file as it was."
        )
