"""Rough times, for ordering trials and telling the user how long to wait. No result depends on them."""

from harness.engine.algorithm import Agent, Algorithm
from harness.envs.task import Task
from harness.registry.trial import EngineName

START_UP_SECONDS = 0.5
_SECONDS_AN_UPDATE = {"compiled": 1e-5, "eager": 6e-4}
_SECONDS_A_WEIGHT_AND_ROW = 9e-11


def trial_seconds(algorithm: Algorithm, agent: Agent, task: Task, steps: int, engine: EngineName) -> float:
    updates, rows = algorithm.workload()
    weights = sum(parameter.numel() for parameter in agent.parameters())
    update = _SECONDS_AN_UPDATE[engine] + _SECONDS_A_WEIGHT_AND_ROW * weights * rows
    return START_UP_SECONDS + steps * (task.step_seconds + updates * update)


def wall_seconds(seconds: list[float], processes: int) -> float:
    return max(sum(seconds) / processes, *seconds, 0.0)
