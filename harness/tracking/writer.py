"""Copying records into MLflow. This is the one process that writes there, and the only one that imports it."""

import os
import select
import sys
import time
import uuid
from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from harness.process.locks import file_lock
from harness.registry.fingerprint import digest
from harness.store.records import Candidate, Entry, Manifest, StudyRecord, Summary
from harness.store.results import Results
from harness.tracking.contents import Times, early_scores, parameters, points, report_scores
from harness.tracking.database import create_if_missing, insert_points
from harness.tracking.experiments import open_experiment, version_of
from harness.tracking.runs import MAX_VALUE_LENGTH, TIMESTAMPS, NewRun, Runs
from harness.tracking.settings import own_database, own_folder, tracking_uri, users_uri
from harness.tracking.stamps import report_version, stamp, state_of_files

_POLL_SECONDS = 5
_REPORT = "report"


class Writer:
    """Each pass makes the experiment's active runs those of the manifest as it then is."""

    def __init__(self, results: Results, name: str) -> None:
        self._results, self._name, self._signature = results, name, uuid.uuid4().hex
        self._setup_lock = file_lock(own_folder(results) / "setup.lock")
        with self._setup_lock:
            if not users_uri():
                create_if_missing(own_database(results))
            self._client = MlflowClient(tracking_uri(results))
        self._copied: dict[str, int] = {}
        """When each mirrored trial's summary was written."""

    def sync(self, *, is_last: bool) -> str:
        """Makes one pass, and returns the experiment's id. The last pass copies the report too."""
        # Other commands may be copying the same experiment. Who did so last is kept beside the lock.
        last_writer = own_folder(self._results) / f"{digest(self._name)}.writer"
        with file_lock(last_writer.with_suffix(".lock")):
            files = state_of_files(self._results, self._name) if is_last else ""  # before any of them is read
            manifest = self._results.manifest(self._name)
            is_first = not last_writer.exists() or last_writer.read_text() != self._signature
            # The last pass trusts nothing that it remembers, since runs can be deleted and restored in the UI.
            if is_first or is_last:
                last_writer.write_text(self._signature)
                with self._setup_lock:
                    self._experiment_id = open_experiment(self._client, self._results, manifest)
                self._runs, self._copied = Runs(self._client, self._experiment_id), {}
            current = {subject for study in manifest.studies for subject in self._copy_study(study)}
            trials = {_subject(entry, manifest): entry for entry in manifest.entries}
            # First, so that old and new are never active together.
            self._runs.hide_all_but({*current, *trials, _REPORT})
            current |= self._copy_trials(trials, manifest, is_last=is_last)
            if is_last or (is_first and self._runs.has_metric("normalized")):
                self._rescore(trials, manifest, is_last=is_last)
            if not is_last or self._copy_report():
                current.add(_REPORT)
            self._runs.hide_all_but(current)
            if is_last:
                stamp(self._results, self._name, files, self._experiment_id)
        return self._experiment_id

    def _copy_trials(self, trials: dict[str, Entry], manifest: Manifest, *, is_last: bool) -> set[str]:
        """Copies those whose records have changed, and returns the subjects of all that have a record."""
        copied, self._copied, shown = self._copied, {}, {}
        for subject, entry in trials.items():
            path = self._results.summary_path(entry.key)
            written = path.stat().st_mtime_ns if path.exists() else 0  # or it is packed
            if copied.get(subject) != written:
                if not (summary := self._results.summary(entry.key)):
                    continue
                shown[entry] = self._runs.show(subject, version_of(summary), self._trial_run(entry, summary, manifest))
                self._runs.update_earlier(shown[entry], f"{entry.variant} / {entry.env} / {entry.seed}", _name(entry))
            self._copied[subject] = written
        if shown and not is_last:
            for entry, scores in early_scores(self._results, manifest, list(shown)).items():
                self._runs.set_metrics(shown[entry], scores)
        return set(self._copied)

    def _rescore(self, trials: dict[str, Entry], manifest: Manifest, *, is_last: bool) -> None:
        """Gives the runs the report's scores. Before the last pass, it only puts earlier ones on the present scale."""
        scores = report_scores(self._results, manifest)
        for subject in self._copied:
            run_id = self._runs.active_id(subject)
            if trials[subject] in scores and (is_last or self._runs.has_metric("normalized", run_id)):
                self._runs.set_metrics(run_id, scores[trials[subject]])

    def _trial_run(self, entry: Entry, summary: Summary, manifest: Manifest) -> NewRun:
        times, ended = Times.of(summary), int(1000 * summary.ended)

        def fill(run_id: str) -> None:
            params = [Param(name, value[:MAX_VALUE_LENGTH]) for name, value in parameters(summary).items()]
            own = list(points(summary, manifest))
            timestamps = times.milliseconds([step for _, step, _ in own])
            metrics = [Metric(name, value, at, step) for (name, step, value), at in zip(own, timestamps, strict=True)]
            latest = {one.key: one for one in sorted(metrics, key=lambda one: one.step)}
            if (uri := tracking_uri(self._results)).startswith("sqlite:") and len(latest) < len(metrics):
                insert_points(uri, run_id, [one for one in metrics if one is not latest[one.key]])
                metrics = list(latest.values())
            self._client.log_batch(run_id, metrics, params)

        started = int(1000 * (summary.started or summary.ended - (summary.seconds or 0)))
        tags = {**_place(entry), "status": summary.status, "cause": summary.cause, TIMESTAMPS: times.source}
        tags |= {"metric": manifest.metric.column, "better": manifest.metric.better} if manifest.metric else {}
        status = "FINISHED" if summary.status == "finished" else "FAILED"
        return NewRun(_name(entry), tags, fill, started, ended, status)

    def _copy_study(self, study: StudyRecord) -> Iterator[str]:
        """Makes a run for the study, with its candidates nested in it, and yields their subjects."""
        subject, now = digest(["study", study.variant]), int(1000 * time.time())
        run = NewRun(f"study of {study.variant}", {"variant": study.variant}, lambda run_id: None, now, now)
        parent = self._runs.show(subject, "1", run)
        yield subject
        for one in study.candidates:
            tags = {"mlflow.parentRunId": parent, "state": one.state, "winner": one.number == study.winner}
            self._runs.show(
                own := f"{subject} {one.number}", digest([tags, one.model_dump()]), self._candidate_run(one, tags)
            )
            yield own

    def _candidate_run(self, one: Candidate, tags: dict[str, object]) -> NewRun:
        now, values = int(1000 * time.time()), {"value": one.value, "second_value": one.second_value}
        metrics = [Metric(name, value, now, 0) for name, value in values.items() if value is not None]
        params = [Param(name, str(value)) for name, value in one.settings.items()]
        return NewRun(
            f"candidate {one.number}", tags, lambda run_id: self._client.log_batch(run_id, metrics, params), now, now
        )

    def _copy_report(self) -> bool:
        """Copies the report, and returns whether there is one. Its version covers every file that is copied."""
        folder, now = self._results.folder / self._name, int(1000 * time.time())
        if not (folder / "runs.csv").exists():
            return False
        version = report_version(self._results, self._name)
        run = NewRun(_REPORT, {}, lambda run_id: self._client.log_artifacts(run_id, str(folder)), now, now)
        if not self._client.list_artifacts(run_id := self._runs.show(_REPORT, version, run)):
            run.fill(run_id)  # `_mlflow` was deleted, and the store is elsewhere
        return True


