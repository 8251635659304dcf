"""First guesses at a trial's time and memory, which stand wherever no dry run replaces them."""

from torch import nn

from harness.envs.task import Task
from harness.trainers.trainer import Trainer

START_UP_SECONDS, _SECONDS_TO_IMPORT = 0.5, 3
PROCESS_BYTES, _FORK_BYTES = 400_000_000, 50_000_000
_AGENT_SECONDS_A_STEP = 1e-3
_COPIES_OF_WEIGHTS = 30
"""An optimiser's averages, target networks, second derivatives and a recheck's copies take TRPO to about this."""


def guessed_seconds(task: Task, steps: int) -> float:
    return START_UP_SECONDS + steps * (task.step_seconds + _AGENT_SECONDS_A_STEP)


def guessed_bytes(agent: nn.Module, processes: int) -> int:
    return process_bytes(processes) + _COPIES_OF_WEIGHTS * sum(weights.nbytes for weights in agent.parameters())


def trainer_needs(trainer: Trainer, task: Task, steps: int) -> tuple[float, int]:
    """Returns seconds and bytes for someone else's code, of which little is known."""
    seconds = _SECONDS_TO_IMPORT + steps * (task.step_seconds + trainer.seconds_per_step)
    return seconds, PROCESS_BYTES * (1 + trainer.cores)


def process_bytes(processes: int) -> int:
    """Returns what a trial's processes take before it has built anything."""
    return PROCESS_BYTES + _FORK_BYTES * (processes - 1)


def wall_seconds(seconds: list[float], processes: int) -> float:
    return max(sum(seconds) / processes, *seconds, 0.0)
