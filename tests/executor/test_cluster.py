"""A real Dask scheduler and workers, on loopback, each in a folder of its own."""

import itertools
import json
import os
import resource
import socket
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from dask import config
from distributed import LocalCluster, Status
from studies import records, survivors, wait_for, write
from support import TINY_PPO, task_of

from harness import Clip, Evaluation
from harness.executor.dask import cluster, remote_job
from harness.executor.dask.connection import ClusterConnection
from harness.executor.jobs.context import Context
from harness.executor.jobs.provenance import provenance
from harness.executor.jobs.trials import TrialJob
from harness.executor.local.machine import allow_open_files
from harness.executor.local.runner import Message
from harness.registry.errors import InputError
from harness.registry.trial import Trial
from harness.store.files import WriteError
from harness.store.results import Results, save

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
STUDY = """
from neighbour_of_the_study import WEIGHT

class Quadratic(Objective):
    def __call__(self, step):
        while os.environ.get("HOLDS_UP") and any(Path(os.environ["HOLDS_UP"]).glob("results/_trials/*/checkpoint.zip")):
            Path(os.environ["HOLDS_UP"], "held up").touch()
            time.sleep(1)
        time.sleep(0.02 * ("HOLDS_UP" in os.environ))
        return step.ratio * step.advantage - WEIGHT * (step.ratio - 1) ** 2

variants = {"quadratic": TINY.replace(objective=Quadratic())}
experiment = Experiment(variants=variants, envs=["CartPole-v1"], steps=4000, seeds=2, evaluation=Evaluation(episodes=2))
"""


@pytest.fixture
def dask():
    started = []

    def call(folder, *arguments, **environment):
        Path(folder).mkdir(exist_ok=True)
        with Path(folder, "output").open("w") as output:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            options = {"cwd": folder, "env": os.environ | environment, "stdout": output, "stderr": output}
            started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_table(dask, start, harness, tmp_path):
    Path("neighbour_of_the_study.py").write_text("WEIGHT = 2")
    write(STUDY)
    scheduler, file = dask("scheduler", "scheduler", "--port", "0", "--scheduler-file", "file"), Path("scheduler/file")
    wait_for(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
    address = json.loads(file.read_text())["address"]

    def worker(name, **environment):
        options = ["--name", name, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        process = dask(name, "worker", address, *options, HARNESS_CHECKPOINT_SECONDS="0.2", **environment)
        return lambda: "Registered to" in Path(name, "output").read_text(), process

    (metadata := tmp_path / "lent/gymnasium-0.1.dist-info/METADATA").parent.mkdir(parents=True)
    metadata.write_text("Name: gymnasium\nVersion: 0.1\n")
    (stale := tmp_path / "stale").mkdir()
    (stale / "neighbour_of_the_study.py").write_text("WEIGHT = 99")
    workers = (
        worker("doomed", HOLDS_UP=str(tmp_path)),
        worker("sound", PYTHONPATH=f"{stale}:{os.environ.get('PYTHONPATH', '')}"),
        worker("old", PYTHONPATH=f"{tmp_path}/lent:{os.environ.get('PYTHONPATH', '')}"),
    )
    for joined in workers:
        wait_for(*joined)
    command, doomed = start("run", "study.py", "--no-mlflow", "--cluster", address), workers[0][1]
    wait_for(Path("held up").exists, command)
    family = psutil.Process(doomed.pid).children(recursive=True)
    doomed.kill()
    remarks = command.communicate()[1]
    assert (command.returncode, survivors(family)) == (0, []), remarks
    assert "The worker old is refused: gymnasium is 0.1 there" in remarks
    assert "It is run again, since the worker doomed has gone" in remarks
    Path("held up").unlink()  # or later trials would count it among the files that their code names

    assert (
        harness("run", "study.py", "--no-mlflow", "--cluster", "local", "--results", "local", "--jobs", 1).returncode
        == 0
    )
    assert harness("run", "study.py", "--no-mlflow", "--results", "pool", "--jobs", 1).returncode == 0
    assert records("results") == records("local") == records("pool")
    assert Path("results/study/table.csv").read_text() == Path("pool/study/table.csv").read_text()


@pytest.fixture
def seven_workers(monkeypatch):
    """They are threads here. It gives a connection to them, and that connection's remarks."""
    monkeypatch.setattr("harness.executor.dask.connection.POLL_SECONDS", 0)
    places = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False}}
    # The client's own refresh, which has a list of five workers at most, comes between any two steps of ours.
    with (
        config.set({"distributed.client.scheduler-info-interval": "1ms"}),
        LocalCluster(n_workers=7, threads_per_worker=1, **places, **options) as local,
        closing(ClusterConnection(local.scheduler_address, 1, (remarks := []).append)) as connection,
    ):
        yield connection, remarks


def job_on(device, algorithm=TINY_PPO):
    task = task_of("CartPole-v1")
    return TrialJob(
        Trial(algorithm, task.identity, 0, 64, Evaluation(), "eager", device), task, "", 1, 1, task.dependencies
    )


def test_every_worker_is_seen_every_time(seven_workers):
    assert {len(seven_workers[0].resources()) for _ in range(100)} == {7}


def test_a_gpu_is_looked_for_on_the_workers_and_not_here(seven_workers, monkeypatch):
    connection, remarks = seven_workers
    answers = iter(["", "", *["torch finds none there"] * 5])
    monkeypatch.setattr(remote_job, "why_no_gpu_on_worker", lambda: next(answers))
    connection.require([job_on("cpu")])
    assert len(connection.resources()) == 7
    connection.require([job_on("cuda")])
    assert len(connection.resources()) == 2
    assert [remark.endswith("it has no GPU (torch finds none there).") for remark in remarks] == [True] * 5


