"""How many trials a second one command can place on a cluster, and so how many cores it keeps busy.

The command, Dask's scheduler and its 32 workers of 32 threads are real, on loopback, with eight workers to a process.
In place of a trial's process, a worker has a sleeper. That reports its progress each second, and writes a checkpoint
and the files of one real trial of PPO. Arguments choose rows by name.
"""

import asyncio
import itertools
import json
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import psutil

WORKERS, THREADS, PROCESSES = 32, 32, 4
CORES = WORKERS * THREADS
TRAIN = [sys.executable, "-m", "harness", "train", "ppo", "CartPole-v1", "--steps", "204800", "--name", "study"]
CHECKPOINT_BYTES = 300_000
BURST, WINDOW_SECONDS, MIRRORED = 2000, 25, 100


class Sleeper:
    """It stands in for a `Runner`, and for that runner's connection."""

    is_alive, started = False, itertools.count()

    def start(self, context, results, log_path, pickled_job):
        self.connection, self.folder, self.began = self, log_path.parent, time.time()
        self.seconds = float(Path("seconds").read_text())
        if self.seconds and next(self.started) < CORES / PROCESSES:
            self.began -= random.uniform(0, self.seconds)  # as if the command had been going for some time
        self.folder.mkdir(parents=True)
        self.has_saved = time.time() > self.began + self.seconds / 2 or not self.seconds
        note("start")

    def poll(self, timeout):
        time.sleep(max(0, min(timeout, self.began + self.seconds - time.time())))
        return True

    def receive(self):
        from harness.executor.local.runner import Message

        if (slept := time.time() - self.began) < self.seconds:
            if slept > self.seconds / 2 and not self.has_saved:
                self.has_saved = (self.folder / "checkpoint.zip").write_bytes(os.urandom(CHECKPOINT_BYTES))
            return Message("progress", int(204_800 * slept / self.seconds))
        (real,) = Path("real/_trials").iterdir()
        for name in ("policy.safetensors", "history.npz"):
            shutil.copy(real / name, self.folder)
        summary = (real / "summary.json").read_text()
        (self.folder / "summary.json").write_text(summary.replace(real.name, self.folder.name))
        note("end")
        return Message("ended", "")

    def stop(self):
        pass


def note(event):
    with Path("events").open("a") as file:
        file.write(f"{event} {time.time()}\n")


def times(event):
    lines = Path("events").read_text().split("\n")[:-1]
    return [float(at) for kind, at in map(str.split, lines) if kind == event]


