"""What collecting experience yields: transitions and episodes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.envs.episode_metrics import Reading
from harness.envs.spaces import Spaces
from harness.process.children import TrialSignal
from harness.rollout.columns import map_columns


class DivergedError(TrialSignal):
    """A number is no longer finite. The trial ends there, and stays in the table."""


class Remembered(NamedTuple):
    """What a recurrent agent has in place of an observation."""

    seen: Tensor
    """The observation itself."""
    state: Tensor
    """The hidden state as it was before the agent saw this. It is zeros at the start of an episode."""
    anew: Tensor
    """1 where the hidden state does not follow from the transition before."""


class Rollout(NamedTuple):
    """Transitions as float32 columns: all of the first actor's in order of time, then the second's, and so on."""

    observation: Any
    """A tensor, which is uint8 for large images; or for a recurrent policy, a `Remembered`."""
    action: Tensor
    """The action as the policy chose it, before any squashing, scaling or clipping. A discrete one counts from 0."""
    reward: Tensor
    """The environment's own reward."""
    next_observation: Any
    """The true next observation, even where a reset followed."""
    terminated: Tensor
    """1 where the episode terminated, so that nothing is to be bootstrapped."""
    truncated: Tensor
    """1 where a time limit, and nothing else, ended the episode."""
    cut: Tensor
    """1 at each boundary that no return may cross: the end of an episode, or of an actor's transitions."""
    log_prob: Tensor
    """The action's log-probability under the policy that chose it, or NaN if that does not say."""

    @classmethod
    def empty(cls, size: int, spaces: Spaces, state_size: int = 0, *, log_prob_by_axis: bool = False) -> "Rollout":
        """Returns room for so many transitions."""

        def observation() -> Any:
            seen = torch.zeros(size, *spaces.observation_shape, dtype=torch.uint8 if spaces.image else torch.float32)
            return Remembered(seen, torch.zeros(size, state_size), torch.zeros(size)) if state_size else seen

        action, (reward, *flags) = torch.zeros(size, spaces.action_width), (torch.zeros(size) for _ in range(4))
        log_prob = torch.zeros_like(action if log_prob_by_axis else reward)
        return cls._make((observation(), action, reward, observation(), *flags, log_prob))

    @classmethod
    def joined(cls, pieces: list["Rollout"]) -> "Rollout":
        """Returns the pieces one after another."""
        return pieces[0] if len(pieces) == 1 else cls(*map_columns(lambda *parts: torch.cat(parts), *pieces))

    def head(self, rows: int) -> "Rollout":
        """Returns a view of the first so many transitions."""
        return Rollout(*map_columns(lambda column: column[:rows], self))

    @property
    def seen(self) -> Tensor:
        """The observations, without a recurrent policy's hidden states."""
        seen: Tensor = self.observation.seen if isinstance(self.observation, Remembered) else self.observation
        return seen


class Episode(NamedTuple):
    end: int
    """The row or step after its last."""
    total_reward: float
    length: int
    metrics: Reading | None = None
