"""Running jobs on the workers of a Dask scheduler, with which no folder is shared."""

import queue
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from distributed import Future

from harness.executor.dask.connection import ClusterConnection
from harness.executor.dask.remote_job import LARGEST_CHECKPOINT, JobResult, RemoteJob, checkpoint_of, run_remote_job
from harness.executor.jobs.context import Context
from harness.executor.jobs.kinds import Job
from harness.executor.local.runner import Message
from harness.executor.scheduler import POLL_SECONDS, Scheduler
from harness.registry.errors import explain
from harness.store.files import naming
from harness.store.results import Results, save


class _Placed(NamedTuple):
    job: Job
    worker: str
    future: "Future[JobResult]"


class Cluster(Scheduler):
    """Runs jobs on a cluster. It chooses each one's worker, since Dask would count any trial as one thread."""

    def __init__(
        self, context: Context, results: Results, address: str, local_cores: int, remark: Callable[[str], None]
    ) -> None:
        super().__init__(context, results)
        self._sources, self._topic = context.sources(), f"harness-{uuid.uuid4().hex}"
        self._placed: dict[str, _Placed] = {}
        self._inbox: queue.Queue[tuple[str, str, Any]] = queue.Queue()
        self._connection = ClusterConnection(address, local_cores, remark)
        self._connection.client.subscribe_topic(self._topic, lambda event: self._inbox.put(event[1]))

    @property
    def cores(self) -> int:
        return sum(own.cores for own in self._connection.resources().values()) or 1

    def _prepare(self, jobs: Sequence[Job]) -> None:
        self._connection.require(jobs)

    def _has_room(self, job: Job) -> bool:
        resources = self._connection.resources()
        large_enough = [
            worker for worker, own in resources.items() if job.cores <= own.cores and job.memory <= own.memory
        ]
        loads: dict[str, list[Job]] = {worker: [] for worker in large_enough or resources}
        for placed in self._placed.values():
            loads.get(placed.worker, []).append(placed.job)
        free = [worker for worker, load in loads.items() if resources[worker].can_fit(job, load)]
        self._next_worker = min(free, key=lambda worker: len(loads[worker]), default="")
        return bool(free)

    def _start(self, job: Job) -> None:
        def relative(path: Path) -> Path:
            return path.relative_to(self._results.folder)

        checkpoint = job.checkpoint_path(self._results)
        travels = checkpoint and checkpoint.exists() and checkpoint.stat().st_size <= LARGEST_CHECKPOINT
        remote = RemoteJob(
            name := f"{job.key}-{uuid.uuid4().hex[:8]}",
            self._topic,
            self._context,
            self._sources,
            cloudpickle.dumps(job),
            relative(job.log_path(self._results)),
            [relative(path) for path in job.outputs(self._results)],
            checkpoint and relative(checkpoint),
            checkpoint.read_bytes() if checkpoint and travels else None,
            (folder := job.own_folder(self._results)) and relative(folder),
        )
        future = self._connection.client.submit(
            run_remote_job, remote, key=name, workers=[self._next_worker], pure=False
        )
        self._placed[name] = _Placed(job, self._next_worker, future)
        # Fetching a result from a worker that has just died waits until the future is cancelled.
        threading.Thread(target=self._await, args=(name, future), daemon=True).start()

    def _await(self, name: str, future: "Future[JobResult]") -> None:
        try:
            self._inbox.put((name, "delivered", future.result()))
        except BaseException as error:
            self._inbox.put((name, "lost", f"its worker failed ({explain(error)[:200]})"))

    def _listen(self) -> Iterator[tuple[Job, Message]]:
        heard = []
        with suppress(queue.Empty):
            heard.append(self._inbox.get(timeout=POLL_SECONDS))
        heard += [self._inbox.get() for _ in range(self._inbox.qsize())]
        resources, names = self._connection.resources(), self._connection.names
        for name, placed in self._placed.items():
            if placed.worker not in resources:
                heard.append((name, "lost", f"the worker {names[placed.worker]} has gone"))
        for name, kind, value in heard:
            if name in self._placed:
                job = self._placed[name].job
                if kind in ("delivered", "lost"):
                    self._placed.pop(name).future.cancel()
                if kind == "saved":
                    self._fetch_checkpoint(name, value)
                else:
                    yield job, self._unpack(job, value) if kind == "delivered" else Message(kind, value)  # type: ignore[arg-type]

    def _fetch_checkpoint(self, name: str, size: int) -> None:
        job, worker, _ = self._placed[name]
        if size <= LARGEST_CHECKPOINT and (path := job.checkpoint_path(self._results)):
            # There is none if the job has just ended, or its worker has.
            for content in self._connection.client.run(
                checkpoint_of, name, workers=[worker], on_error="ignore"
            ).values():
                save(path, content)

    def _unpack(self, job: Job, result: JobResult) -> Message:
        with naming(path := job.log_path(self._results)), path.open("ab") as log:
            log.write(result.log)
        if folder := job.own_folder(self._results):
            shutil.rmtree(folder, ignore_errors=True)  # it may hold an earlier try's
            for path, content in result.files.items():
                save(folder / path, content)
        for path, content in zip(job.outputs(self._results), result.outputs, strict=False):
            save(path, content)
        return result.ending

    def _stop(self) -> None:
        self._connection.close()
