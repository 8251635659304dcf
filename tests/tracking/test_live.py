"""Real commands with their mirror, into the folder's own store and into a tracking server on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

from harness.store.results import Results
from harness.tracking.settings import environment, own_database, tracking_uri
from harness.tracking.ui import _answers

pytestmark = pytest.mark.matrix

# The variant `held` stops in its first evaluation, until the test lets it go on.
EXPERIMENT = """
import socket

from harness import PPO, Experiment


class Held(PPO):
    def measure(self, agent, run, step):
        with socket.create_connection(("127.0.0.1", {port})) as gate:
            gate.recv(1)


small = {{"horizon": 100, "epochs": 1}}
variants = {{"free": PPO(**small), "held": Held(**small)}}
experiment = Experiment(variants=variants, envs="CartPole-v1", steps=2000, seeds=1)
"""


def until(found):
    deadline = time.monotonic() + 600
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return value


@pytest.fixture(params=["own store", "server"])
def client(request, empty_database, tmp_path, monkeypatch):
    if request.param == "own store":
        (database := own_database(Results("results"))).parent.mkdir(parents=True)
        empty_database(database)
        yield MlflowClient(tracking_uri(Results("results")))
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    empty_database(database := tmp_path / "server.db")
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        f"sqlite:///{database}",
    ]
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], env=environment()) as server:
        try:
            until(lambda: _answers(port) or server.poll() is not None)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            yield MlflowClient(f"http://127.0.0.1:{port}")
        finally:
            server.terminate()


def trials(client, view=ViewType.ACTIVE_ONLY):
    experiment = client.get_experiment_by_name("study")
    runs = client.search_runs([experiment.experiment_id], "metrics.score > 0", view) if experiment else []
    return {run.data.tags["variant"]: run for run in runs}


def assert_is_the_report(client):
    rows = pd.read_csv("results/study/runs.csv", index_col="variant")
    assert {variant: run.data.tags["key"] for variant, run in trials(client).items()} == rows["key"].to_dict()
    for variant, run in trials(client).items():
        for name in ("score", "normalized", "eval_score"):
            expected = pytest.approx(rows.loc[variant, name], rel=1e-5, nan_ok=True)
            assert run.data.metrics.get(name, float("nan")) == expected
    (report,) = client.search_runs([run.info.experiment_id], "attributes.run_name = 'report'")
    copy = Path(client.download_artifacts(report.info.run_id, "runs.csv"))
    assert copy.read_text() == Path("results/study/runs.csv").read_text()


def test_during_a_run_and_after_a_rerun_with_other_settings(client, start, harness):
    with socket.create_server(("127.0.0.1", 0)) as gate:
        gate.settimeout(600)
        Path("study.py").write_text(EXPERIMENT.format(port=gate.getsockname()[1]))
        began = 1000 * time.time()
        command = start("run", "study.py", "--jobs", 2, "--engine", "eager")
        with gate.accept()[0]:
            held_from = 1000 * time.time()
            (early,) = until(lambda: trials(client)).values()
            assert (early.info.run_name, early.info.status) == ("s0: free / CartPole-v1", "FINISHED")
            assert "normalized" not in early.data.metrics
            held_until = 1000 * time.time()
        errors = command.communicate()[1]
        assert command.returncode == 0, errors
        assert_is_the_report(client)
        first = trials(client)
        assert first["free"].info.run_id == early.info.run_id
        held = first["held"]
        times = [point.timestamp for point in client.get_metric_history(held.info.run_id, "seconds")]
        assert (held.data.tags["timestamps"], len(times), times) == ("recorded", 100, sorted(times))
        assert began < held.info.start_time <= times[0] < times[-1] <= held_from < held_until <= held.info.end_time

        command = start("run", "study.py", "--jobs", 2, "--engine", "eager", "--set", "gamma=0.9")
        gate.accept()[0].close()
        assert "MLflow is not up to date" not in command.communicate()[1]
    assert_is_the_report(client)
    assert {run.data.params["gamma"] for run in trials(client).values()} == {"0.9"}
    hidden = trials(client, ViewType.DELETED_ONLY)
    assert {run.info.run_id for run in hidden.values()} == {run.info.run_id for run in first.values()}
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        link = f"{uri}/#/experiments/{held.info.experiment_id}/runs?workflowType=machine_learning"
        assert f"In MLflow: {link}" in errors
        shown = harness("ui")
        assert shown.stdout == f"study: {link}\n"
        assert "Model training" in " ".join(shown.stderr.split())
