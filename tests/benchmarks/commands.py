"""What a command costs besides training, and how true its promises of time are. Run it on two idle cores."""

import compileall
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import harness

REPEATS = 5
TINY = "train ppo CartPole-v1 --seeds 1 --steps 2048 --engine compiled"
LARGE = """
ids = "CartPole-v1 Acrobot-v1 Pendulum-v1 MountainCar-v0 MountainCarContinuous-v0 Hopper-v5 Walker2d-v5 HalfCheetah-v5"
ids += " Swimmer-v5 Reacher-v5 InvertedPendulum-v5 InvertedDoublePendulum-v5"
limits = [{}, *({"max_episode_steps": steps} for steps in (200, 400, 600, 800))]
envs = [Env(id, name=f"{id} {n}", options=limit) for id in ids.split() for n, limit in enumerate(limits)]
variants = {
    f"{rate} {epochs} {width}": PPO(learning_rate=rate * 1e-4, epochs=epochs, network=MLP(hidden=(width, width)))
    for rate in range(1, 26) for epochs in (3, 10) for width in (32, 64, 128, 256)
}
experiment = Experiment(variants=variants, envs=envs, steps=1_000_000, seeds=5)
"""
ESTIMATED = {
    "PPO on Hopper and HalfCheetah": (
        'variants={"a": PPO()}, envs=["Hopper-v5", "HalfCheetah-v5"], steps=200_000, seeds=2'
    ),
    "PPO on Reacher, evaluated often": (
        'variants={"a": PPO()}, envs=["Reacher-v5"], steps=150_000, seeds=4, evaluation=Evaluation(every=2048)'
    ),
    "SAC with a long warm-up": (
        'variants={"a": SAC(memory=Memory(warm_up=10_000))}, envs=["Pendulum-v1"], steps=12_000, seeds=4'
    ),
    "DQN on CartPole": 'variants={"a": preset("dqn")}, envs=["CartPole-v1"], steps=400_000, seeds=6',
    "A3C with two workers": 'variants={"a": A3C(workers=2)}, envs=["CartPole-v1"], steps=600_000, seeds=4',
    "PPO on a grid of epochs and widths": (
        'variants={f"{e} {w}": PPO(epochs=e, network=MLP(hidden=(w, w))) for e in (2, 5, 20) for w in (32, 64, 256)},'
        'envs=["InvertedPendulum-v5"], steps=60_000, seeds=1'
    ),
}


def timed(arguments, folder, **variables):
    """Returns the wall and CPU seconds of Python with these arguments, and each line of output with its time."""
    start, before = time.perf_counter(), _cpu_of_children()
    options = {"cwd": folder, "env": os.environ | variables, "text": True, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, **options) as process:
        lines = [(time.perf_counter() - start, line) for line in process.stdout]
    if process.returncode:
        sys.exit("".join(line for _, line in lines))
    return time.perf_counter() - start, _cpu_of_children() - before, lines


def _cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def command(arguments, folder, **variables):
    return timed(["-m", "harness", *arguments.split()], folder, **variables)


def _prepare(folder, source=""):
    compileall.compile_dir(Path(harness.__file__).parent, quiet=1)  # as installing does
    Path(folder, "study.py").write_text(f"from harness import *\n{source}")


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        _prepare(folder)
        caches = {"HARNESS_CACHE": f"{folder}/cache", "NUMBA_CACHE_DIR": f"{folder}/kernels"}
        cold = command(f"{TINY} --no-mlflow --results cold", folder, **caches)[0]
        build = command(f"{TINY} --no-mlflow --results built", folder, **caches | {"HARNESS_CACHE": f"{folder}/new"})[0]
        command(f"{TINY} --results mirrored", folder, **caches)
        rounds = []
        for number in range(REPEATS):
            runs = [f"{TINY} --no-mlflow --results alone{number}"] * 2 + [f"{TINY} --results mirrored{number}"] * 2
            rounds.append([timed(["-c", "import torch"], folder), *(command(run, folder, **caches) for run in runs)])
        (torch, _), *times = [
            [median(one[i] for one in column) for i in (0, 1)] for column in zip(*rounds, strict=True)
        ]
        print(f"\n{'Seconds':<52}{'wall':>9}{'CPU':>9}{'ratio':>9}  to `import torch`, which takes {torch:.2f} s")
        rows = ("A command with one tiny trial", "at most 4x"), ("A command with nothing left to do", "at most 2.5x")
        rows += tuple((f"{work}, with MLflow", "") for work, _ in rows)
        for (work, target), (wall, cpu) in zip(rows, times, strict=True):
            print(f"{work:<52}{wall:>9.1f}{cpu:>9.1f}{wall / torch:>8.2f}x  {target}")
        print(f"The tiny trial with nothing compiled yet: {cold:.1f} s. Its builds alone: {build - times[0][0]:.1f} s.")
        print(f"--help: {command('--help', folder)[0]:.2f} s.", flush=True)


def show_at_scale():
    with tempfile.TemporaryDirectory() as folder:
        _prepare(folder, LARGE)
        first, *later = (command("show study.py", folder, HARNESS_CACHE=f"{folder}/cache") for _ in range(4))
        promises = [round(_promise("roughly", lines)[0][1] / 86400) for _, _, lines in (first, *later)]
        wall = median(wall for wall, _, _ in later)
        print(f"\nshow on 200 variants, 60 tasks and 5 seeds: {wall:.1f} s (at most 10), promising {promises} days.")
        print(f"The first time, with its dry runs and builds: {first[0]:.1f} s.", flush=True)


def _promise(word, lines):
    """Returns when each promise was printed, and its seconds."""
    found = ((when, re.search(rf"{word} ([\d.,]+) (s|min|h|days)\b", line)) for when, line in lines)
    units = {"s": 1, "min": 60, "h": 3600, "days": 86400}
    return [(when, float(match[1].replace(",", "")) * units[match[2]]) for when, match in found if match]


def estimates(works=tuple(ESTIMATED)):
    print(f"\n{'Seconds':<40}{'promised':>9}{'taken':>9}{'ratio':>9}  the display's ratios (each from 0.67 to 1.33)")
    for work in works:
        with tempfile.TemporaryDirectory() as folder:
            _prepare(folder, f"experiment = Experiment({ESTIMATED[work]})")
            cache = {"HARNESS_CACHE": f"{folder}/cache"}
            ((_, promised),) = _promise("roughly", command("show study.py", folder, **cache)[2])
            taken, _, lines = command("run study.py --no-mlflow", folder, **cache)
        end = max(when for when, line in lines if line.startswith("Done: "))
        # It prints whole seconds, which say little of the last few.
        shown = [f"{seconds / (end - when):.2f}" for when, seconds in _promise("about", lines) if end - when > 3]
        print(f"{work:<40}{promised:>9.0f}{taken:>9.1f}{promised / taken:>8.2f}x  {' '.join(shown)}", flush=True)


ROWS = start_up, show_at_scale, estimates

if __name__ == "__main__":
    for row in ROWS:
        if row.__name__ in sys.argv[1:] or not sys.argv[1:]:
            row()
