"""An actor: one environment, played by one behaviour into the rows of a rollout."""

from typing import Any

import numpy as np
import torch
from numba.extending import is_jitted

from harness.envs.native import Native
from harness.envs.simulation import Doubles, Simulation
from harness.envs.spaces import Floats, Spaces
from harness.envs.task import Task
from harness.process import heartbeat
from harness.registry.errors import InputError
from harness.rollout import native_loop
from harness.rollout.behaviour import Behaviour
from harness.rollout.columns import map_columns
from harness.rollout.layer_table import LayerTable
from harness.rollout.policy import Bounds
from harness.rollout.restoring import RestorableEnv
from harness.rollout.transitions import DivergedError, Episode, Rollout


class Actor:
    # Retracing restores what an environment hides, and then its attributes what it carries from episode to episode.
    kept_attributes: tuple[str, ...] = ("_trail", "_env", "_physics", "_rng", "_current", "_episode")

    def __init__(
        self, task: Task, native: Native | None, behaviour: Behaviour, rollout: Rollout, rng: np.random.Generator
    ) -> None:
        self._env, self._spaces, self._behaviour, self._rng = task.make(), task.spaces, behaviour, rng
        self._table = LayerTable(behaviour.network, task.spaces.observation_size)
        self._decides_natively = self._table.complete and is_jitted(behaviour.rule)
        self._native = native if self._decides_natively else None
        self._sim = self._native.attach(self._env) if self._native else Simulation(np.zeros(0))
        self._rollout, self._rows = rollout, tuple(column.numpy() for column in rollout)
        self._current = np.zeros(rollout.observation.shape[1], np.float32)
        self._outgoing = np.zeros(task.spaces.action_width, np.float32)
        self._episode = np.zeros(2)
        self._settings_address = 0
        self._trail = RestorableEnv(self._env, task.spaces)

    @property
    def _physics(self) -> bytes:
        return self._native.physics(self._env, self._sim).tobytes() if self._native else b""

    @_physics.setter
    def _physics(self, state: bytes) -> None:
        if self._native:
            self._native.set_physics(self._env, self._sim, np.frombuffer(state))

    def is_exact(self) -> bool:
        """Just after restoring: whether the episode's actions led the environment to where they had before."""
        return bool(self._native) or self._trail.is_exact(self._latest(), self.unfinished_return)

    def _latest(self) -> Any:
        return self._current

    @property
    def unfinished_return(self) -> float:
        return float(self._episode[0])

    def prepare(self) -> None:
        """Points the loop at the weights and settings, wherever they are now."""
        self._table.refresh()
        behaviour, native = self._behaviour, self._native
        if behaviour.settings.data_ptr() != self._settings_address:
            self._settings_address, self._settings = behaviour.settings.data_ptr(), behaviour.settings.detach().numpy()
            self._state = native_loop.new_state(
                layers=self._table.rows,
                scratch=self._table.scratch,
                rule=behaviour.rule if self._decides_natively else native_loop.no_rule,
                settings=self._settings,
                rng=self._rng,
                squash=behaviour.bounds.squash and not self._spaces.discrete,
                ranges=_ranges(self._spaces, behaviour.bounds),
                step=native.step if native else native_loop.no_step,
                sim=self._sim,
                time_limit=native.time_limit if native else 0,
                current=self._current,
                outgoing=self._outgoing,
                episode=self._episode,
                rows=self._rows,
            )

    def reset(self, seed: int | None = None) -> None:
        self._begin(self._trail.reset(seed)[0])
        self._episode[:] = 0
        if self._native:
            self._native.after_reset(self._env, self._sim)

    def _begin(self, observation: Any) -> None:
        self._current[:] = self._spaces.encode(observation)

    def start(self, row: int, stop: int) -> None:
        """Where an actor has a process of its own, this sets it going."""
        self.prepare()

    def fill(self, row: int, stop: int) -> list[Episode]:
        """Fills these rows, and returns the episodes that ended in them."""
        episodes = []
        while row < stop and (episode := self.play(row, stop)):
            episodes.append(episode)
            row = episode.end
        return episodes

    def play(self, row: int, stop: int) -> Episode | None:
        """Fills rows until `stop`, or until the episode ends, in which case it starts the next and returns that one."""
        heartbeat.beat()
        row, outcome = native_loop.play(self._state, row, stop) if self._native else self._play_in_python(row, stop)
        if outcome == native_loop.GOING_ON:
            return None
        if outcome == native_loop.BAD_ACTION:
            raise DivergedError("the policy's output is not finite")
        if outcome == native_loop.BAD_STEP:
            raise DivergedError("the environment returned a reward or an observation that is not finite")
        episode = Episode(row, float(self._episode[0]), int(self._episode[1]))
        self.reset()
        return episode

    def play_episode(self, limit: int) -> tuple[Rollout, Episode | None]:
        """Plays to the episode's end, or for `limit` steps, and returns a copy of the rows."""
        pieces, episode, room = [], None, len(self._rows[0])
        for played in range(0, limit, room):
            episode = self.play(0, rows := min(room, limit - played))
            end = episode.end if episode else rows
            pieces.append(map_columns(torch.clone, self._rollout.head(end)))
            if episode:
                break
        return Rollout.joined(pieces), episode

    def answer(self, observation: Any) -> Any:
        """The action for an observation from someone else's environment."""
        try:
            seen = np.array(self._spaces.encode(observation), self._spaces.observation_type)
        except InputError:
            raise ValueError(f"A policy takes one observation from {self._spaces.observation_space}.") from None
        if self._decide_in_torch(0, seen) != native_loop.GOING_ON:
            raise DivergedError("the policy's output is not finite")
        return self._spaces.decode(self._outgoing)

    def _play_in_python(self, row: int, stop: int) -> tuple[int, int]:
        state, step, outgoing, next_observation = self._state, self._trail.step, self._outgoing, self._rows[3]
        encode, outcome = self._spaces.encode, native_loop.GOING_ON
        while row < stop and outcome == native_loop.GOING_ON:
            outcome = (
                native_loop.decide(state, row) if self._decides_natively else self._decide_in_torch(row, self._current)
            )
            if outcome == native_loop.GOING_ON:
                observation, reward, terminated, truncated, _ = step(outgoing)
                heartbeat.beat()
                next_observation[row] = encode(observation)
                outcome = native_loop.record(state, row, reward, terminated, truncated)
            row += 1
        return row, outcome

    def _decide_in_torch(self, row: int, observation: Any) -> int:
        output = self._output(observation)
        if not np.isfinite(output).all():
            return native_loop.BAD_ACTION
        self._rows[7][row] = self._behaviour.rule(output, self._settings, self._rng, self._rows[1][row])
        return native_loop.send(self._state, row)

    def _output(self, observation: Any) -> Floats:
        with torch.no_grad():
            return np.ascontiguousarray(self._behaviour.network(torch.tensor(observation)[None])[0].numpy())

    def close(self) -> None:
        self._env.close()


def _ranges(spaces: Spaces, bounds: Bounds) -> Doubles:
    ranges = np.tile([0, 1, -np.inf, np.inf], (spaces.action_width, 1))
    if not spaces.discrete:
        low, high = (bound.astype(np.float64) for bound in spaces.bounds)
        if bounds.scale:
            on = spaces.bounded_axes
            ranges[on, 0], ranges[on, 1] = (high[on] + low[on]) / 2, (high[on] - low[on]) / 2
        if bounds.clip:
            ranges[:, 2], ranges[:, 3] = low, high
    return ranges