def test_a_worker_needs_our_version_of_the_package_that_defines_a_loss(seven_workers, monkeypatch):
    class FromALibrary(Clip):
        __module__ = "pytest"

    connection, remarks = seven_workers
    versions = iter(["2.0", "1.0", *["2.0"] * 6])  # ours is asked for first
    monkeypatch.setattr(remote_job, "package_version", lambda name: next(versions) if name == "pytest" else "1")
    connection.require([job_on("cpu", TINY_PPO.replace(objective=FromALibrary()))])
    assert len(connection.resources()) == 6
    assert remarks[0].endswith("is refused: pytest is 1.0 there and 2.0 here.")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_cluster_without_a_gpu_is_refused():
    with closing(ClusterConnection("local", 1, print)) as connection:
        connection.require([job_on("cuda")])
        with pytest.raises(InputError, match="needs an NVIDIA GPU, and no worker has one: torch "):
            connection.resources()


@pytest.mark.parametrize(
    ("package", "here", "there", "is_same"),
    [
        ("torch", "2.13.0+cpu", "2.13.0", True),
        ("torch", "2.13.0+cpu", "2.13.0+cu130", True),
        ("torch", "2.13.0+cpu", "2.13.1+cpu", False),
        ("gymnasium", "1.4.0+g1234", "1.4.0+g5678", False),
    ],
)
def test_a_build_of_torch_is_not_another_version(monkeypatch, package, here, there, is_same):
    def versions(version):
        monkeypatch.setitem(provenance()["versions"], package, version)
        return remote_job.worker_info([]).versions

    assert (versions(here) == versions(there)) == is_same


@dataclass(frozen=True)
class Chore:
    """A job that the stand-in for a worker's side, below, does at once."""

    key: str
    seconds = cores = memory = steps = 1
    is_anchor, task = False, SimpleNamespace(identity={"versions": {}})

    def log_path(self, results):
        return results.folder / f"{self.key}.log"

    def outputs(self, results):
        return [results.folder / self.key]

    def is_done(self, results):
        return self.outputs(results)[0].exists()

    own_folder = checkpoint_path = conclude = lambda self, *arguments: None


@pytest.fixture
def chores(monkeypatch):
    """It gives a function that runs so many on a worker of four threads, and the remarks that are made."""
    result, remarks = remote_job.JobResult([b"done"], b"", Message("ended", ""), {}), []
    monkeypatch.setattr(cluster, "run_remote_job", lambda remote: result)
    with cluster.Cluster(Context.capture(None), Results("results"), "local", 4, remarks.append) as scheduler:
        yield lambda count: scheduler.run(Chore(str(number)) for number in range(count)), remarks


def test_a_slow_write_holds_up_no_other_job_and_a_failed_one_stops_the_command(chores, monkeypatch):
    may_go_on, done = threading.Event(), []

    def slow_and_then_full(path, content):
        if path.name == "0":
            assert may_go_on.wait(120)
            raise WriteError("The disk is full.")
        save(path, content)

    def follow():
        for event in chores[0](12):
            done.extend([event.job.key] * (event.kind == "done"))
            if len(done) == 11:
                may_go_on.set()

    monkeypatch.setattr(cluster, "save", slow_and_then_full)
    with pytest.raises(WriteError, match="The disk is full"):
        follow()
    assert sorted(map(int, done)) == list(range(1, 12))


def test_no_more_jobs_run_than_their_locks_can_be_held_for(chores, monkeypatch):
    monkeypatch.setattr(cluster, "allow_open_files", lambda count: count < cluster._SPARE_FILES + 2)
    running = itertools.accumulate(1 if event.kind == "progress" else -1 for event in chores[0](6))
    assert (max(running), len(chores[1])) == (2, 1)
    assert chores[1][0].startswith("Only 2 trials can run at a time")


def test_the_limit_on_open_files_is_raised_as_far_as_it_may_be(monkeypatch):
    limits = [1024, 1500]

    def set_limit(kind, wanted):
        if wanted[0] > wanted[1]:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda kind: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    found = [(allow_open_files(count), limits[0]) for count in (1000, 1200, 1501)]
    assert found == [(True, 1024), (True, 1200), (False, 1200)]


def test_a_trial_that_dies_just_before_its_worker_closes_is_lost_and_has_not_crashed(monkeypatch, tmp_path):
    worker = SimpleNamespace(local_directory=tmp_path, status=Status.running, name="w")
    remote = remote_job.RemoteJob("", "", Context.capture(None), {}, b"", Path("log"), [Path("out")], *[None] * 3, 1)
    monkeypatch.setattr(remote_job, "get_worker", lambda: worker)
    monkeypatch.setattr(remote_job, "_runner", lambda: nullcontext(SimpleNamespace(start=lambda *arguments: None)))
    monkeypatch.setattr(remote_job, "_relay", lambda *arguments: Message("ended", "it was ended by SIGTERM"))
    for status, kind in ((Status.running, "ended"), (Status.closing, "lost")):
        clock = SimpleNamespace(sleep=lambda seconds, status=status: setattr(worker, "status", status))
        monkeypatch.setattr(remote_job, "time", clock)
        assert remote_job.run_remote_job(remote).ending.kind == kind


def test_a_scheduler_that_is_not_there_is_named(harness, monkeypatch):
    monkeypatch.setattr("harness.executor.dask.connection._CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        done = harness("train", "ppo", "CartPole-v1", "--no-mlflow", "--cluster", address)
    assert (done.returncode, f"Cannot reach a Dask scheduler at {address!r}" in done.stderr) == (2, True)