def _name(entry: Entry) -> str:
    """The seed comes first, since the UI cuts a name off after some sixteen characters."""
    return f"s{entry.seed}: {entry.variant} / {entry.env}"


def _place(entry: Entry) -> dict[str, object]:
    """Returns the tags that identify a trial.

    The fields are named one by one, since a further one would make every stored run another subject's.
    """
    return {"variant": entry.variant, "env": entry.env, "seed": entry.seed, "key": entry.key}


def _subject(entry: Entry, manifest: Manifest) -> str:
    """The same trial has other numbers once another metric is scored, or its missing values count otherwise."""
    scoring = manifest.model_dump(include={"metric", "extra_metrics"})
    return digest(_place(entry) | scoring)


def _is_last_pass_requested(seconds: float) -> bool:
    """Waits that long at most for the parent to ask for the last pass."""
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def _mirror(results: Results, name: str) -> str:
    """Copies trials as they appear, then the report. Returns the experiment's id."""
    writer, wait = Writer(results, name), 0
    while not _is_last_pass_requested(wait):
        writer.sync(is_last=False)
        wait = _POLL_SECONDS
    return writer.sync(is_last=True)


def main() -> None:
    folder = Results(sys.argv[1])
    try:
        for experiment_name in sys.argv[2:]:
            print(_mirror(folder, experiment_name))
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        is_damaged = not users_uri() and ("malformed" in cause or "not a database" in cause)
        sys.exit(f"{own_database(folder)} is damaged. Delete it, and it will be made anew." if is_damaged else cause)
    os._exit(0)  # the libraries' exit handlers take a second
