"""One experiment from several sources: stored experiments, tables and folders of logs."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from harness.importing import cautions
from harness.importing.env_names import bare, joined_versions, matching, renamed, task_of, with_modules
from harness.importing.imported_runs import ImportedRun
from harness.importing.options import Options
from harness.importing.pooling import relabelled, split_unlike_runs
from harness.importing.series import listed
from harness.importing.sources import Reading, holds_results, read_source, with_seeds
from harness.registry.errors import InputError, unknown
from harness.store.curves import POINTS
from harness.store.records import Entry, EnvEntry, Manifest, Summary
from harness.store.results import Results, refuse_experiment_folder

_FINEST_GRID = 10
"""How many times as many points a curve may have, so that a much shorter run beside it has some too."""


@dataclass(frozen=True)
class Source:
    label: str
    target: str
    """A stored experiment's name, or a path."""
    is_stored: bool

    @classmethod
    def parse(cls, text: str, results: Results) -> Self:
        """Reads NAME, PATH or LABEL=PATH. A label or a path may hold an = too, so what exists decides."""
        splits = [("", text), *((text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text))]
        for label, target in splits:
            path = Path(target).expanduser()
            if target and results.has(target):
                # A folder's report takes the folder's name. Where both are here, it means the logs as they are today.
                is_folders = results.manifest(target).sources in ([target], [f"{label}={target}"])
                return cls(label.strip(), target, is_stored=not (is_folders and holds_results(path)))
            if target and path.exists():
                refuse_experiment_folder(path)
                return cls(label.strip(), target, is_stored=False)
        path = Path(splits[-1][1]).expanduser()
        stored = results.names() if not path.suffix and len(splits) == 1 else []
        raise unknown("experiment, file or folder", str(path), [*stored, *map(str, path.parent.glob("*.csv"))])

    @property
    def path(self) -> Path:
        return Path(self.target).expanduser()

    @property
    def name(self) -> str:
        return self.target if self.is_stored else self.path.resolve().name

    def __str__(self) -> str:
        return f"{self.label}={self.target}" if self.label else self.target


def assemble(
    results: Results,
    sources: Sequence[Source],
    name: str,
    options: Options | None = None,
    choose: Callable[[Manifest], Manifest] = lambda manifest: manifest,
) -> tuple[Manifest, list[Summary]]:
    """Returns the experiment, as `choose` narrows it, and the records that are new. Nothing is written."""
    options, sources = options or Options(), list(dict.fromkeys(sources))
    parts, new = _parts(results, sources, options)
    given = [str(replace(source, target=Path(source.target).name)) for source in sources]
    if len(sources) == 1 and sources[0].is_stored:
        changes = {"name": name, "sources": given, "score": options.score or parts[0].score}
        return choose(parts[0].model_copy(update=changes)), []
    parts, about_metrics = _common_metrics(parts)
    parts, about_modules = with_modules(parts)
    keys = {entry.key for part in parts for entry in part.entries}
    known = {key: summary for key in keys if (summary := new.get(key) or results.summary(key))}
    names = [source.name for source in sources]
    parts = split_unlike_runs(parts, names if len(set(names)) == len(names) else [s.target for s in sources], known)

    envs: dict[str, EnvEntry] = {}
    for env in sorted((env for part in parts for env in part.envs), key=lambda env: not env.anchor):
        envs.setdefault(env.name, env)
    entries = _each_once(sources, parts)
    columns = joined_versions(list(envs), entries)
    by_evaluation = [part.score == "evaluation" for part in parts]
    notes = [note for part in parts for note in part.notes] + [*cautions.about_sources(parts), *about_metrics]
    notes += about_modules
    if options.resumed and not options.was_followed("--resumed"):
        notes.append("--resumed changed nothing, since it found no steps that start again.")
    if not (options.score or all(by_evaluation)) and any(not p.sources and p.score == "evaluation" for p in parts):
        notes.append("Not every source is scored by evaluation, so the runs that were trained here are not either.")
    notes += [f"Runs on {old} are scored as {new}, which is another version." for old, new in columns.items()]
    whole = Manifest(
        name=name,
        question="",
        sources=given,
        score=options.score or ("evaluation" if all(by_evaluation) else "training"),
        raw=all(part.raw for part in parts),
        metric=parts[0].metric,
        extra_metrics=parts[0].extra_metrics,
        baseline=parts[0].baseline,
        variants={label: "" for part in parts for label in part.variants} | parts[0].variants,
        hyperparameters={label: own for part in parts for label, own in part.hyperparameters.items()},
        published={},
        threshold=parts[0].threshold,
        envs=[env for env in envs.values() if env.name not in columns],
        entries=[entry.model_copy(update={"env": columns.get(entry.env, entry.env)}) for entry in entries],
    )
    manifest = choose(whole)
    notes += [*cautions.about_budgets(manifest.entries, known), *cautions.about_common_envs(manifest)]
    summaries = [new[entry.key] for entry in manifest.entries if entry.key in new]
    return manifest.model_copy(update={"notes": list(dict.fromkeys(notes))}), summaries


