"""One experiment from several sources: stored experiments, CSV files and folders of logs."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.importing.csv_files import Anchors, read_runs
from harness.importing.monitor_logs import holds_logs, read_logs
from harness.importing.pooling import split_unlike_runs
from harness.registry.errors import InputError, unknown
from harness.store.records import Entry, EnvEntry, Manifest, Summary
from harness.store.results import Results

# A log ends with its last whole episode, so runs of one budget differ a little.
_SAME_BUDGET = 0.95


def is_stored(results: Results, source: str) -> bool:
    """Returns whether the source is a stored experiment.

    A folder's report takes the folder's name. Where both are here, the name means the logs as they are today.
    """
    return results.has(source) and not (results.manifest(source).sources == [source] and holds_logs(Path(source)))


def assemble(results: Results, sources: Sequence[str], name: str) -> tuple[Manifest, list[Summary]]:
    """Returns the experiment, and the records that are new. Nothing is written."""
    if len(sources) == 1 and is_stored(results, sources[0]):
        return results.manifest(sources[0]).model_copy(update={"name": name, "sources": list(sources)}), []
    parts, summaries = [], []
    for source in sources:
        if is_stored(results, source):
            parts.append(results.manifest(source))
        else:
            part, imported = _imported(Path(source).expanduser(), results)
            parts.append(_as_before(part, results.manifest(source)) if results.has(source) else part)
            summaries += imported
    new = {summary.key: summary for summary in summaries}
    keys = {entry.key for part in parts for entry in part.entries}
    known = {key: summary for key in keys if (summary := new.get(key) or results.summary(key))}
    names = [Path(source).expanduser().resolve().name for source in sources]
    parts = split_unlike_runs(parts, names if len(set(names)) == len(names) else sources, known)
    owners: dict[tuple[str, str, int], tuple[str, Entry]] = {}
    for source, part in zip(sources, parts, strict=True):
        for entry in part.entries:
            # Experiments share trials, and a shared one counts once.
            owner, first = owners.setdefault((entry.variant, entry.env, entry.seed), (source, entry))
            if first != entry:
                raise InputError(f"{entry.title} is in both {owner} and {source}.")

    envs: dict[str, EnvEntry] = {}
    for env in sorted((env for part in parts for env in part.envs), key=lambda env: not env.anchor):
        envs.setdefault(env.name, env)
    entries = [entry for _, entry in owners.values()]
    columns = _columns(list(envs), entries)
    notes = [note for part in parts for note in part.notes] + list(_about_sources(parts))
    notes += [f"Runs on {old} are scored as {new}, which is another version." for old, new in columns.items()]
    entries = [entry.model_copy(update={"env": columns.get(entry.env, entry.env)}) for entry in entries]
    notes += _about_budgets(entries, known)
    variants = {label: "" for part in parts for label in part.variants} | parts[0].variants
    manifest = Manifest(
        name=name,
        question="",
        sources=[Path(source).name for source in sources],
        notes=list(dict.fromkeys(notes)),
        score="evaluation" if all(part.score == "evaluation" for part in parts) else "training",
        baseline=parts[0].baseline,
        variants=variants,
        published={},
        threshold=parts[0].threshold,
        envs=[env for env in envs.values() if env.name not in columns],
        entries=entries,
    )
    return manifest, summaries


def _as_before(part: Manifest, stored: Manifest) -> Manifest:
    """Gives a report that is rebuilt by its name the anchors and the baseline that it had."""
    before = {env.name: env for env in stored.envs}
    envs = [before.get(env.name, env).model_copy(update={"steps": env.steps}) for env in part.envs]
    baseline = stored.baseline if stored.baseline in part.variants else part.baseline
    return part.model_copy(update={"envs": envs, "baseline": baseline})


def _imported(path: Path, results: Results) -> tuple[Manifest, list[Summary]]:
    if not path.exists():
        stored = results.names() if not path.suffix else []
        raise unknown("experiment, file or folder", str(path), [*stored, *map(str, path.parent.glob("*.csv"))])
    runs, now = read_logs(path) if path.is_dir() else read_runs(path), time.time()
    by_steps = sorted(runs, key=lambda run: run.steps)
    budgets, longest = {run.group: run.steps for run in by_steps}, {run.env: run.steps for run in by_steps}
    summaries = [run.summary(budgets[run.group], now) for run in runs]
    manifest = Manifest(
        name=path.name,
        question="",
        score="training",
        baseline=runs[0].variant,
        variants=dict.fromkeys((run.variant for run in runs), ""),
        published={},
        envs=[EnvEntry(name=env, steps=longest[env], anchor="") for env in dict.fromkeys(run.env for run in runs)],
        entries=[
            Entry(variant=run.variant, env=run.env, seed=run.seed, key=summary.key)
            for run, summary in zip(runs, summaries, strict=True)
        ],
    )
    return manifest, summaries


def _columns(envs: list[str], entries: list[Entry]) -> dict[str, str]:
    """Maps each environment to the one whose column it joins.

    Two versions of a task share a column, unless some variant has both, which shows that they are meant apart.
    """
    variants: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        variants[entry.env].add(entry.variant)
    first: dict[str, str] = {}
    columns = {}
    for env in envs:
        column = first.setdefault(re.sub(r"-v\d+$", "-v", env), env)
        if not variants[column] & variants[env]:
            columns[env] = column
            variants[column] |= variants[env]
    return columns


def _about_sources(parts: list[Manifest]) -> Iterator[str]:
    if len({part.score for part in parts}) > 1:
        yield "Not every source is scored by evaluation, so here none is."
    anchors: dict[str, str] = {}
    for part in parts:
        for change in part.overrides:
            yield f"The variants of {part.name} ran with {change}, whatever their labels say."
        for env in part.envs:
            if env.anchor and anchors.setdefault(env.name, env.anchor) != env.anchor:
                yield f"{env.name} differs between the sources in its options, its code or its packages' versions."


def _about_budgets(entries: list[Entry], summaries: Mapping[str, Summary]) -> Iterator[str]:
    budgets: dict[str, dict[int, str]] = defaultdict(dict)
    lengths: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for entry in entries:
        if summary := summaries.get(entry.key):
            lengths[entry.variant, entry.env].setdefault(summary.trial.get("steps", summary.steps), entry.seed)
    for (variant, env), seeds in lengths.items():
        budgets[env].setdefault(most := max(seeds), variant)
        # To set a run apart for having stopped early would score the variant by its survivors.
        if (least := min(seeds)) < _SAME_BUDGET * most:
            yield (
                f"The runs of {variant} on {env} count as its seeds, but seed {seeds[least]} ends at {least:,} steps "
                f"and seed {seeds[most]} at {most:,}. If their budgets differed, label them apart."
            )
    for env, variants in budgets.items():
        if (least := min(variants)) < _SAME_BUDGET * (most := max(variants)):
            fewer = f"{least:,} steps" if least else "an unknown number of steps"
            yield f"Budgets differ on {env}: {variants[least]} had {fewer}, and {variants[most]} {most:,}."


def rescored(manifest: Manifest, anchors: Anchors, baseline: str | None) -> Manifest:
    if baseline is not None and baseline not in manifest.variants:
        raise unknown("variant", baseline, manifest.variants)
    if anchors and not anchors.keys() & {env.name for env in manifest.envs}:
        raise InputError(f"The anchors are for none of {', '.join(env.name for env in manifest.envs)}.")
    envs = []
    for env in manifest.envs:
        random, best = anchors.get(env.name, (None, None))
        given = {"given_random": random, "fixed_anchors": None if best is None else (random, best)}
        envs.append(env if random is None else env.model_copy(update=given))
    names, notes = [env.name for env in envs], list(manifest.notes)
    if anchors and (lacking := [name for name in names if name not in anchors]):
        unused = ", ".join(name for name in anchors if name not in names)
        notes.append(f"The anchors given have no row for {', '.join(lacking)}." + f" Unused: {unused}." * bool(unused))
    changes: dict[str, object] = {"envs": envs, "notes": notes}
    if baseline not in (None, manifest.baseline):  # the stored differences are from the other one
        changes |= {"baseline": baseline, "variants": dict.fromkeys(manifest.variants, "")}
    return manifest.model_copy(update=changes)
