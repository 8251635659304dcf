"""What guards and rechecks cost PPO and SAC, as a ratio of CPU time with them to that without.

They change no bit, so one trial can have its guards on and off by turns, in 200 stretches. The ratio is the median over
neighbouring stretches, which a slow spell of the machine falls on alike. All the trial's rechecks are then added to it,
although its own clock stops for them.
"""

import itertools
import operator
import sys
import time
from statistics import median, quantiles
from unittest import mock

from harness import MLP, PPO, SAC, Env, Evaluation, Memory
from harness.compiler.program import Program
from harness.envs.task import resolve
from harness.registry.trial import Trial
from harness.training.trial import train

SMALL_SAC = SAC(network=MLP(activation="relu", init="torch"), memory=Memory(batch=100))
ROWS = {
    "PPO, Pendulum": (PPO(), "Pendulum-v1", 400 * 2048),
    "PPO, Hopper": (PPO(), "Hopper-v5", 200 * 2048),
    "SAC, Pendulum, 64-64, batch 100": (SMALL_SAC, "Pendulum-v1", 100_000),
    "SAC, Pendulum, 256-256, batch 256": (SAC(), "Pendulum-v1", 10_000),
}


def unguarded(self, *args):
    """Runs the build as soon as the arguments are the same objects as last time."""
    binding = self._binding
    if binding and len(args) == len(binding.given) and all(map(operator.is_, args, binding.given)):
        build = binding.build
        if build.calls_to_recheck:  # the count goes on, so that the trial has all its rechecks
            build.calls_to_recheck -= 1
            return build.compilation.executable()
    return Program.__call__(self, *args)


class Timed(Program):
    building = rechecking = 0.0

    def _observe(self, *arguments):
        return timed("building", super()._observe, *arguments)

    def _compile(self, *arguments):
        return timed("building", super()._compile, *arguments)

    def _recheck(self, *arguments):
        return timed("rechecking", super()._recheck, *arguments)


def timed(name, call, *arguments):
    start = time.process_time()
    try:
        return call(*arguments)
    finally:
        setattr(Timed, name, getattr(Timed, name) + time.process_time() - start)


def measure(algorithm, task, steps):
    """The ratios of neighbouring stretches, the seconds of training, and those of the rechecks."""
    marks, Timed.building, Timed.rechecking = [], 0.0, 0.0

    def switch(steps):
        marks.append((steps, time.process_time() - Timed.building - Timed.rechecking))
        Timed.__call__ = Program.__call__ if len(marks) % 2 else unguarded

    trial = Trial(algorithm, task.identity, 0, steps, Evaluation(episodes=1, max_episode_steps=1), "compiled")
    with mock.patch("harness.training.context.Program", Timed):
        outcome = train(trial, task, switch)
    if faults := [note for note in outcome.history.notes if not note.startswith("Evaluation")] or outcome.divergence:
        sys.exit(f"Not a fair measure: {faults}")
    paces = [(end[1] - start[1]) / (end[0] - start[0]) for start, end in itertools.pairwise(marks)]
    # Each stretch without is set against the mean of its two neighbours, which cancels any drift.
    ratios = [(paces[i - 1] + paces[i + 1]) / 2 / paces[i] for i in range(1, len(paces) - 1, 2)]
    return ratios, marks[-1][1] - marks[0][1], Timed.rechecking


def main():
    print("| Work | Steps | Seconds | Guards (quartiles) | Rechecks | Both |\n|---|---:|---:|---:|---:|---:|")
    for name, (algorithm, env, steps) in ROWS.items():
        ratios, seconds, rechecking = measure(algorithm, resolve(Env(env)), steps)
        low, _, high = quantiles(ratios)
        guards, rechecks = median(ratios), 1 + rechecking / seconds
        figures = f"{guards:.3f} ({low:.3f} to {high:.3f}) | {rechecks:.3f} | {guards * rechecks:.3f}"
        print(f"| {name} | {steps:,} | {seconds:.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
