"""The functions that make a trainer's environments, in its own process or in any that it starts."""

import os
import pickle
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import gymnasium as gym

from harness.envs.task import Task
from harness.registry import loading
from harness.registry.dependencies.recording import InputRecorder
from harness.registry.trial import derive_seed
from harness.trainers.standalone.harness_recorder import Recorder, Unrecorded


@dataclass
class TaskMaker:
    """Makes the task's environment. Unpickling it in a new process first loads the user's code as a trial does."""

    task: Task

    def __call__(self) -> gym.Env[Any, Any]:
        return self.task.make()

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (loading.executed_files(), loading.root, cloudpickle.dumps(self.task))


def _loaded(files: Sequence[loading.ExperimentFile], root: Any, pickled_task: bytes) -> TaskMaker:
    loading.root = root
    new = [file.execute() for file in files if file.module_name not in sys.modules]
    task: Task = pickle.loads(pickled_task)
    if not InputRecorder.is_listening and (new or task.dependencies.sources):
        task.dependencies.install(InputRecorder())
    return TaskMaker(task)


@dataclass
class EnvFactory:
    """Makes an environment for training, or if it is not `recorded`, for the trainer's own evaluation."""

    maker: TaskMaker
    ledger: str
    seed: int
    recorded: bool
    owner: int = field(default_factory=os.getpid)
    count: int = 0

    def __call__(self) -> gym.Env[Any, Any]:
        task, is_owner = self.maker.task, os.getpid() == self.owner
        if not self.recorded:
            return _opened(Unrecorded(task.make(), self.ledger))
        # Each other process has its own copy of the count, so a seed from that would be the same in all of them.
        seed = derive_seed(self.seed, "training", self.count) if is_owner else None
        actor = self.count if is_owner else self.count + os.getpid()
        self.count += 1
        env = replace(task, actor=actor if task.statistics else None).make()
        env.action_space.seed(seed and derive_seed(seed, "actions"))
        return _opened(Recorder(env, self.ledger, task.metrics, seed=seed))


open_envs: "weakref.WeakSet[gym.Env[Any, Any]]" = weakref.WeakSet()
"""Those that were made in this process, and that the trainer may have left open."""


def _opened(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    open_envs.add(env)
    return env
