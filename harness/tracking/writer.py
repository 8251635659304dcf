"""Copying records into MLflow. This is the one process that writes there, and the only one that imports it."""

import hashlib
import math
import select
import sys
import time
import uuid
from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from harness.process.locks import file_lock
from harness.registry.fingerprint import digest
from harness.registry.notation import flatten
from harness.store.metrics import in_place_of_return
from harness.store.records import Candidate, Entry, Manifest, StudyRecord, Summary
from harness.store.results import Results
from harness.tracking.database import create_if_missing
from harness.tracking.experiments import open_experiment, version_of
from harness.tracking.runs import MAX_VALUE_LENGTH, NewRun, Runs
from harness.tracking.settings import own_database, own_folder, tracking_uri, users_uri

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
            manifest = self._results.manifest(self._name)
            # The last pass trusts nothing that it remembers, since runs can be deleted and restored in the UI.
            if is_last or not last_writer.exists() or last_writer.read_text() != self._signature:
                last_writer.write_text(self._signature)
                with self._setup_lock:
                    self._experiment_id = open_experiment(self._client, self._results, manifest)
                self._runs, self._copied = Runs(self._client, self._experiment_id), {}
            current = {subject for study in manifest.studies for subject in self._copy_study(study)}
            trials = {_subject(entry, manifest): entry for entry in manifest.entries}
            # First, so that old and new are never active together.
            self._runs.hide_all_but({*current, *trials, _REPORT})
            self._copied = {subject: written for subject, written in self._copied.items() if subject in trials}
            current |= {subject for subject, entry in trials.items() if self._copy_trial(subject, entry, manifest)}
            if not is_last or self._copy_report():
                current.add(_REPORT)
            self._runs.hide_all_but(current)
        return self._experiment_id

    def _copy_trial(self, subject: str, entry: Entry, manifest: Manifest) -> bool:
        """Copies the trial, and returns whether it has a record."""
        path = self._results.summary_path(entry.key)
        written = path.stat().st_mtime_ns if path.exists() else 0  # or it is packed
        if self._copied.pop(subject, None) != written:
            if not (summary := self._results.summary(entry.key)):
                return False
            self._runs.show(subject, version_of(summary), self._trial_run(entry, summary, manifest))
        self._copied[subject] = written
        return True

    def _trial_run(self, entry: Entry, summary: Summary, manifest: Manifest) -> NewRun:
        ended = int(1000 * summary.ended)

        def fill(run_id: str) -> None:
            params = [Param(name, value[:MAX_VALUE_LENGTH]) for name, value in _parameters(summary).items()]
            metrics = [
                Metric(_metric_name(name), value, ended, step) for name, step, value in _points(summary, manifest)
            ]
            self._client.log_batch(run_id, metrics, params)

        name, started = f"{entry.variant} / {entry.env} / {entry.seed}", ended - int(1000 * (summary.seconds or 0))
        tags = {**_place(entry), "status": summary.status, "cause": summary.cause}
        tags |= {"metric": manifest.metric.column, "better": manifest.metric.better} if manifest.metric else {}
        return NewRun(name, tags, fill, started, ended, "FINISHED" if summary.status == "finished" else "FAILED")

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
        files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
        version = digest(
            {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
        )
        run = NewRun(_REPORT, {}, lambda run_id: self._client.log_artifacts(run_id, str(folder)), now, now)
        if not self._client.list_artifacts(run_id := self._runs.show(_REPORT, version, run)):
            run.fill(run_id)  # `_mlflow` was deleted, and the store is elsewhere
        return True


def _place(entry: Entry) -> dict[str, object]:
    """Returns the tags that identify a trial.

    The fields are named one by one, since a further one would make every stored run another subject's.
    """
    return {"variant": entry.variant, "env": entry.env, "seed": entry.seed, "key": entry.key}


def _subject(entry: Entry, manifest: Manifest) -> str:
    """The same trial has other numbers once another metric is scored, or its missing values count otherwise."""
    scoring = manifest.model_dump(include={"metric", "extra_metrics"})
    return digest(_place(entry) | scoring)


def _parameters(summary: Summary) -> dict[str, str]:
    if summary.source:
        return {"source": summary.source}
    trial = summary.trial
    parameters = {"algorithm": trial["algorithm"]["class"], **dict(flatten(trial["algorithm"]))}
    return parameters | {f"trial.{name}": str(trial[name]) for name in ("seed", "steps", "engine", "device")}


def _points(summary: Summary, manifest: Manifest) -> Iterator[tuple[str, int, float]]:
    by_metric = {metric.column: in_place_of_return(metric, summary) for metric in manifest.metrics}
    for name, curve in (summary.curves | {name: own.curves["return"] for name, own in by_metric.items()}).items():
        yield from (
            (name, step, value) for step, value in zip(summary.curve_steps, curve, strict=True) if value is not None
        )
    for name, own in {"return": summary, **by_metric}.items():
        yield from ((f"eval_{name}", step, value) for step, value in own.evaluations if not math.isnan(value))
    scored = by_metric[manifest.metric.column] if manifest.metric else summary
    for name, value in (("training_score", scored.training_score), ("eval_score", scored.eval_score)):
        if value is not None and not math.isnan(value):
            yield name, summary.steps, value


def _metric_name(name: str) -> str:
    return "".join(character if character.isalnum() or character in "- " else "_" for character in name)[:250]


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


if __name__ == "__main__":
    folder = Results(sys.argv[1])
    try:
        for experiment_name in sys.argv[2:]:
            print(_mirror(folder, experiment_name))
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        is_damaged = not users_uri() and ("malformed" in cause or "not a database" in cause)
        sys.exit(f"{own_database(folder)} is damaged. Delete it, and it will be made anew." if is_damaged else cause)
