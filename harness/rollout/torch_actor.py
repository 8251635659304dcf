"""The actor for what the numba loop cannot hold: images, and a network's memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.envs.native import Native
from harness.envs.spaces import Floats
from harness.envs.task import Task
from harness.rollout import native_loop
from harness.rollout.actor import Actor
from harness.rollout.behaviour import Behaviour
from harness.rollout.columns import map_columns
from harness.rollout.transitions import Episode, Rollout


def new_actor(
    task: Task, native: Native | None, behaviour: Behaviour, rollout: Rollout, rng: np.random.Generator
) -> Actor:
    kind = _TorchActor if task.spaces.image or behaviour.recurrence else Actor
    return kind(task, native, behaviour, rollout, rng)


def fill_in_step(team: Sequence[Any], behaviour: Behaviour, horizon: int) -> list[list[Episode]]:
    """Each actor's episodes. They show the network their images together, which takes it a third of the time."""
    episodes: list[list[Episode]] = [[] for _ in team]
    for step in range(horizon):
        with torch.no_grad():
            outputs = behaviour.network(torch.from_numpy(np.stack([actor.seen for actor in team]))).contiguous().numpy()
        for number, actor in enumerate(team):
            row, actor.foreseen = number * horizon + step, outputs[number]
            episodes[number] += actor.fill(row, row + 1)
    return episodes


class _TorchActor(Actor):
    """It keeps the observations itself, and leaves actions, rewards and flags to the loop's kernels."""

    kept_attributes = (*Actor.kept_attributes, "seen", "_memory")
    foreseen: Floats | None = None
    """The network's output for the coming step, where the team works it out together."""

    def __init__(
        self, task: Task, native: Native | None, behaviour: Behaviour, rollout: Rollout, rng: np.random.Generator
    ) -> None:
        nothing = torch.zeros(len(rollout.reward), 0)
        super().__init__(task, None, behaviour, rollout._replace(observation=nothing, next_observation=nothing), rng)
        self._rollout, self._recurrence = rollout, behaviour.recurrence
        self._before, self._after = map_columns(torch.Tensor.numpy, (rollout.observation, rollout.next_observation))

    def _begin(self, observation: Any) -> None:
        self.seen = np.array(self._spaces.encode(observation), self._spaces.observation_type)
        self._memory = torch.zeros(1, 2 * self._recurrence.cells if self._recurrence else 0)

    def _latest(self) -> Any:
        return self.seen

    def _output(self, observation: Any) -> Floats:
        return super()._output(observation) if self.foreseen is None else self.foreseen

    def _play_in_python(self, row: int, stop: int) -> tuple[int, int]:
        first, outcome = row, native_loop.GOING_ON
        before, after = (part.seen if self._recurrence else part for part in (self._before, self._after))
        while row < stop and outcome == native_loop.GOING_ON:
            before[row] = self.seen
            if self._recurrence:
                self._before.state[row], self._before.anew[row] = self._memory.numpy(), row == first
                self._recurrence.acting_state = self._memory
            outcome = self._decide_in_torch(row, self.seen)
            if self._recurrence:
                self._memory = self._recurrence.acting_state
                self._after.state[row], self._after.anew[row] = self._memory.numpy(), 1
            if outcome == native_loop.GOING_ON:
                observation, reward, terminated, truncated, info = self._trail.step(self._outgoing)
                self.seen[:] = after[row] = self._spaces.encode(observation)
                outcome = native_loop.record(self._state, row, reward, terminated, truncated)
                if info.get("life_lost"):  # the learner's episode ends, and the game goes on
                    self._rollout.terminated[row], self._rollout.truncated[row], self._rollout.cut[row] = 1, 0, 1
                if not (self._spaces.image or np.isfinite(self.seen).all()):
                    outcome = native_loop.BAD_STEP
            row += 1
        return row, outcome