async def serve_workers(address):
    from dask import config
    from distributed import Worker

    from harness.executor.dask import remote_job

    logging.disable(logging.ERROR)
    # On a cluster, what the workers spend on watching themselves is spent on other machines.
    config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"})
    config.set({"distributed.admin.system-monitor.interval": "10s"})
    remote_job.Runner, remote_job.available_memory = Sleeper, lambda: 10**12
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0", "local_directory": "."}
    workers = [await Worker(address, nthreads=THREADS, memory_limit=0, **options) for _ in range(WORKERS // PROCESSES)]
    note("joined")
    await workers[0].finished()


def wait_until(is_so, process):
    while not is_so():
        assert process.poll() is None, Path("output").read_text()[-2000:]
        time.sleep(0.1)


class Cluster(ExitStack):
    def __enter__(self):
        Path("events").write_text("")
        options = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self.scheduler = self.start([sys.executable, "-m", "dask", "scheduler", *options, "--scheduler-file", "file"])
        wait_until(lambda: Path("file").exists() and Path("file").read_text().endswith("}"), self.scheduler)
        self.address = json.loads(Path("file").read_text())["address"]
        hosts = [self.start([sys.executable, __file__, "--workers-of", self.address]) for _ in range(PROCESSES)]
        wait_until(lambda: len(times("joined")) == PROCESSES, hosts[0])
        return self

    def start(self, command, **variables):
        with Path("output").open("a") as output:
            process = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | variables)
        self.callback(lambda: process.poll() is None and (process.kill(), process.wait()))
        return process

    def train(self, results, trials, seconds):
        """Starts the command, which draws its progress bars as on a terminal, and returns once a trial has begun."""
        Path("events").write_text("")
        Path("seconds").write_text(str(seconds))
        shutil.copytree("real/_anchors", f"{results}/_anchors")
        options = ["--seeds", str(trials), "--results", results, "--no-mlflow", "--cluster", self.address]
        self.command = self.start([*TRAIN, *options], TTY_COMPATIBLE="1", TERM="xterm")
        wait_until(lambda: times("start"), self.command)

    def reading(self):
        """Returns the time, and the CPU seconds of the command and of Dask's scheduler."""
        return time.time(), *(sum(process.cpu_times()[:2]) for process in (self.command, self.scheduler))


def costs(before, after, trials):
    command, scheduler = (1000 * (late - early) / trials for early, late in zip(before[1:], after[1:], strict=True))
    return f"CPU a trial: command {command:.1f} ms, Dask's scheduler {scheduler:.1f} ms"


def burst(cluster):
    """Trials that end at once, so that only placing and storing them takes time."""
    cluster.train("burst", BURST, seconds=0)
    before = cluster.reading()
    wait_until(lambda: len(times("end")) == BURST, cluster.command)
    for folder in Path("burst/_trials").iterdir():
        wait_until((folder / "summary.json").exists, cluster.command)
    after = cluster.reading()
    yield f"{BURST / (after[0] - before[0]):.0f} trials a second; {costs(before, after, BURST)}"
    _, status, usage = os.wait4(cluster.command.pid, 0)
    assert status == 0, Path("output").read_text()[-2000:]
    rest = usage.ru_utime + usage.ru_stime - after[1] + before[1]
    yield f"starting, planning and the report: {1000 * rest / BURST:.1f} ms of CPU a trial"


def minute(cluster):
    """Trials of a minute, on all the cores."""
    cluster.train("minute", 2 * CORES, seconds=60)
    wait_until(lambda: len(times("start")) >= CORES, cluster.command)
    time.sleep(3)  # for those that have ended while the others were placed
    before = cluster.reading()
    time.sleep(WINDOW_SECONDS)
    after, starts, ends = cluster.reading(), times("start"), times("end")
    start, end = before[0], after[0]

    def seconds_since(events):
        return sum(end - max(at, start) for at in events if at < end)

    busy, trials = (seconds_since(starts) - seconds_since(ends)) / (end - start), sum(start < at < end for at in ends)
    rate = f"{trials / (end - start):.0f} trials a second"
    yield f"{busy:,.0f} of {CORES:,} cores busy, {rate}; {costs(before, after, trials)}"


def mirror():
    """What MLflow's process does for each trial, beside the command."""
    from harness.store.results import Results, save
    from harness.tracking.settings import environment

    os.environ |= environment() | {"MLFLOW_TRACKING_URI": ""}
    from harness.tracking.writer import Writer

    manifest = (results := Results(shutil.copytree("real", "mirror"))).manifest("study")
    writer = Writer(results, "study")

    def sync(is_last):
        with redirect_stdout(None):  # its signs of life
            writer.sync(is_last=is_last)

    sync(False)
    (real,) = manifest.entries
    entries = [real.model_copy(update={"seed": seed, "key": f"key{seed}"}) for seed in range(MIRRORED)]
    for entry in entries:
        save(results.summary_path(entry.key), results.summary(real.key).model_copy(update={"key": entry.key}))
    results.save_manifest(manifest.model_copy(update={"entries": entries}))
    for what, is_last in (("copying", False), ("scoring at the end", True)):
        start, cpu = time.perf_counter(), time.process_time()
        sync(is_last)
        rate, each = MIRRORED / (time.perf_counter() - start), 1000 * (time.process_time() - cpu) / MIRRORED
        yield f"{what}: {rate:.0f} trials a second; CPU a trial: {each:.1f} ms"


def main(names):
    def show(name, lines):
        for line in lines if not names or name in names else ():
            print(f"{name}: {line}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run([*TRAIN, "--seeds", "1", "--results", "real", "--no-mlflow"], check=True, capture_output=True)
        if names != ["mirror"]:
            with Cluster() as cluster:
                show("burst", burst(cluster))
                show("minute", minute(cluster))
        show("mirror", mirror())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--workers-of"]:
        asyncio.run(serve_workers(sys.argv[2]))
    else:
        main(sys.argv[1:])
