"""The connection to a Dask scheduler, and which of its workers are fit for the trials."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from distributed import Client, LocalCluster
from distributed.versions import VersionMismatchWarning

from harness.executor.dask.remote_job import WorkerInfo, worker_info
from harness.executor.jobs.kinds import Job
from harness.executor.jobs.trials import TrialJob
from harness.executor.local.gpu import no_gpu
from harness.executor.scheduler import POLL_SECONDS, Resources, needs_gpu
from harness.registry.config import classes_in
from harness.registry.errors import InputError, explain
from harness.registry.fingerprint import is_users

_LOOPBACK, _CONNECT_SECONDS = "127.0.0.1", 10


class _Refusal(NamedTuple):
    """Why a worker cannot run the trials. It can if both fields are empty."""

    differences: str
    why_no_gpu: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [self.differences, self.why_no_gpu and f"it has no GPU ({self.why_no_gpu})"]))


class ClusterConnection:
    def __init__(self, address: str, local_cores: int, remark: Callable[[str], None]) -> None:
        self._address, self._remark = address, remark
        self._packages, self._compiles, self._needs_gpu = frozenset[str](), False, False
        self._inspected: dict[str, Resources | _Refusal] = {}
        """Each worker's resources, or why it is refused, by its address."""
        self._resources: dict[str, Resources] = {}
        self._looked, self._is_waiting = -float(POLL_SECONDS), False
        self.names: dict[str, str] = {}
        for logger in ("distributed", "distributed.client"):
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        with ExitStack() as stack, warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            target = stack.enter_context(_local_cluster(local_cores)) if address == "local" else address
            try:
                self.client = stack.enter_context(Client(target, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {address!r}: {error}. Give its address, as in tcp://HOST:8786."
                ) from None
            self.close = stack.pop_all().close

    def require(self, jobs: Sequence[Job]) -> None:
        packages = self._packages.union(*map(_packages_in_key, jobs))
        compiles = self._compiles or any(isinstance(job, TrialJob) and job.trial.engine == "compiled" for job in jobs)
        needs = packages, compiles, self._needs_gpu or needs_gpu(jobs)
        if needs != (self._packages, self._compiles, self._needs_gpu):
            self._packages, self._compiles, self._needs_gpu = needs
            self._inspected, self._looked = {}, -POLL_SECONDS

    def resources(self) -> dict[str, Resources]:
        """Returns the resources of the usable workers that are there now, by address."""
        if time.monotonic() > self._looked + POLL_SECONDS:
            try:
                self._look()
            except (OSError, RuntimeError) as error:
                raise self._gone() from error
            self._looked = time.monotonic()
        return self._resources

    def _gone(self) -> InputError:
        return InputError(f"The scheduler at {self._address} has gone. Once it is back, the same command continues.")

    def _look(self) -> None:
        if (scheduler := self.client.scheduler) is None or self.client.status != "running":
            raise self._gone()
        try:
            # Not `scheduler_info`, whose answer some versions overwrite with a list of five workers.
            workers = self.client.sync(scheduler.identity, n_workers=-1)["workers"]
        except OSError:
            return  # the client connects again, or its status says that it could not
        self.names |= {address: str(worker["name"]) for address, worker in workers.items()}
        if new := {address: worker for address, worker in workers.items() if address not in self._inspected}:
            self._inspect(new)
        found = {address: self._inspected.get(address) for address in workers}
        self._resources = {address: own for address, own in found.items() if isinstance(own, Resources)}
        refusals = [verdict for verdict in found.values() if isinstance(verdict, _Refusal)]
        if refusals and len(refusals) == len(found):
            if all(refusal.why_no_gpu for refusal in refusals):
                raise no_gpu(f"no worker has one: {refusals[0].why_no_gpu}")
            raise InputError("Every worker of the cluster is refused. Install there what is installed here.")
        if not self._resources and not self._is_waiting:
            self._remark(f"Waiting for a worker to join {self._address}.")
        self._is_waiting = not self._resources

    def _inspect(self, workers: dict[str, Any]) -> None:
        ours = worker_info(self._packages)
        answers = self.client.run(
            worker_info, self._packages, self._needs_gpu, workers=list(workers), on_error="return"
        )
        for address, theirs in answers.items():
            if isinstance(theirs, OSError):  # it is leaving
                continue
            if any(refusal := self._refusal(ours, theirs)):
                self._inspected[address] = refusal
                self._remark(f"The worker {self.names[address]} is refused: {refusal}.")
            else:
                memory = min(workers[address]["memory_limit"] or theirs.memory, theirs.memory)
                self._inspected[address] = Resources(workers[address]["nthreads"], memory)

    def _refusal(self, ours: WorkerInfo, theirs: WorkerInfo | BaseException) -> _Refusal:
        if isinstance(theirs, BaseException):
            return _Refusal(f"it lacks this version of rl-harness ({explain(theirs)})")
        faults = [
            f"{name} is {theirs.versions.get(name) or 'missing'} there and {version} here"
            for name, version in ours.versions.items()
            if theirs.versions.get(name) != version
        ]
        faults += ["it has no C++ compiler"] * (self._compiles and not theirs.has_compiler)
        return _Refusal("; ".join(faults), theirs.why_no_gpu)


def _packages_in_key(job: Job) -> set[str]:
    """Returns the packages of which another version on a worker would store its result under the key of ours."""
    modules = {kind.__module__ for kind in classes_in(job.trial.algorithm)} if isinstance(job, TrialJob) else set()
    installed = {module.partition(".")[0] for module in modules if not is_users(module)}
    return {*job.task.identity["versions"], *installed} - {"harness"}


def _local_cluster(cores: int) -> LocalCluster:
    """Starts a cluster whose one worker is a thread here. The trials are processes all the same."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=cores,
        processes=False,
        protocol="tcp://",
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        memory_limit=0,
    )
