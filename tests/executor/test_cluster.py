"""A real Dask scheduler and workers, on loopback, each in a folder of its own."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch
from dask import config
from distributed import LocalCluster
from studies import records, survivors, wait_for, write
from support import TINY_PPO, task_of

from harness import Clip, Evaluation
from harness.executor.dask import remote_job
from harness.executor.dask.connection import ClusterConnection
from harness.executor.jobs.provenance import provenance
from harness.executor.jobs.trials import TrialJob
from harness.registry.errors import InputError
from harness.registry.trial import Trial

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
        LocalCluster(n_workers=7, threads_per_worker=1, **places, **options) as cluster,
        closing(ClusterConnection(cluster.scheduler_address, 1, (remarks := []).append)) as connection,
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


def test_a_scheduler_that_is_not_there_is_named(harness, monkeypatch):
    monkeypatch.setattr("harness.executor.dask.connection._CONNECT_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        done = harness("train", "ppo", "CartPole-v1", "--no-mlflow", "--cluster", address)
    assert (done.returncode, f"Cannot reach a Dask scheduler at {address!r}" in done.stderr) == (2, True)
