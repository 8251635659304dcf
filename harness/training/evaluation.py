"""Greedy play on a fixed set of episodes, in an environment of its own."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch

from harness.envs.native import Native
from harness.envs.task import Task
from harness.registry.experiment import Evaluation
from harness.registry.trial import derive_seed
from harness.rollout.torch_actor import new_actor
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Agent

_ROWS = 1000


def evaluate(agent: Agent, task: Task, native: Native | None, plan: Evaluation, seed: int) -> tuple[float, int]:
    """The mean return, and how many of the episodes had to be cut short."""
    returns, cut, was_training = [], 0, agent.training
    rng, greedy = np.random.default_rng(derive_seed(seed, "evaluation")), agent.eval().greedy()
    rollout = Rollout.empty(_ROWS, task.spaces, greedy.recurrence)
    with global_generators(seed, "evaluation"), closing(new_actor(task, native, greedy, rollout, rng)) as actor:
        actor.prepare()
        for number in range(plan.episodes):
            actor.reset(derive_seed(seed, "evaluation", number))
            for played in range(0, plan.max_episode_steps, _ROWS):
                if episode := actor.play(0, min(_ROWS, plan.max_episode_steps - played)):
                    returns.append(episode.total_reward)
                    break
            else:
                returns.append(actor.unfinished_return)
                cut += 1
    agent.train(was_training)
    return float(np.mean(returns)), cut


class GlobalGenerators:
    """Those that users' code may draw from."""

    def state_dict(self) -> dict[str, Any]:
        return {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])


@contextmanager
def global_generators(seed: int, purpose: str) -> Iterator[None]:
    """Seeds them, and afterwards puts them back as they were."""
    before = GlobalGenerators().state_dict()
    random.seed(derive_seed(seed, purpose, "python"))
    np.random.seed(derive_seed(seed, purpose, "numpy"))
    torch.default_generator.manual_seed(derive_seed(seed, purpose, "torch"))
    try:
        yield
    finally:
        GlobalGenerators().load_state_dict(before)
