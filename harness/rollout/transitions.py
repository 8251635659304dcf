"""What collecting experience yields: transitions and episodes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.envs.spaces import Spaces
from harness.process.children import TrialSignal
from harness.rollout.columns import map_columns


class Remembered(NamedTuple):
    """What a recurrent agent has in place of an observation."""

    seen: Tensor
    state: Tensor
    """The layer's output and cells as they were before it saw this; zeros at the start of an episode."""
    anew: Tensor
    """1 where the state does not follow from the row before."""


class DivergedError(TrialSignal):
    """A number is no longer finite. The trial ends there, and stays in the table."""


class Rollout(NamedTuple):
    """Transitions as float32 rows: all of the first actor's in order of time, then the second's, and so on."""

    observation: Any
    """A tensor, which is uint8 for images; or for a recurrent network, a `Remembered`."""
    action: Tensor
    """As the rule chose it, before any squashing, scaling or clipping. A discrete one is one index, from 0."""
    reward: Tensor
    next_observation: Any
    """The true one, even where a reset followed."""
    terminated: Tensor
    truncated: Tensor
    """1 where a time limit, and nothing else, ended the episode."""
    cut: Tensor
    """1 where the next row does not follow from this one: at the end of an episode, or of an actor's rows."""
    log_prob: Tensor
    """Of the action, under the behaviour that chose it; NaN if its rule does not say."""

    @classmethod
    def empty(cls, rows: int, spaces: Spaces, recurrence: Any = None) -> "Rollout":
        def observation() -> Any:
            seen = torch.zeros(rows, *spaces.observation_shape, dtype=torch.uint8 if spaces.image else torch.float32)
            return Remembered(seen, torch.zeros(rows, 2 * recurrence.cells), torch.zeros(rows)) if recurrence else seen

        action, (reward, *flags) = torch.zeros(rows, spaces.action_width), (torch.zeros(rows) for _ in range(5))
        return cls(observation(), action, reward, observation(), *flags)

    @classmethod
    def joined(cls, pieces: list["Rollout"]) -> "Rollout":
        return pieces[0] if len(pieces) == 1 else cls(*map_columns(lambda *parts: torch.cat(parts), *pieces))

    def head(self, rows: int) -> "Rollout":
        return Rollout(*map_columns(lambda column: column[:rows], self))


class Episode(NamedTuple):
    end: int
    """The row or step after its last."""
    total_reward: float
    length: int
