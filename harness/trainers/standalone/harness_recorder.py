"""The wrapper that counts a trainer's steps and records its episodes, in any number of processes.

All that it knows is in two files at every moment, so nothing is lost when a process ends without closing anything.
"""

from __future__ import annotations

import fcntl
import importlib.util
import json
import math
import mmap
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

if __package__:
    from harness.envs import episode_metrics
else:  # in a script's Python, which cannot import the harness
    _spec: Any = importlib.util.spec_from_file_location(
        "harness_metrics", Path(__file__).parents[2] / "envs/episode_metrics.py"
    )
    episode_metrics = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(episode_metrics)

# The cells of the shared file. After them, each thread that steps has a count of its own, so that none needs a lock.
_THREADS, _LIMIT, _PAUSE_AT, _WAITING_AT, _OTHER_STEPS, _COUNTS = range(6)
_MOST_THREADS = 4096


class Stopped(SystemExit):
    """Ends a trainer from within `step`. It is no `Exception`, which the trainer might catch."""


class Ledger:
    """One thread's view of a trial's count of steps and its list of events."""

    def __init__(self, folder: str | Path) -> None:
        self.folder, self._own_count = Path(folder), 0
        with (self.folder / "counts").open("r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._events = (self.folder / "events").open("ab", buffering=0)

    @classmethod
    def create(cls, folder: Path, limit: int) -> Ledger:
        """Starts a ledger in which no step can be taken past the limit."""
        folder.mkdir(parents=True)
        (folder / "counts").write_bytes(bytes(8 * (_COUNTS + _MOST_THREADS)))
        ledger = cls(folder)
        ledger._cells[_LIMIT] = ledger._cells[_PAUSE_AT] = limit
        return ledger

    def __del__(self) -> None:
        if hasattr(self, "_events"):
            self._events.close()

    @property
    def steps(self) -> float:
        """The steps of all environments together. A single frame of Atari is a quarter of one."""
        return sum(self._cells[_COUNTS : _COUNTS + int(self._cells[_THREADS])])

    @property
    def signs_of_life(self) -> float:
        """A number that changes with each step, whether or not that counts."""
        return self.steps + self._cells[_OTHER_STEPS]

    @property
    def is_stopped(self) -> bool:
        return self.steps >= self._cells[_LIMIT]

    @property
    def is_waiting(self) -> bool:
        """Whether an environment has reached the pause, and holds up its trainer."""
        return self._cells[_WAITING_AT] == self._cells[_PAUSE_AT]

    def pause_at(self, steps: float) -> None:
        self._cells[_PAUSE_AT] = min(steps, self._cells[_LIMIT])

    def stop(self) -> None:
        self._cells[_LIMIT] = self._cells[_PAUSE_AT] = 0

    def before_step(self) -> None:
        while self.steps >= (pause := self._cells[_PAUSE_AT]):
            if self.is_stopped:
                raise Stopped("rl-harness has stopped this run, and its report says why.")
            if on_pause := pause_handlers.get((os.getpid(), self.folder)):
                on_pause()
            else:
                self._cells[_WAITING_AT] = pause
                time.sleep(0.005)

    def count(self, steps: float) -> None:
        if not self._own_count:
            with (self.folder / "counts").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self._own_count = _COUNTS + int(self._cells[_THREADS]) % _MOST_THREADS
                self._cells[_THREADS] += 1
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not, if another thread has just forked
        self._cells[self._own_count] += steps

    def count_other(self) -> None:
        self._cells[_OTHER_STEPS] += 1

    def write(self, event: str, **fields: Any) -> None:
        self._events.write(json.dumps({"event": event, "step": self.steps, **fields}).encode() + b"\n")

    def events(self) -> list[dict[str, Any]]:
        *lines, _unfinished = (self.folder / "events").read_bytes().split(b"\n")
        return [json.loads(line) for line in lines]


pause_handlers: dict[tuple[int, Path], Callable[[], None]] = {}
"""What the trial's own process does at a pause, by its id and its ledger. Any other process waits for that."""
_ledgers: dict[tuple[int, int, str], Ledger] = {}


def ledger_in(folder: str) -> Ledger:
    if (key := (os.getpid(), threading.get_ident(), folder)) not in _ledgers:
        _ledgers[key] = Ledger(folder)
    return _ledgers[key]


class Unrecorded(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An environment for a trainer's own evaluation. Its steps only show that the trial is alive."""

    def __init__(self, env: gym.Env[Any, Any], folder: str) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, folder=folder)
        gym.Wrapper.__init__(self, env)
        self._folder = folder

    def step(self, action: Any) -> Any:
        ledger_in(self._folder).count_other()
        return self.env.step(action)


class Recorder(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An environment for training, which is as the one that it wraps.

    `metrics` lists keys of `info`, each with "last" or "sum". With `frames_per_step`, so many frames of an Atari game
    count as one step, however many the game skips. `seed` is for a first `reset` that is given none.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        folder: str,
        metrics: Sequence[tuple[str, str]] = (),
        frames_per_step: int | None = None,
        seed: int | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, folder=folder, metrics=metrics, frames_per_step=frames_per_step)
        gym.Wrapper.__init__(self, env)
        self._folder, self._metrics, self._first_seed, self._step_size = folder, metrics, seed, 1.0
        if frames_per_step:
            skipped = env.unwrapped._frameskip  # type: ignore[attr-defined]
            # A range leaves out its upper end.
            self._step_size = (skipped if isinstance(skipped, int) else (sum(skipped) - 1) / 2) / frames_per_step
        self._name, self._process, self._steps = "", 0, 0.0
        self._episode: EpisodeTotals | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy is another environment, which must not start as this one does."""
        return {**vars(self), "_process": 0, "_first_seed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._episode and self._episode.length:
            ledger_in(self._folder).write("abandoned", length=self._episode.length * self._step_size)
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        self._episode = EpisodeTotals(self._metrics)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        ledger = ledger_in(self._folder)
        ledger.before_step()
        if self._process != os.getpid():
            self._name, self._process, self._steps = uuid.uuid4().hex[:12], os.getpid(), 0.0
            ledger.write("began", env=self._name, is_atari=hasattr(self.env.unwrapped, "ale"))
        _, reward, terminated, truncated, info = result = self.env.step(action)
        ledger.count(self._step_size)
        self._steps += self._step_size
        if episode := self._episode:
            episode.add(reward, info)
            if not math.isfinite(episode.total_reward):
                ledger.write("diverged")
                ledger.stop()
                ledger.before_step()
            if terminated or truncated:
                self._episode = None
                ledger.write(
                    "episode",
                    env=self._name,
                    own_step=self._steps,
                    total_reward=episode.total_reward,
                    length=episode.length * self._step_size,
                    reading=episode.metrics and episode.metrics.reading(),
                )
        return result


class EpisodeTotals:
    """An episode's return, length and metrics so far."""

    def __init__(self, metrics: Sequence[tuple[str, str]]) -> None:
        self.total_reward, self.length = 0.0, 0
        self.metrics = episode_metrics.EpisodeMetrics(metrics) if metrics else None

    def add(self, reward: Any, info: dict[str, Any] | None) -> None:
        self.total_reward += float(reward.item() if hasattr(reward, "item") else reward)
        self.length += 1
        if self.metrics:
            self.metrics.add(info)
