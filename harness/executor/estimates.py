"""First guesses at a trial's time and memory, which stand wherever no dry run replaces them."""

from torch import nn

from harness.envs.task import Task

START_UP_SECONDS = 0.5
PROCESS_BYTES, _FORK_BYTES = 400_000_000, 50_000_000
_AGENT_SECONDS_A_STEP = 1e-3
_COPIES_OF_WEIGHTS = 30
"""An optimiser's averages, target networks, second derivatives and a recheck's copies take TRPO to about this."""


def guessed_seconds(task: Task, steps: int) -> float:
    return START_UP_SECONDS + steps * (task.step_seconds + _AGENT_SECONDS_A_STEP)


def guessed_bytes(agent: nn.Module, processes: int) -> int:
    return process_bytes(processes) + _COPIES_OF_WEIGHTS * sum(weights.nbytes for weights in agent.parameters())


def process_bytes(processes: int) -> int:
    """Returns what a trial's processes take before it has built anything."""
    return PROCESS_BYTES + _FORK_BYTES * (processes - 1)


def wall_seconds(seconds: list[float], processes: int) -> float:
    return max(sum(seconds) / processes, *seconds, 0.0)
