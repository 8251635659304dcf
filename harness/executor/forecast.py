"""What the trials that are about to run will cost, and which will leave the fast path, from dry runs.

No key and no result depends on any of it. It decides the order of trials, how many run at once, and what is printed.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from harness.executor.dry_runs import DryRun
from harness.executor.estimates import PROCESS_BYTES, START_UP_SECONDS, process_bytes
from harness.executor.jobs.kinds import Job
from harness.executor.jobs.provenance import provenance, source_digest
from harness.executor.jobs.trials import TrialJob
from harness.executor.local.machine import available_cores, available_memory, gigabytes
from harness.executor.plan import COMPILE_FROM_STEPS
from harness.registry.config import classes_in
from harness.registry.errors import InputError
from harness.registry.fingerprint import digest
from harness.registry.settings import cache_folder
from harness.rollout import native_loop
from harness.snapshots.parts import is_ours
from harness.store.files import WriteError
from harness.store.results import save
from harness.training.dry_run import Measurement

MAX_BYTES = 256_000_000_000
_SECONDS_FOR_NEEDED, _SECONDS_FOR_OTHERS = 60, 2
"""After so long, no further dry run starts of those that are needed, or of those that would only refine an estimate."""
_SECONDS_UNANNOUNCED, _BYTES_A_DRY_RUN, _NAMED = 2, 2_000_000_000, 3
_JSON = TypeAdapter(Measurement)


class Forecast(NamedTuple):
    jobs: list[Job]
    """The jobs, with their measured seconds and memory."""
    warnings: list[str]


def forecast(jobs: Sequence[Job], cores: int, remark: Callable[[str], None], *, will_run: bool = True) -> Forecast:
    """Measures one of each kind of trial, and raises `InputError` if that shows one which cannot run.

    Trials that will run reuse the builds, so each of their variants is measured. Otherwise similar ones share.
    Outside trainers are not run for it.
    """
    trials = [job for job in jobs if type(job) is TrialJob and not (will_run and _is_short(job))]
    kinds: dict[str, list[TrialJob]] = defaultdict(list)
    # Those with most to store come first, so that the others can borrow an estimate of memory from them.
    for job in sorted(trials, key=lambda job: -job.task.spaces.observation_size * job.steps):
        kinds[digest([_variant(job), job.trial.env, job.steps])].append(job)
    firsts = {kind: alike[0] for kind, alike in kinds.items()}
    traits = {kind: _traits(job, every_variant=will_run) for kind, job in firsts.items()}
    needed, covered = set[str](), set[Any]()
    for kind, job in firsts.items():
        if traits[kind] - covered or job.task.second_instance:
            needed.add(kind)
            covered |= traits[kind]
    found = _measurements(firsts, needed, cores, remark)
    variants = {kind: _variant(job) for kind, job in firsts.items()}
    measured: dict[str, Job] = {}
    affected: dict[str, list[TrialJob]] = defaultdict(list)
    for kind, alike in kinds.items():
        likeness = {
            one: (one == kind, variants[one] == variants[kind], -len(traits[one] ^ traits[kind]))
            for one in kinds
            if one in found and traits[one] & traits[kind]
        }
        if not likeness or (kind in needed and kind not in found):
            affected[_NO_TIME] += alike
            continue
        measurement = found[lender := max(likeness, key=likeness.__getitem__)]
        if lender == kind:
            _check(alike[0], measurement)
        else:
            measurement = _borrowed(measurement, firsts[lender], alike[0])
        for warning in _warnings(measurement) if traits[lender] == traits[kind] else ():
            affected[warning] += alike
        measured |= {job.key: _with_estimates(job, measurement) for job in alike}
    warnings = [f"{warning} ({_named(those)})" for warning, those in affected.items()]
    return Forecast([measured.get(job.key, job) for job in jobs], warnings)


_NO_TIME = (
    "There was no time for a dry run, so the estimates are guesses and slow code may have been missed. "
    "The next command goes on from here."
)


def _is_short(job: TrialJob) -> bool:
    """Says whether the trial is over about as soon as a dry run would be, and has nothing for one to find."""
    is_small = job.memory < 2 * PROCESS_BYTES and not job.task.second_instance
    return is_small and job.steps < COMPILE_FROM_STEPS and job.trial.engine == "eager"


def _variant(job: TrialJob) -> str:
    """Returns a hash that configs share if they differ only in floats, which change no shape and no build."""

    def shape(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: shape(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(shape, value)]
        return f"float {bool(value)}" if isinstance(value, float) else value  # 0 may switch a term off

    return digest([shape(job.trial.identity["algorithm"]), job.trial.identity["code"], _circumstances(job)])


def _circumstances(job: TrialJob) -> str:
    """Returns what besides its config decides which code a trial runs."""
    spaces = job.task.spaces
    shapes = type(spaces.observation_space).__name__, len(spaces.observation_space.shape or ())
    return repr((job.trial.engine, spaces.kind, bool(spaces.mask_source), *shapes))


def _traits(job: TrialJob, *, every_variant: bool) -> set[Any]:
    """Returns what may take a trial off the fast path: any of a user's code, or a part or a choice that has a name."""

    def names(value: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from names(item, f"{path}.{name}")

    config = job.trial.algorithm
    if every_variant or not all(is_ours(kind) for kind in classes_in(config)):
        return {_variant(job)}
    return {(type(config), _circumstances(job), *name) for name in names(job.trial.identity["algorithm"], "")}


def _measurements(
    kinds: dict[str, TrialJob], needed: set[str], cores: int, remark: Callable[[str], None]
) -> dict[str, Measurement]:
    if not kinds:
        return {}
    found, here = {}, [source_digest(), *(provenance()[name] for name in ("versions", "hardware", "compiler"))]
    paths = {kind: cache_folder() / "dry-runs" / f"{digest([kind, here])}.json" for kind in kinds}
    for kind, path in paths.items():
        with suppress(OSError, ValueError):
            found[kind] = _JSON.validate_json(path.read_bytes())
    first = {kind: job for kind, job in kinds.items() if kind in needed and kind not in found}
    further = {kind: job for kind, job in kinds.items() if kind not in needed and kind not in found}
    for kind, measurement in _dry_runs(first, further, cores, remark) if first or further else ():
        found[kind] = measurement
        _keep(paths[kind], measurement)
    return found


def _keep(path: Path, measurement: Measurement) -> None:
    # A note names a line, and moving that line changes no key.
    if not (measurement.notes or measurement.incomplete):
        with suppress(WriteError):
            save(path, _JSON.dump_json(measurement))


def _dry_runs(
    first: dict[str, TrialJob], further: dict[str, TrialJob], cores: int, remark: Callable[[str], None]
) -> Iterator[tuple[str, Measurement]]:
    """Yields the measurements of as many as there is time for."""
    native_loop.load_kernels()
    at_once = max(1, min(cores, available_cores(), available_memory() // _BYTES_A_DRY_RUN))
    if any(job.task.second_instance for job in first.values()):
        at_once = 1
    waiting, running = deque((first | further).items()), deque[tuple[str, DryRun]]()
    start, is_announced = time.monotonic(), False
    with ExitStack() as forks:
        while waiting or running:
            spent = time.monotonic() - start
            if waiting and spent > (_SECONDS_FOR_NEEDED if waiting[0][0] in first else _SECONDS_FOR_OTHERS):
                waiting.clear()
            elif waiting and len(running) < at_once:
                if spent > _SECONDS_UNANNOUNCED and not is_announced:
                    is_announced = True
                    remark("Compiling and timing the first updates of each kind of trial...")
                kind, job = waiting.popleft()
                running.append((kind, run := DryRun(job)))
                forks.callback(run.close)
            else:
                kind, run = running.popleft()
                with closing(run):
                    yield kind, run.result()


def _check(job: TrialJob, measurement: Measurement) -> None:
    cannot = f"Cannot run {_without_seed(job)}"
    if job.task.second_instance and job.cores == 1 and measurement.actors > 1 and not job.task.is_vector:
        raise InputError(
            f"{cannot}: a second instance of the environment cannot be opened ({job.task.second_instance}), and each "
            f"of its {measurement.actors} actors needs one. Train with one actor."
        )
    if measurement.memory > MAX_BYTES:
        needed, limit = gigabytes(measurement.memory), gigabytes(MAX_BYTES)
        raise InputError(f"{cannot}: its buffers need at least {needed}, and the limit is {limit}.")


def _warnings(measurement: Measurement) -> Iterator[str]:
    for note in measurement.notes:
        yield f"In a dry run: {note}"
    if measurement.incomplete:
        yield f"A dry run ended early, and may have missed a slow function or a buffer: {measurement.incomplete}."


def _borrowed(measurement: Measurement, lender: TrialJob, job: TrialJob) -> Measurement:
    """Returns a measurement of one trial as an estimate for a similar one."""
    if measurement.seconds is None:
        return measurement
    a_step = measurement.seconds / lender.steps + max(0, job.task.step_seconds - lender.task.step_seconds)
    return replace(measurement, seconds=job.steps * a_step)


def _with_estimates(job: TrialJob, measurement: Measurement) -> TrialJob:
    seconds = job.seconds if measurement.seconds is None else START_UP_SECONDS + measurement.seconds
    memory = process_bytes(job.cores) + measurement.memory
    return replace(job, seconds=seconds, memory=max(memory, job.memory) if measurement.incomplete else memory)


def _without_seed(job: TrialJob) -> str:
    return job.title.rpartition(", seed ")[0] or job.title


def _named(jobs: Sequence[TrialJob]) -> str:
    names = list(dict.fromkeys(map(_without_seed, jobs)))
    listed = "; ".join([*names[:_NAMED], *["..."] * (len(names) > _NAMED)])
    return f"{len(jobs)} trial{'s' * (len(jobs) > 1)}: {listed}"
