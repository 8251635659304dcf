import json
import shutil
import socket
import urllib.request
from http.client import HTTPConnection
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from stored import CRASHED, store, summary

from harness.reporter.report import write_report
from harness.store.results import Results, save
from harness.tracking.database import create_if_missing
from harness.tracking.mirror import Mirror, MirrorError
from harness.tracking.settings import own_database, sqlite_uri, tracking_uri
from harness.tracking.writer import Writer

LABEL = "β=0.3, 'a' (50%) / b"


def sync(results, *, in_process=False):
    """A process of its own takes seconds to import MLflow."""
    if in_process:
        _artifact_repos_cache.clear()  # as in the new process that each command starts
        ids = [Writer(results, "study").sync(is_last=True)]
    else:
        with Mirror(results, ["study"]) as mirror:
            ids = mirror.finish()
    client = MlflowClient(tracking_uri(results))
    return client, {run.info.run_name: run for run in client.search_runs(ids)}


@pytest.mark.usefixtures("without_curves")
def test_the_mirror_holds_each_run_once_and_follows_the_files():
    odd_metric = {"score": 3, "curves": {"return": [1, 3], "loss (a+b)": [None, 2]}}
    results = store({LABEL: {"E": [odd_metric, CRASHED]}}, {"E": 0}, folder="my results 100%?#é")
    write_report(results, "study")
    client, runs = sync(results)
    good, crashed, report = (runs[name] for name in (f"s0: {LABEL} / E", f"s1: {LABEL} / E", "report"))
    assert {"variant": LABEL, "env": "E", "seed": "0"}.items() <= good.data.tags.items()
    assert {"algorithm": "PPO", "objective": "Clip", "objective.epsilon": "0.2"}.items() <= good.data.params.items()
    curve = client.get_metric_history(good.info.run_id, "return")
    assert [(point.step, point.value) for point in curve] == [(50, 1), (100, 3)]
    assert (good.data.metrics["loss _a_b_"], good.data.metrics["eval_score"]) == (2, 6)
    assert (crashed.info.status, crashed.data.tags["cause"]) == ("FAILED", "ValueError: oops")
    assert "report.html" in [file.path for file in client.list_artifacts(report.info.run_id)]
    assert [path.name for path in Path().iterdir()] == [results.folder.name]

    key = crashed.data.tags["key"]
    save(results.summary_path(key), summary(key, 5).model_copy(update={"ended": 2e9}))
    _, again = sync(results, in_process=True)
    assert {name for name, run in again.items() if run.info.run_id != runs[name].info.run_id} == {crashed.info.run_name}
    assert again[crashed.info.run_name].info.status == "FINISHED"
    assert len(client.search_runs([good.info.experiment_id])) == 3

    copy = Results(shutil.copytree(results.folder, "copy"))
    shutil.rmtree(results.folder)
    client, copied = sync(copy, in_process=True)
    assert {run.info.run_id for run in copied.values()} == {run.info.run_id for run in again.values()}
    assert "report.html" in [file.path for file in client.list_artifacts(report.info.run_id)]


def test_no_process_starts_until_the_files_or_the_store_have_changed(monkeypatch):
    results, started = store({"a": {"E": [1, 2]}}, {"E": 0}), []
    save(results.folder / "study/runs.csv", "runs")
    client, runs = sync(results, in_process=True)
    monkeypatch.setattr(Mirror, "_start", lambda self: started.append(self))
    with Mirror(results, ["study"]) as mirror:
        assert (mirror.finish(), started) == ([runs["report"].info.experiment_id], [])
    key = results.manifest("study").entries[0].key
    for change in (
        lambda: save(results.folder / "study/runs.csv", "RUNS"),
        lambda: save(results.summary_path(key), summary(key, 30)),
        lambda: client.delete_run(runs["s1: a / E"].info.run_id),
        lambda: shutil.rmtree(results.folder / "_mlflow/artifacts"),
    ):
        change()
        assert started == [Mirror(results, ["study"])]
        sync(results, in_process=True)
        started.clear()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///another.db")
    assert started == [Mirror(results, ["study"])]


@pytest.mark.parametrize("is_damaged", [False, pytest.param(True, marks=pytest.mark.matrix)])
def test_a_new_store_is_a_copy_of_the_cached_one_if_that_is_whole(empty_database, monkeypatch, tmp_path, is_damaged):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    cached = Path(empty_database(f"mlflow-{mlflow.__version__}.db"))
    MlflowClient(sqlite_uri(cached.absolute())).create_experiment("marker")
    cached.write_bytes(cached.read_bytes()[: 20_000 if is_damaged else None])
    create_if_missing(database := tmp_path / "new/mlflow.db")
    found = {one.name: one.artifact_location for one in MlflowClient(sqlite_uri(database)).search_experiments()}
    assert ("marker" in found, found["Default"]) == (not is_damaged, (tmp_path / "new/artifacts/0").as_uri())


def test_a_store_that_never_answers_is_given_up_on(monkeypatch):
    results = store({"a": {"E": [1]}}, {"E": 0})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("HARNESS_MLFLOW_SECONDS", "0.5")
        with pytest.raises(MirrorError, match="locked, or out of reach"), Mirror(results, ["study"]) as mirror:
            mirror.finish()


@pytest.mark.usefixtures("without_curves")
def test_a_broken_tracker_loses_no_result(harness, tmp_path, monkeypatch):
    (tmp_path / "broken.db").write_text("This is no database." * 100)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/broken.db")
    done = harness("train", "ppo", "CartPole-v1", "--steps", 200, "--seeds", 1, "--jobs", 1, "--name", "study")
    assert done.returncode == 0
    assert "MLflow is not up to date" in done.stderr
    assert ",finished," in Path("results/study/runs.csv").read_text()


def test_ui_syncs_and_serves_until_it_is_stopped(start, harness, empty_database):
    database = own_database(store({"a": {"E": [1, 2]}}, {"E": 0}))
    database.parent.mkdir()
    empty_database(database)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in harness("ui", "--port", port).stderr
    command = start("ui", "--port", port)
    assert command.stdout.readline().startswith(f"study: http://127.0.0.1:{port}/#/experiments/1/")
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/search",
        json.dumps({"experiment_ids": ["1"], "filter": "tags.seed = '1'"}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert [run["info"]["run_name"] for run in json.load(answer)["runs"]] == ["s1: a / E"]
    home = HTTPConnection("127.0.0.1", port)
    home.request("GET", "/")
    assert b"machine_learning" in home.getresponse().read()
    home.request("GET", "/", headers={"Host": "another.invalid"})  # MLflow's own guard still holds
    assert home.getresponse().status == 403
    home.close()
    command.terminate()
    assert command.wait() == 130
    with pytest.raises(ConnectionError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.recv(1)
