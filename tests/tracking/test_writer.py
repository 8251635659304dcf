"""What is active in a store that several folders share, with the writer in this process."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from stored import diverged, store, summary

from harness import load_results
from harness.store.records import Candidate, StudyRecord
from harness.store.results import Results, save
from harness.tracking.settings import sqlite_uri
from harness.tracking.writer import Writer

# What format 1's mirror tagged the two runs of `folder(...)` with.
FORMAT_1_SUBJECTS = ["653590251c07778aac4a3d47", "a9f5abed6e0caed152da6ec3"]


@pytest.fixture
def client(empty_database, tmp_path, monkeypatch):
    empty_database(path := tmp_path / "shared store.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(path))
    return MlflowClient(sqlite_uri(path))


def folder(path, score):
    return train(store({"a": {"E": [None, None]}}, {"E": 0}, folder=path), score)


def train(results, score):
    for entry in results.manifest("study").entries:
        save(results.summary_path(entry.key), summary(entry.key, score).model_copy(update={"ended": 1e9 + score}))
    return results


def change(results, **fields):
    results.save_manifest(results.manifest("study").model_copy(update=fields))


def with_other_keys(results):
    change(
        results, entries=[one.model_copy(update={"key": f"{one.key}x"}) for one in results.manifest("study").entries]
    )
    return results


def sync(results):
    _artifact_repos_cache.clear()  # as in the new process that each command starts
    return Writer(results, "study").sync(is_last=True)


def scores(client, experiment, view=ViewType.ACTIVE_ONLY):
    runs = client.search_runs([experiment], "metrics.training_score > 0", view)
    return sorted(run.data.metrics["training_score"] for run in runs)


def active(client, experiment):
    return {run.info.run_id for run in client.search_runs([experiment])}


def by_seed(client, experiment):
    return client.search_runs([experiment], "tags.seed != ''", order_by=["tags.seed"])


def report_file(client, experiment, name):
    (run,) = client.search_runs([experiment], "attributes.run_name = 'report'")
    return Path(client.download_artifacts(run.info.run_id, name))


def as_format_1_wrote(client, results, experiment=None):
    experiment = experiment or client.create_experiment("study", Path("artifacts").absolute().as_uri())
    for entry, subject in zip(results.manifest("study").entries, FORMAT_1_SUBJECTS, strict=True):
        record = results.summary(entry.key)
        tags = {
            "key": entry.key,
            "seed": str(entry.seed),
            "status": "finished",
            "harness.subject": subject,
            "harness.version": repr(record.ended),
        }
        run_id = client.create_run(experiment, tags=tags, run_name=f"a / E / {entry.seed}").info.run_id
        client.log_metric(run_id, "training_score", record.training_score)
    return experiment


def test_two_folders_with_one_name_keep_their_own_runs(client):
    first, second = folder("first", 1), folder("second", 2)
    ids = sync(first), sync(second)
    assert (sync(first), sync(second)) == ids
    copy = train(Results(shutil.copytree("first", "copy")), 3)
    assert [scores(client, one, ViewType.ALL) for one in (sync(copy), *ids)] == [[3, 3], [1, 1], [2, 2]]
    assert client.get_experiment(ids[0]).name == "study"

    shutil.rmtree("first")
    assert scores(client, sync(folder("first", 4))) == [4, 4]
    assert scores(client, ids[0]) == [1, 1]


def test_a_folder_keeps_its_experiment_when_either_is_renamed_or_its_mlflow_folder_is_deleted(client):
    results = folder("before", 1)
    save(results.folder / "study/runs.csv", "runs")
    client.rename_experiment(experiment := sync(results), "another name")
    moved = train(Results(results.folder.rename("after")), 2)
    assert sync(moved) == experiment
    shutil.rmtree("after/_mlflow")
    assert sync(moved) == experiment
    assert (scores(client, experiment), report_file(client, experiment, "runs.csv").read_text()) == ([2, 2], "runs")
    assert not results.folder.exists()


@pytest.mark.parametrize("restored_by_user", [False, True])
def test_a_restored_experiment_has_each_run_once(client, restored_by_user):
    experiment = sync(results := folder("results", 1))
    sync(train(results, 2))
    before = active(client, experiment)
    client.delete_experiment(experiment)
    if restored_by_user:
        client.restore_experiment(experiment)
    assert (active(client, sync(results)), scores(client, experiment)) == (before, [2, 2])


def test_superseded_runs_are_hidden_until_they_are_asked_for_again(client):
    experiment = sync(results := folder("results", 1))
    users_own = client.create_run(experiment).info.run_id
    entries, before = results.manifest("study").entries, active(client, experiment)
    sync(train(with_other_keys(results), 5))
    assert (scores(client, experiment), scores(client, experiment, ViewType.DELETED_ONLY)) == ([5, 5], [1, 1])
    change(results, entries=entries)
    assert active(client, sync(results)) == before > {users_own}
    results.summary_path(entries[0].key).unlink()
    assert scores(client, sync(results)) == [1]


@pytest.mark.parametrize("is_last", [False, True])
def test_each_pass_reads_the_manifest_anew(client, is_last):
    writer = Writer(results := folder("results", 1), "study")
    writer.sync(is_last=False)
    entries = results.manifest("study").entries
    train(with_other_keys(results), 5)
    assert scores(client, writer.sync(is_last=is_last)) == [5, 5]
    change(results, entries=entries)
    assert scores(client, writer.sync(is_last=is_last)) == [1, 1]


def test_a_run_that_was_left_half_written_is_replaced(client):
    experiment = sync(results := folder("results", 1))
    client.delete_tag(torn := min(active(client, experiment)), "harness.version")
    assert torn not in active(client, sync(results))
    assert scores(client, experiment) == [1, 1]


def test_the_report_the_question_and_the_candidates_follow_the_files(client):
    def study(size):
        ones = [Candidate(number=n, state="complete", value=n, second_value=None, settings={}) for n in range(size)]
        return [StudyRecord(variant="a", space={}, candidates=ones, winner=0, importance={})]

    change(results := folder("results", 1), studies=study(3))
    for name in ("runs.csv", "table.csv", "verdicts.csv"):
        save(results.folder / "study" / name, "against a")
    experiment = sync(results)
    save(results.folder / "study/verdicts.csv", "against b")
    assert report_file(client, sync(results), "verdicts.csv").read_text() == "against b"
    assert active(client, experiment) == active(client, sync(results))
    change(results, studies=study(1), question="How?")
    (candidate,) = client.search_runs([sync(results)], "tags.state = 'complete'")
    assert client.get_run(candidate.data.tags["mlflow.parentRunId"]).info.run_name == "study of a"
    assert client.get_experiment(experiment).tags["mlflow.note.content"] == "How?"

    client.set_experiment_tag(experiment, "mlflow.note.content", "My own notes")
    change(results, question="When?")
    assert client.get_experiment(sync(results)).tags["mlflow.note.content"] == "My own notes"


def test_an_earlier_releases_experiment_goes_to_the_folder_that_holds_its_records(client):
    owner, other = folder("owner", 1), folder("other", 2)
    experiment = as_format_1_wrote(client, owner)
    before = active(client, experiment)
    client.update_run(by_seed(client, experiment)[1].info.run_id, name="my favourite")
    assert sync(other) != experiment
    assert (sync(owner), active(client, experiment)) == (experiment, before)
    runs = by_seed(client, experiment)
    assert [run.info.run_name for run in runs] == ["s0: a / E", "my favourite"]
    assert {(run.data.metrics["score"], run.data.tags["timestamps"]) for run in runs} == {(1, "unknown")}


def test_the_duplicates_that_an_earlier_release_left_are_hidden(client):
    experiment = as_format_1_wrote(client, results := folder("results", 1))
    for _ in range(2):
        as_format_1_wrote(client, train(results, 2), experiment)
    assert (sync(results), scores(client, experiment)) == (experiment, [2, 2])
    assert len(scores(client, experiment, ViewType.ALL)) == 6


def test_points_have_the_times_that_are_known_and_say_which(client):
    curves = {"return": [1, 2], "seconds": [2, 8]}
    timed = {"score": 2, "seconds": 8, "curves": curves, "evaluations": [(75, 1), (100, 2)]}
    runs = [timed | {"started": 1e9 - 60, "curve_times": [10, 50]}, timed, {"score": 2, "curves": {"return": [1, 2]}}]

    def seconds_before_the_end(run, name):
        return [1e9 - point.timestamp / 1000 for point in client.get_metric_history(run.info.run_id, name)]

    runs = by_seed(client, sync(store({"a": {"E": runs}}, {"E": 0})))
    assert [run.data.tags["timestamps"] for run in runs] == ["recorded", "estimated", "unknown"]
    assert [seconds_before_the_end(run, "return") for run in runs] == [[50, 10], [6, 0], [0, 0]]
    assert seconds_before_the_end(runs[0], "eval_return") == [30, 10]
    assert [(run.info.end_time - run.info.start_time) / 1000 for run in runs] == [60, 8, 1.5]


def test_score_and_normalized_are_the_reports_as_that_changes(client):
    def mirrored(*, is_last=True):
        runs = by_seed(client, Writer(results, "study").sync(is_last=is_last))
        return [[run.data.metrics.get(name, math.nan) for name in ("score", "normalized")] for run in runs]

    same_name = {"score": 4, "curves": {"return": [1, 4], "score": [70, 80]}}
    results = store({"a": {"E": [same_name, 6, diverged(None), None]}}, {"E": 2})
    np.testing.assert_equal(mirrored(is_last=False), [[4, math.nan], [6, math.nan], [2, math.nan]])
    assert mirrored() == [[4, 0.5], [6, 1], [2, 0]]
    first = by_seed(client, sync(results))[0]
    assert first.data.metrics["diagnostics/score"] == 80
    assert len(client.get_metric_history(first.info.run_id, "normalized")) == 1

    key = results.manifest("study").entries[-1].key
    save(results.summary_path(key), summary(key, 10))
    np.testing.assert_equal(mirrored(is_last=False), [[4, 0.25], [6, 0.5], [2, 0], [10, math.nan]])
    change(results, score="evaluation")
    assert mirrored() == [[8, 1 / 3], [12, 5 / 9], [2, 0], [20, 1]]
    assert mirrored() == load_results("study").runs[["score", "normalized"]].to_numpy().tolist()
    change(results, raw=True)
    np.testing.assert_equal(mirrored()[:2], [[8, math.nan], [12, math.nan]])
    assert by_seed(client, sync(results))[0].info.run_id == first.info.run_id