def _parts(results: Results, sources: list[Source], options: Options) -> tuple[list[Manifest], dict[str, Summary]]:
    """Returns each source as an experiment, and the records of the imported runs by key."""
    parts = {one: _labelled(results.manifest(one.target), one.label) for one in sources if one.is_stored}
    readings = {one: read_source(one.path, options, one.label) for one in sources if not one.is_stored}
    options.check_used()
    with_module = [env.name for part in parts.values() for env in part.envs if env.name != bare(env.name)]
    if options.env not in with_module:
        _check_env(options.env, dict.fromkeys(run.env for reading in readings.values() for run in reading.runs))
    # Only a label says that the unnumbered runs of two sources are seeds of one variant.
    sharing: dict[object, list[Source]] = defaultdict(list)
    for source in readings:
        sharing[source.label or source].append(source)
    for group in sharing.values():
        for source, runs in zip(group, with_seeds([readings[source].runs for source in group]), strict=True):
            readings[source] = replace(readings[source], runs=runs)
    grids = _grids([run for reading in readings.values() for run in reading.runs], list(parts.values()))
    new: dict[str, Summary] = {}
    now = time.time()
    for source, reading in readings.items():
        summaries = [run.summary(source.name, grids[task_of(run.env)], now) for run in reading.runs]
        new |= {summary.key: summary for summary in summaries}
        part = _imported(source.name, reading, summaries)
        parts[source] = _as_before(part, results.manifest(source.target)) if results.has(source.target) else part
    return [parts[source] for source in sources], new


def _check_env(given: str, envs: Collection[str]) -> None:
    if given and matching(given, envs) not in envs:
        named = f": {listed(envs)}" * bool(envs)
        raise InputError(
            f"--env {given} is for runs whose files name no environment, and these all name theirs{named}. "
            "Leave it out. --envs chooses among them, and --layout takes their names from the folders."
        )


def _common_metrics(parts: list[Manifest]) -> tuple[list[Manifest], list[str]]:
    """Returns the sources with one scoring and the same metrics beside it, and a note if a scoring had to change."""
    is_shared = all(part.metric == parts[0].metric for part in parts)
    scored = parts[0].metric if is_shared else None
    beside = {metric.column: metric for part in reversed(parts) for metric in part.metrics if metric != scored}
    changed = [part.scored_by(scored).model_copy(update={"extra_metrics": [*beside.values()]}) for part in parts]
    return changed, ["The sources are not all scored by one metric, so here the return is."] * (not is_shared)


def _labelled(part: Manifest, label: str) -> Manifest:
    if not label:
        return part
    labels = {entry: f"{entry.variant} ({label})" if len(part.variants) > 1 else label for entry in part.entries}
    return relabelled(part, labels, [])


def _grids(runs: list[ImportedRun], stored: list[Manifest]) -> dict[str, list[int]]:
    """Returns for each task the steps at which every imported curve has its points.

    They are hundredths of the budget of a stored experiment on that task, if there is one, or else of the longest run.
    """
    ends: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for run in runs:
        ends[task_of(run.env)][run.variant] = max(ends[task_of(run.env)][run.variant], run.last_step)
    budgets = {task_of(env.name): env.steps for part in reversed(stored) for env in part.envs}
    grids = {}
    for task, own in ends.items():
        longest, shortest = max(*own.values(), 1), min(filter(None, own.values()), default=1)
        budget, points = longest, POINTS * min(math.ceil(longest / shortest / _FINEST_GRID), _FINEST_GRID)
        if longest / _FINEST_GRID <= budgets.get(task, 0) <= longest * _FINEST_GRID:
            budget, points = budgets[task], POINTS
        marks = np.ceil(np.arange(1, math.ceil(points * longest / budget) + 1) * budget / points)
        grids[task] = np.unique(marks.astype(int)).tolist()
    return grids


def _imported(name: str, reading: Reading, summaries: list[Summary]) -> Manifest:
    runs = reading.runs
    longest = {run.env: run.last_step for run in sorted(runs, key=lambda run: run.last_step)}
    return Manifest(
        name=name,
        question="",
        sources=[name],
        notes=reading.notes,
        score="evaluation" if all(run.kind == "evaluations" for run in runs) else "training",
        raw=not reading.names_envs,
        baseline=runs[0].variant,
        variants=dict.fromkeys((run.variant for run in runs), ""),
        published={},
        envs=[EnvEntry(name=env, steps=longest[env], anchor="") for env in dict.fromkeys(run.env for run in runs)],
        entries=[
            Entry(variant=run.variant, env=run.env, seed=run.seed, key=summary.key)
            for run, summary in zip(runs, summaries, strict=True)
        ],
    )


def _as_before(part: Manifest, stored: Manifest) -> Manifest:
    """Gives a report that is rebuilt by its name the anchors and the baseline that it had."""
    before = {env.name: env for env in stored.envs}
    names = [env.name for env in part.envs]
    part = renamed(part, {name: full for full in before if (name := matching(full, names)) == bare(full)})
    envs = [before.get(env.name, env).model_copy(update={"steps": env.steps}) for env in part.envs]
    baseline = stored.baseline if stored.baseline in part.variants else part.baseline
    return part.model_copy(update={"envs": envs, "baseline": baseline, "raw": part.raw or stored.raw})


def _each_once(sources: list[Source], parts: list[Manifest]) -> list[Entry]:
    """Returns the runs of all the sources. Experiments share trials, and a shared one counts once."""
    owners: dict[tuple[str, str, int], tuple[Source, Entry]] = {}
    for source, part in zip(sources, parts, strict=True):
        for entry in part.entries:
            owner, first = owners.setdefault((entry.variant, entry.env, entry.seed), (source, entry))
            if first != entry:
                raise InputError(
                    f"{entry.title} is in both {owner} and {source}. Give each source as LABEL=PATH: with two labels "
                    "for two variants, or with one if these are runs whose files give no seed."
                )
    return [entry for _, entry in owners.values()]
