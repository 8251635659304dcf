"""The replay buffer: uniform sampling of single transitions, with n-step returns and returns-to-go."""

import operator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.buffers.batches import Gather
from harness.buffers.storage import Indices, Layout, Storage, as_arrays, layout_of
from harness.envs.jit import kernel
from harness.registry.config import Config, Count
from harness.rollout.sums import discounted_sums
from harness.rollout.transitions import Rollout
from harness.training.run import Run

Floats = NDArray[np.float32]
# The first columns of the storage are those of a rollout. The extra ones follow, and then those of returns-to-go.
_OBSERVATION, _ACTION, _REWARD, _NEXT_OBSERVATION, _TERMINATED, _TRUNCATED, _EXTRA = range(7)


class Memory(Config):
    """The hyperparameters of a replay buffer."""

    size: Count = 1_000_000
    """The most transitions that the buffer holds. New ones replace the oldest."""
    batch: Count = 256
    """The batch size: how many transitions are sampled for an update."""
    warm_up: Count = 1000
    """How many transitions are collected before the first update."""


class Transitions(NamedTuple):
    """A batch from a replay buffer. The TD target is `reward + discount * value(next_observation)`."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of k rewards. k is `n_step`, or fewer at the end of an episode or of what has been played."""
    next_observation: Tensor
    """The observation k steps later, to bootstrap from."""
    terminated: Tensor
    """1 where the episode terminated within those steps. A time limit is no termination."""
    discount: Tensor
    """γ^k, or 0 after a termination."""
    return_to_go: Tensor | None = None
    """With `returns_to_go`, the discounted sum of the rewards from here to the episode's end."""
    tail_weight: Tensor | None = None
    """With `returns_to_go`, γ to the power of the steps that were left if a time limit ended the episode, or 0."""
    last_observation: Tensor | None = None
    """With `last_observations`, the observation on which the episode ended."""
    extra: tuple[Tensor, ...] = ()
    """The further tensors that were given to `add`."""


