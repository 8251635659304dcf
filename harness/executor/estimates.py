"""Rough times and sizes, for placing trials and telling the user how long to wait. No result depends on them."""

import torch

from harness.envs.task import Task
from harness.nn.networks.vision import Vision
from harness.registry.trial import EngineName
from harness.trainers.trainer import Trainer
from harness.training.algorithm import Agent, Algorithm

START_UP_SECONDS, _SECONDS_TO_IMPORT = 0.5, 3
PROCESS_BYTES, _FORK_BYTES = 400_000_000, 50_000_000
_COPIES_OF_WEIGHTS = 28
"""With an optimiser's averages, a copy to undo a recheck from, and an eager update's own, PPO's peak is 11 times its
weights. Several builds, target networks and second derivatives take SAC's to 22 and TRPO's to 28."""
_ENV_BYTES, _IMAGE_ENV_BYTES = 1_000_000, 20_000_000
_SECONDS_AN_UPDATE = {"compiled": 1e-5, "eager": 6e-4}
_SECONDS_TO_ACT_IN_TORCH = 1e-4
_SECONDS_A_WEIGHT_AND_ROW = 9e-11


def trial_seconds(algorithm: Algorithm, agent: Agent, task: Task, steps: int, engine: EngineName) -> float:
    updates, rows = algorithm.workload()
    weights = _multiplications(agent, task)
    acting = _SECONDS_TO_ACT_IN_TORCH + weights * 3e-11 if task.spaces.image else 0
    update = _SECONDS_AN_UPDATE[engine] + _SECONDS_A_WEIGHT_AND_ROW * weights * rows
    return START_UP_SECONDS + steps * (task.step_seconds + acting + updates * update)


def trial_bytes(algorithm: Algorithm, agent: Agent, task: Task, steps: int) -> int:
    """At its peak: when a replay memory has filled, and a compiled update is being compared with eager's."""
    actors, batch, replay, networks = algorithm.footprint(steps)
    spaces, weights = task.spaces, sum(parameter.nbytes for parameter in agent.parameters())
    row = 4 * (spaces.action_width + 6) + 2 * spaces.observation_size * (1 if spaces.image else 4)
    # Of a stack of four frames, replay stores the newest alone.
    replayed = spaces.observation_size // (4 if spaces.image[0] == 4 else 1) + 400 if spaces.image else row
    # Each unit's value before and after its activation, and a gradient.
    units = 3 * 4 * sum(layer.out_features for layer in agent.modules() if isinstance(layer, torch.nn.Linear))
    processes = PROCESS_BYTES + _FORK_BYTES * (algorithm.cores - 1)
    envs = actors * (_IMAGE_ENV_BYTES if spaces.image else _ENV_BYTES)
    return processes + envs + batch * (row + units) + replay * replayed + (_COPIES_OF_WEIGHTS + 2 * networks) * weights


def trainer_needs(trainer: Trainer, task: Task, steps: int) -> tuple[float, int]:
    """Returns seconds and bytes for someone else's code, of which little is known."""
    seconds = _SECONDS_TO_IMPORT + steps * (task.step_seconds + trainer.seconds_per_step)
    return seconds, PROCESS_BYTES * (1 + trainer.cores)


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
