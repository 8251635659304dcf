"""Rough times, for ordering trials and telling the user how long to wait. No result depends on them."""

import torch

from harness.engine.algorithm import Agent, Algorithm
from harness.engine.vision import Vision
from harness.envs.task import Task
from harness.registry.trial import EngineName

START_UP_SECONDS = 0.5
_SECONDS_AN_UPDATE = {"compiled": 1e-5, "eager": 6e-4}
_SECONDS_TO_ACT_IN_TORCH = 1e-4
_SECONDS_A_WEIGHT_AND_ROW = 9e-11


def trial_seconds(algorithm: Algorithm, agent: Agent, task: Task, steps: int, engine: EngineName) -> float:
    updates, rows = algorithm.workload()
    weights = _multiplications(agent, task)
    acting = _SECONDS_TO_ACT_IN_TORCH + weights * 3e-11 if task.spaces.image or agent.greedy().recurrence else 0
    update = _SECONDS_AN_UPDATE[engine] + _SECONDS_A_WEIGHT_AND_ROW * weights * rows
    return START_UP_SECONDS + steps * (task.step_seconds + acting + updates * update)


def _multiplications(agent: Agent, task: Task) -> int:
    """For one row: one for each weight, and for a convolution's, one at each place."""
    total = sum(parameter.numel() for parameter in agent.parameters())
    for vision in (module for module in agent.modules() if isinstance(module, Vision)):
        features = torch.zeros(1, *task.spaces.observation_shape)
        for layer in vision:
            features = layer(features)
            total += layer.weight.numel() * features[0, 0].numel() if isinstance(layer, torch.nn.Conv2d) else 0
    return total


def wall_seconds(seconds: list[float], processes: int) -> float:
    return max(sum(seconds) / processes, *seconds, 0.0)
