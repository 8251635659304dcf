"""A cluster's worker's side of a job: it runs in a scratch folder, in a process of its own, and its files go back."""

import itertools
import math
import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from distributed import Status, Worker, get_worker

from harness.executor.jobs.context import Context
from harness.executor.jobs.provenance import provenance, source_digest
from harness.executor.local.gpu import why_no_gpu_on_worker
from harness.executor.local.machine import available_memory
from harness.executor.local.runner import Message, Runner
from harness.registry.fingerprint import package_version
from harness.registry.settings import find_compiler
from harness.store.results import Results, save

LARGEST_CHECKPOINT = 256_000_000
_LOG_BYTES, _POLL_SECONDS, _IDLE_SECONDS, _SECONDS_TO_SEE_AN_END = 1_000_000, 1, 3, 2

_idle_runners: dict[object, Runner] = {}
_checkpoints: dict[str, Path] = {}


class RemoteJob(NamedTuple):
    """All that a worker needs to run a job. Its paths are relative to a results folder."""

    name: str
    topic: str
    context: Context
    sources: dict[Path, bytes]
    pickled_job: bytes
    log_path: Path
    outputs: list[Path]
    checkpoint_path: Path | None
    checkpoint: bytes | None
    own_folder: Path | None
    progress_seconds: float
    """The time between two reports of its progress."""


class JobResult(NamedTuple):
    outputs: list[bytes]
    """The contents of all the job's files, or of none."""
    log: bytes
    ending: Message
    files: dict[Path, bytes]
    """What a trainer has left in its folder, by the path from there."""


class WorkerInfo(NamedTuple):
    versions: dict[str, str | None]
    has_compiler: bool
    memory: int
    why_no_gpu: str
    """Why it has no GPU. This is empty if it has one, or if none is needed."""


def worker_info(packages: Iterable[str], needs_gpu: bool = False) -> WorkerInfo:
    versions = provenance()["versions"] | {name: package_version(name) for name in packages}
    versions["python"] = versions["python"].rpartition(".")[0]
    # 2.13.0+cpu and 2.13.0+cu130 are builds of one source. Another package's label may name a commit, so it counts.
    versions["torch"] = versions["torch"].partition("+")[0]
    versions["rl-harness's source"] = source_digest()
    return WorkerInfo(versions, bool(find_compiler()), available_memory(), why_no_gpu_on_worker() if needs_gpu else "")


def run_remote_job(remote: RemoteJob) -> JobResult:
    worker = get_worker()
    with tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as scratch:
        results = Results(Path(scratch, "results"))
        context = remote.context.moved(Path(scratch, "root").resolve(), remote.sources)
        log_path, checkpoint = results.folder / remote.log_path, results.folder / (remote.checkpoint_path or "none")
        if remote.checkpoint:
            save(checkpoint, remote.checkpoint)
        _checkpoints[remote.name] = checkpoint
        try:
            with _runner() as runner:
                runner.start(context, results, log_path, remote.pickled_job)
                ending = _relay(runner, worker, remote, checkpoint)
        finally:
            del _checkpoints[remote.name]
        outputs = [results.folder / path for path in remote.outputs]
        if ending.kind == "ended" and not outputs[-1].exists():
            # At its time limit a batch job's processes all get SIGTERM, and the trial may be the first to die of it.
            time.sleep(_SECONDS_TO_SEE_AN_END)
            ending = Message("lost", f"the worker {worker.name} is closing") if _is_closing(worker) else ending
        log = log_path.read_bytes()[-_LOG_BYTES:] if log_path.exists() else b""
        files, left = _files_in(results.folder / remote.own_folder) if remote.own_folder else ({}, [])
        log += "".join(f"{path} was too large to bring back from the worker.\n" for path in left).encode()
        return JobResult([path.read_bytes() for path in outputs] if outputs[-1].exists() else [], log, ending, files)


def _files_in(folder: Path) -> tuple[dict[Path, bytes], list[Path]]:
    """Returns the smallest files, up to the size of a checkpoint in all, and the names of the others."""
    sizes = sorted((path.stat().st_size, path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    fitting = sum(total <= LARGEST_CHECKPOINT for total in itertools.accumulate(size for size, _ in sizes))
    return {path: (folder / path).read_bytes() for _, path in sizes[:fitting]}, [path for _, path in sizes[fitting:]]


def checkpoint_of(name: str) -> bytes:
    return _checkpoints[name].read_bytes()


def _relay(runner: Runner, worker: Worker, remote: RemoteJob, checkpoint: Path) -> Message:
    """Passes messages on until the job ends, or until the command that asked for it has gone."""
    task, told, saved = worker.state.tasks[worker.get_current_task()], -math.inf, _version(checkpoint)
    while task.state != "cancelled" and not _is_closing(worker):
        if (version := _version(checkpoint)) not in (None, saved):
            saved = version
            worker.log_event(remote.topic, (remote.name, "saved", checkpoint.stat().st_size))
        if runner.connection.poll(_POLL_SECONDS):
            kind, value = message = runner.receive()
            if kind == "ended":
                return message
            if kind == "unwritable":
                runner.stop()
                return Message(
                    "lost", f"the worker {worker.name} has no room ({value.rpartition(': ')[2].rstrip('.')})"
                )
            if kind != "progress" or time.monotonic() > told + remote.progress_seconds:
                told = time.monotonic()
                worker.log_event(remote.topic, (remote.name, kind, value))
    runner.stop()
    return Message("lost", "it was cancelled")


def _is_closing(worker: Worker) -> bool:
    return worker.status in (Status.closing, Status.closed)


def _version(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


@contextmanager
def _runner() -> Iterator[Runner]:
    """Lends a runner. One takes seconds to start, so it waits a little for the next job."""
    try:
        _, runner = _idle_runners.popitem()
    except KeyError:
        # Dask's nanny sets it for the worker, whose malloc has read it by now. It would have a trial give each large
        # tensor's memory back to the system, and fault it in again at the next update.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        runner = Runner()
    try:
        yield runner
    except BaseException:
        runner.stop()
        raise
    if runner.is_alive:
        _idle_runners[ticket := object()] = runner
        timer = threading.Timer(_IDLE_SECONDS, _dismiss, [ticket])
        timer.daemon = True
        timer.start()


def _dismiss(ticket: object) -> None:
    if runner := _idle_runners.pop(ticket, None):
        runner.stop()
