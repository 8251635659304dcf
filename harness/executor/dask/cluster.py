"""Running jobs on the workers of a Dask scheduler, with which no folder is shared."""

import asyncio
import math
import queue
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Future

from harness.executor.dask.connection import ClusterConnection
from harness.executor.dask.remote_job import LARGEST_CHECKPOINT, JobResult, RemoteJob, checkpoint_of, run_remote_job
from harness.executor.jobs.context import Context
from harness.executor.jobs.kinds import Job
from harness.executor.local.machine import allow_open_files
from harness.executor.local.runner import Message
from harness.executor.scheduler import POLL_SECONDS, Scheduler
from harness.registry.errors import explain
from harness.store.files import naming
from harness.store.results import Results, save

_WRITERS, _CHECKPOINTS_AT_ONCE = 8, 4
_PROGRESS_REPORTS_A_SECOND = 50
"""All the running trials together send about so many."""
_SPARE_FILES = 200
"""These are for what the command has open besides a lock for each trial."""
_SECONDS_TO_LEAVE = 5
"""A worker that has lost a job may be closing, and would then lose any job that it was sent next."""


@dataclass
class _Placed:
    job: Job
    worker: str
    future: "Future[JobResult]"
    is_over: bool = False
    """Once it is, nothing more of this try is written, since the job's claim is about to be given up."""
    writing: threading.Lock = field(default_factory=threading.Lock)


class Cluster(Scheduler):
    """Runs jobs on a cluster. It chooses each one's worker, since Dask would count any trial as one thread.

    The command's thread only places jobs. Their files are fetched on the Dask client's event loop and written by a few
    threads, so that neither a slow worker nor a slow disk holds it up.
    """

    def __init__(
        self, context: Context, results: Results, address: str, local_cores: int, remark: Callable[[str], None]
    ) -> None:
        super().__init__(context, results)
        self._sources, self._topic, self._remark = context.sources(), f"harness-{uuid.uuid4().hex}", remark
        self._placed: dict[str, _Placed] = {}
        self._loads: defaultdict[str, list[Job]] = defaultdict(list)
        self._avoided_until: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self._inbox: queue.Queue[tuple[str, str, Any]] = queue.Queue()
        self._writers, self._checkpoints = ThreadPoolExecutor(_WRITERS), asyncio.Semaphore(_CHECKPOINTS_AT_ONCE)
        self._has_run_out_of_files = False
        self._connection = ClusterConnection(address, local_cores, remark)
        self._connection.client.subscribe_topic(self._topic, lambda event: self._inbox.put(event[1]))

    @property
    def cores(self) -> int:
        return sum(own.cores for own in self._connection.resources().values()) or 1

    def _prepare(self, jobs: Sequence[Job]) -> None:
        self._connection.require(jobs)

    def _has_room(self, job: Job) -> bool:
        resources, loads, now = self._connection.resources(), self._loads, time.monotonic()
        large_enough = [
            worker for worker, own in resources.items() if job.cores <= own.cores and job.memory <= own.memory
        ]
        not_full = [
            worker
            for worker in large_enough or resources
            if len(loads[worker]) < resources[worker].cores and now > self._avoided_until[worker]
        ]
        not_full.sort(key=lambda worker: len(loads[worker]))
        self._next_worker = next((worker for worker in not_full if resources[worker].can_fit(job, loads[worker])), "")
        return bool(self._next_worker) and self._can_hold_another_lock()

    def _can_hold_another_lock(self) -> bool:
        if not self._placed or allow_open_files(len(self._placed) + _SPARE_FILES):
            return True
        if not self._has_run_out_of_files:
            self._has_run_out_of_files = True
            self._remark(
                f"Only {len(self._placed):,} trials can run at a time, since each keeps a file open here and this "
                "machine allows no more (ulimit -Hn)."
            )
        return False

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
            max(POLL_SECONDS, self.cores / _PROGRESS_REPORTS_A_SECOND),
        )
        future = self._connection.client.submit(
            run_remote_job, remote, key=name, workers=[self._next_worker], pure=False
        )
        self._placed[name] = placed = _Placed(job, self._next_worker, future)
        self._loads[placed.worker].append(job)
        self._in_background(name, self._fetch_result(name, placed))

    def _listen(self) -> Iterator[tuple[Job, Message]]:
        heard = []
        with suppress(queue.Empty):
            heard.append(self._inbox.get(timeout=POLL_SECONDS))
        heard += [self._inbox.get() for _ in range(self._inbox.qsize())]
        resources, names = self._connection.resources(), self._connection.names
        for worker in self._loads.keys() - resources.keys():
            if self._loads[worker]:
                cause = f"the worker {names[worker]} has gone"
                heard += [(name, "lost", cause) for name, placed in self._placed.items() if placed.worker == worker]
        for name, kind, value in heard:
            if kind == "error":
                raise value
            if not (placed := self._placed.get(name)):
                continue
            if kind == "saved":
                if value <= LARGEST_CHECKPOINT:
                    self._in_background(name, self._fetch_checkpoint(name, placed))
                continue
            if kind in ("ended", "lost"):
                self._remove(name)
            if kind == "lost":
                self._avoided_until[placed.worker] = time.monotonic() + _SECONDS_TO_LEAVE
            yield placed.job, Message(kind, value)  # type: ignore[arg-type]

    def _remove(self, name: str) -> None:
        with (placed := self._placed.pop(name)).writing:
            placed.is_over = True
        self._loads[placed.worker] = [job for job in self._loads[placed.worker] if job is not placed.job]
        placed.future.release()  # which also cancels it, if it is still running

    def _in_background(self, name: str, fetching: Coroutine[Any, Any, None]) -> None:
        async def passing_errors_on() -> None:
            try:
                await fetching
            except Exception as error:
                self._inbox.put((name, "error", error))

        self._connection.client.loop.add_callback(passing_errors_on)

    async def _fetch_result(self, name: str, placed: _Placed) -> None:
        try:
            result = await self._connection.client.gather(placed.future, asynchronous=True)
        except BaseException as error:
            self._inbox.put((name, "lost", f"its worker failed ({explain(error)[:200]})"))
        else:
            await self._write(placed, lambda: self._unpack(placed.job, result))
            kind, content = result.ending
            self._inbox.put((name, kind, content))

    async def _fetch_checkpoint(self, name: str, placed: _Placed) -> None:
        path, client = placed.job.checkpoint_path(self._results), self._connection.client
        async with self._checkpoints:
            if placed.is_over:
                return
            try:
                found = await client.run(checkpoint_of, name, workers=[placed.worker], on_error="ignore")
            except OSError:
                return  # the scheduler has gone, which the command's thread finds out too
            if path and found:  # there is none if the job has just ended, or its worker has
                await self._write(placed, lambda: save(path, found[placed.worker]))

    async def _write(self, placed: _Placed, write: Callable[[], None]) -> None:
        def unless_over() -> None:
            with placed.writing:
                if not placed.is_over:
                    write()

        await asyncio.get_running_loop().run_in_executor(self._writers, unless_over)

    def _unpack(self, job: Job, result: JobResult) -> None:
        with naming(path := job.log_path(self._results)), path.open("ab") as log:
            log.write(result.log)
        if folder := job.own_folder(self._results):
            shutil.rmtree(folder, ignore_errors=True)  # it may hold an earlier try's
            for path, content in result.files.items():
                save(folder / path, content)
        for path, content in zip(job.outputs(self._results), result.outputs, strict=False):
            save(path, content)

    def _stop(self) -> None:
        self._connection.close()
        self._writers.shutdown()