class ReplayBuffer:
    """Holds the latest transitions, no more than the run can fill, and samples them uniformly with replacement.

    `gamma` discounts the `n_step` rewards of a transition. `actors` is that of `run.rollouts`. With `returns_to_go` or
    `last_observations`, a transition can be sampled only once its episode has ended.
    """

    def __init__(
        self,
        run: Run,
        memory: Memory,
        *,
        gamma: float,
        n_step: int = 1,
        actors: int = 1,
        returns_to_go: bool = False,
        last_observations: bool = False,
    ) -> None:
        if not (0 <= gamma <= 1 and operator.index(n_step) >= 1 and operator.index(actors) >= 1):
            raise ValueError(f"gamma is from 0 to 1, and n_step and actors are 1 or more, not {gamma, n_step, actors}.")
        self.capacity = min(memory.size, -(-run.budget // actors) * actors)
        """The most transitions that it holds."""
        self._run, self._memory, self._rng = run, memory, run.rng("replay")
        self._gamma, self._n_step, self._actors = float(gamma), n_step, actors
        self._waits_for_returns, self._has_last_observations = returns_to_go or last_observations, last_observations
        # Transitions are numbered in order of time, the actors taking turns, and lie at their number modulo capacity.
        self._added = 0
        self._episode_starts = np.arange(actors)
        self._is_warm, self._latest_finished = False, -1
        self._storage: Storage | None = None
        self._tensors: tuple[Any, ...] = ()

    def __len__(self) -> int:
        """How many transitions can be sampled."""
        return int(self._finished()[1].sum()) if self._waits_for_returns else min(self._added, self.capacity)

    @property
    def ready(self) -> bool:
        """Whether the warm-up is over, and there is something to sample."""
        if not self._waits_for_returns:
            return self._added >= self._memory.warm_up
        return self._is_warm and self._latest_finished >= self._added - self.capacity

    def add(self, rollout: Rollout, *extra: Tensor) -> None:
        """Copies in the next rollout, and any further tensors with an entry for each of its transitions."""
        tensors = (*rollout[:_EXTRA], *extra, rollout.cut)
        if len(tensors) != len(self._tensors) or not all(map(operator.is_, tensors, self._tensors)):
            self._look_at(tensors)
        assert self._storage
        given, actors, start = self._arrays, self._actors, self._added % self.capacity
        count = len(given[_REWARD])
        if count > 1:
            self._check_actors(count)
        if start + count <= self.capacity and (actors == 1 or count == actors):
            self._write(slice(start, start + count), given, count)
        else:
            # In pieces, since no write may lap itself.
            by_actor, steps = [a.reshape(actors, -1, *a.shape[1:]) for a in given], self.capacity // actors
            for step in range(0, count // actors, steps):
                piece = [np.concatenate(array[:, step : step + steps]) for array in by_actor]
                numbers = self._added + np.arange(len(piece[_REWARD])).reshape(-1, actors).T.ravel()
                self._write(numbers % self.capacity, piece, len(numbers))

    def _look_at(self, tensors: tuple[Any, ...]) -> None:
        """Rollouts reuse their tensors, so this is seldom needed."""
        *arrays, cut = as_arrays(tensors)
        if self._storage is None:
            returns = [((), "float32")] * 2 * self._waits_for_returns
            last = [layout_of(arrays[_OBSERVATION])] * self._has_last_observations
            self._allocate([*map(layout_of, arrays), *returns, *last])
        assert self._storage
        if len(arrays) != self._first_return:
            raise ValueError(f"add takes {self._first_return - _EXTRA} extra tensors, as many as at its first call.")
        self._storage.check(arrays)
        if len(cut) % self._actors or self.capacity < self._actors:
            raise ValueError(
                f"A buffer of size {self.capacity} with actors={self._actors} cannot take {len(cut)} transitions."
            )
        self._tensors, self._arrays, self._cut = tensors, arrays, cut

    def _allocate(self, layouts: list[Layout]) -> None:
        self._storage = Storage(self.capacity, layouts)
        stored, size = self._storage.columns, self._memory.batch
        self._first_return = first = len(stored) - 2 * self._waits_for_returns - self._has_last_observations
        self._at_start = Gather(
            (stored[_OBSERVATION], stored[_ACTION], (*stored[_EXTRA:first],), *stored[first:]), size
        )
        self._at_end = Gather((stored[_NEXT_OBSERVATION],), size)
        observation, action, extra, *returns = self._at_start.batch
        reward, terminated, discount = (torch.zeros(size) for _ in range(3))
        self._batch = Transitions(observation, action, reward, self._at_end.batch[0], terminated, discount, *returns)
        self._batch = self._batch._replace(extra=extra)
        self._n_step_columns = (
            *(self._storage.arrays[index] for index in (_REWARD, _TERMINATED, _TRUNCATED)),
            *(tensor.numpy() for tensor in (reward, terminated, discount)),
            np.zeros(size, np.int64),
        )

    def _check_actors(self, count: int) -> None:
        assert self._storage
        if self._n_step > 1 or self._waits_for_returns or self._storage.frames:
            given = self._arrays
            if not _fits(self._cut, given[_TERMINATED], given[_TRUNCATED], count // self._actors):
                raise ValueError(
                    f"This rollout is not one of {self._actors} actor{'s' * (self._actors > 1)}. "
                    "Give the replay buffer the same `actors=` as `run.rollouts`."
                )

    def _write(self, places: Indices | slice, given: list[NDArray[Any]], count: int) -> None:
        assert self._storage
        self._storage.write(places, given, self._actors)
        self._added += count
        self._set_available(places, not self._waits_for_returns)
        if self._waits_for_returns:
            steps = count // self._actors
            for entry in (given[_TERMINATED] + given[_TRUNCATED]).nonzero()[0].tolist():
                actor, step = divmod(entry, steps)
                number = self._added - count + step * self._actors + actor
                self._finish_episode(number, not given[_TERMINATED][entry], given[_NEXT_OBSERVATION][entry])

    def _finish_episode(self, last: int, is_truncated: bool, last_observation: NDArray[Any]) -> None:
        assert self._storage
        actors, oldest = self._actors, max(0, self._added - self.capacity)
        if 0 <= self._latest_finished < oldest:
            self._run.note("An episode filled the whole replay buffer, and updates waited until it had ended.")
        start = max(int(self._episode_starts[last % actors]), oldest + (last - oldest) % actors)
        places = np.arange(start, last + 1, actors) % self.capacity
        rewards = torch.from_numpy(self._storage.arrays[_REWARD][places]).float()
        returns, tails = self._storage.arrays[self._first_return : self._first_return + 2]
        returns[places] = discounted_sums(rewards, torch.zeros(len(places)), self._gamma).numpy()
        tails[places] = (is_truncated * self._gamma ** torch.arange(len(places), 0.0, -1)).numpy()
        if self._has_last_observations:
            self._storage.fill(self._first_return + 2, places, last_observation, last % actors)
        self._episode_starts[last % actors] = last + actors
        self._count_finished()
        self._set_available(places, True)

    def _count_finished(self) -> None:
        self._latest_finished = int(self._episode_starts.max()) - self._actors
        self._is_warm = int((self._episode_starts // self._actors).sum()) >= self._memory.warm_up

    def _set_available(self, places: Indices | slice, is_available: bool) -> None:
        """Says whether the transitions now in these places can be sampled."""

    def _finished(self) -> tuple[Indices, Indices]:
        """For each actor, the number of its oldest transition, and how many from there are of finished episodes."""
        oldest = max(0, self._added - self.capacity)
        firsts = oldest + (np.arange(self._actors) - oldest) % self._actors
        return firsts, np.maximum(0, (self._episode_starts - firsts) // self._actors)

    def sample(self) -> Transitions:
        """Returns a batch. Each overwrites the one before, so that a compiled update finds it in the same memory."""
        if not self._added or (self._waits_for_returns and self._latest_finished < max(0, self._added - self.capacity)):
            raise ValueError("The replay buffer has nothing to sample yet. Wait until it is `ready`.")
        places = self._draw()
        _n_step(places, self._added - 1, self._actors, self._n_step, self._gamma, *self._n_step_columns)
        self._at_start(places)
        self._at_end(self._n_step_columns[-1])
        return self._batch

    def _draw(self) -> Indices:
        size, oldest = self._memory.batch, max(0, self._added - self.capacity)
        if self._actors == 1 or not self._waits_for_returns:
            numbers = self._rng.integers(oldest, self._latest_finished + 1 or self._added, size)
        else:
            firsts, counts = self._finished()
            ends = counts.cumsum()
            ranks = self._rng.integers(ends[-1], size=size)
            actor = ends.searchsorted(ranks, "right")
            numbers = firsts[actor] + (ranks - (ends - counts)[actor]) * self._actors
        return numbers % self.capacity if oldest else numbers

    def state_dict(self) -> dict[str, Any]:
        """Returns the transitions that it holds, and its generator's state."""
        return {
            "storage": self._storage and self._storage.state_dict(min(self._added, self.capacity)),
            "added": self._added,
            "episode_starts": self._episode_starts,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the columns that it has."""
        if state["storage"]:
            if self._storage is None:
                self._allocate(state["storage"]["layouts"])
            assert self._storage
            self._storage.load_state_dict(state["storage"])
        self._added, self._episode_starts[:] = state["added"], state["episode_starts"]
        self._rng.bit_generator.state = state["rng"]
        self._count_finished()


@kernel
def _fits(cut: Floats, terminated: Floats, truncated: Floats, horizon: int) -> bool:
    """Whether each actor's transitions end after `horizon`, and nowhere else but at the end of an episode."""
    for i in range(len(cut) - 1):
        if not cut[i] if (i + 1) % horizon == 0 else cut[i] and not (terminated[i] or truncated[i]):
            return False
    return True


@kernel
def _n_step(
    places: Indices,
    newest: int,
    actors: int,
    n_step: int,
    gamma: float,
    rewards: Floats,
    terminations: Floats,
    truncations: Floats,
    reward: Floats,
    terminated: Floats,
    discount: Floats,
    ends: Indices,
) -> None:
    """Follows each transition's actor for up to `n_step` steps, and writes to the last four arrays."""
    for i, place in enumerate(places):
        total, weight = np.float64(rewards[place]), gamma
        if n_step > 1:
            for _ in range(min(n_step - 1, (newest - place) % len(rewards) // actors)):
                if terminations[place] or truncations[place]:
                    break
                place = (place + actors) % len(rewards)
                total, weight = total + weight * rewards[place], weight * gamma
        reward[i], terminated[i], ends[i] = total, terminations[place], place
        discount[i] = 0 if terminations[place] else weight
