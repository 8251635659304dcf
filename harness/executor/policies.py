"""A stored policy, loaded with its normaliser. No code is ever taken from the results folder."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from harness.engine.actor import Rollout
from harness.engine.algorithm import Agent, Algorithm
from harness.engine.evaluation import evaluate, global_generators
from harness.engine.torch_actor import new_actor
from harness.envs.native import agrees, native_step
from harness.envs.task import Task, resolve
from harness.envs.video import filmed
from harness.registry.config import rebuild
from harness.registry.errors import InputError, unknown
from harness.registry.experiment import Env, Evaluation, Experiment
from harness.registry.loading import built_in_experiments, load_experiment
from harness.store.records import Entry, Manifest
from harness.store.results import Results

_NEEDS_FILE = "Give the file that defines the experiment, with --file."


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
    entry = _chosen(manifest, variant, env, seed)
    summary, title = results.summary(entry.key), f"{entry.variant} on {entry.env}, seed {entry.seed}"
    path = results.trial_folder(entry.key) / "policy.safetensors"
    if not summary or summary.status != "finished" or not path.exists():
        state = "has not run" if not summary else "was imported" if summary.source else summary.status
        raise InputError(f"There is no policy to play: {title} {state.replace('finished', f'lacks {path}')}.")
    task = _task(manifest, entry.env, summary.trial["env"], experiment)
    try:
        algorithm = rebuild(summary.trial["algorithm"])
    except InputError as error:
        raise InputError(f"Cannot rebuild {entry.variant}: {error} {_NEEDS_FILE}") from None
    assert isinstance(algorithm, Algorithm)
    with global_generators(entry.seed, "weights"):
        agent = algorithm.checked_agent(task.spaces)
    try:
        agent.load_state_dict(safetensors.torch.load_file(path))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} does not fit {title}: {' '.join(str(error).split())[:200]}") from None
    return Policy(agent, entry, task, rebuild(summary.trial["evaluation"]))


def _chosen(manifest: Manifest, variant: str | None, env: str | None, seed: int | None) -> Entry:
    entries = manifest.entries
    for field, wanted in (("variant", manifest.baseline if variant is None else variant), ("env", env), ("seed", seed)):
        if wanted is not None:
            if wanted not in (known := [getattr(entry, field) for entry in entries]):
                raise unknown(field, str(wanted), map(str, known))
            entries = [entry for entry in entries if getattr(entry, field) == wanted]
    return entries[0]


def _task(manifest: Manifest, name: str, identity: dict[str, Any], experiment: Experiment | None) -> Task:
    if experiment is None and manifest.built_in and manifest.built_in in built_in_experiments():
        experiment = load_experiment(manifest.built_in)
    env = next((env for env in experiment.envs if env.name == name), None) if experiment else None
    if env is None and identity["id"] == "Custom":
        raise InputError(f"{name} is made by your own code. {_NEEDS_FILE}")
    try:
        task = resolve(env or Env(identity["id"]))
    except InputError as error:
        raise InputError(f"{error} If your own code registers it, give that file with --file.") from None
    if task.identity["code"] != identity["code"]:
        hint = "Run the experiment again, or give the file as it was." if env else _NEEDS_FILE
        raise InputError(f"{name} had other options or code when this policy was trained. {hint}")
    return task
