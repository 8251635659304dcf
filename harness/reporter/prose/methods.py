"""A paragraph for a paper's methods section, from the records alone."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.registry.notation import changes, said_once, spell
from harness.registry.plurals import count_of
from harness.reporter.history import other_numbers_of_seeds, was_run_until_decided
from harness.reporter.looks import plan_in_force
from harness.reporter.prose.scoring import caption
from harness.reporter.render.tables import number
from harness.reporter.runs import Runs
from harness.reporter.sections import looks, raw_scores
from harness.reporter.stats.scores import Scores
from harness.reporter.stats.significance import LEVEL
from harness.reporter.stats.statistics import RESAMPLES
from harness.store.records import Summary


def methods(runs: Runs, scores: Scores) -> str:
    return " ".join([*_design(runs), *_scoring(runs, scores), *_compute(runs)])


def _design(runs: Runs) -> Iterator[str]:
    manifest = runs.manifest
    verb = "compared" if runs.has_imports else "ran"
    yield f"We {verb} {_listed(manifest.variants)} on {_listed(env.name for env in manifest.envs)}."
    yield from _hyperparameters(runs)
    for study in manifest.studies:
        ranges = ", ".join(f"{path} in {where}" for path, where in study.space.items())
        yield f"{study.variant} was tuned by Optuna on other seeds, with {len(study.candidates)} candidates: {ranges}."
    yield from _imports(runs)


def _imports(runs: Runs) -> Iterator[str]:
    found = [summary for summary in runs.summaries.values() if summary.source]
    if found:
        count, sources = len(found), _listed(str(summary.source) for summary in found)
        columns = [column for summary in found if (column := summary.provenance.get("column"))]
        values = "returns" if all(summary.quantity == "return" for summary in found) else "scores"
        logged = f", with {values} logged as {_listed(columns)}" if columns else ""
        yield f"{count} run{'s were' if count > 1 else ' was'} imported, from {sources}{logged}."
        yield "Their hyperparameters and their cost are not given here."


def _hyperparameters(runs: Runs) -> Iterator[str]:
    """Yields one variant of each algorithm in full, the baseline first, and how its other variants differ from it."""
    manifest, configs = runs.manifest, runs.configs()
    differing: dict[str, dict[str, str]] = {manifest.baseline: {}}
    firsts: dict[frozenset[tuple[str, str]], str] = {}
    classes = {label: {env: config["class"] for env, config in own.items()} for label, own in configs.items()}
    for label, change in manifest.variants.items():
        if label == manifest.baseline:
            continue
        has_own_algorithm = not classes[label].items() <= classes[manifest.baseline].items()
        if not has_own_algorithm:
            # A report with another baseline has no stored texts.
            differing[manifest.baseline][label] = change or changes(configs[label], configs[manifest.baseline])
            continue
        # The text of a variant with another built-in algorithm is only that class's name.
        if change != said_once(classes[label]):
            differing[manifest.baseline][label] = change
        if (first := firsts.setdefault(frozenset(classes[label].items()), label)) == label:
            differing[label] = {}
        else:
            differing[first][label] = changes(configs[label], configs[first]) or "none"
    for first, others in differing.items():
        yield from _in_full(f"The baseline, {first}," if first == manifest.baseline else first, configs.get(first, {}))
        if first == manifest.baseline and (own_classes := manifest.variants.get(first)):
            yield f"{own_classes}."
        if listed := [f"{label} ({change})" for label, change in others.items() if change]:
            yield f"The differences from it were: {'; '.join(listed)}."


def _in_full(name: str, configs: dict[str, Any]) -> Iterator[str]:
    envs_by_config: dict[str, list[str]] = {}
    for env, config in configs.items():
        envs_by_config.setdefault(spell(config), []).append(env)
    for spelled, envs in envs_by_config.items():
        yield f"{name} was {spelled}{f' on {_listed(envs)}' * (len(envs_by_config) > 1)}."


def _scoring(runs: Runs, scores: Scores) -> Iterator[str]:
    yield f"Each variant had {caption(runs, scores).replace('Brackets are', 'Intervals on scores are')}"
    if runs.manifest.raw:
        yield from raw_scores.methods(scores, runs.manifest.baseline)
        return
    counted = scores.anchors.loc[scores.counted_envs]
    anchors = "; ".join(
        f"{number(row['random'])} and {number(row['best'])} on {env}" for env, row in counted.iterrows()
    )
    yield (
        "The mean's interval is Welch's, and the standard error of the IQM (Agarwal et al., 2021) is from a bootstrap "
        f"of {RESAMPLES:,} resamples."
    )
    if anchors:
        yield f"The anchors were {anchors}."
    drew = any(own.by_seed for own in scores.samples.values())
    if plan := plan_in_force(runs.manifest):
        yield from looks.methods(runs.manifest, plan, by_seed=drew)
    elif drew:
        yield (
            "Where a seed drew a hyperparameter, its runs in all environments were one observation, and variants that "
            "drew were paired by seed in tests and intervals."
        )
    if not plan and len(scores.samples) > 1 and runs.manifest.baseline in scores.samples:
        correction = "Bonferroni" if (margin := runs.manifest.margin) else "Holm"
        yield (
            f"Each variant was compared with {runs.manifest.baseline} by a two-sided permutation test of the mean, "
            f"stratified by environment, at a family-wise level of {LEVEL:.0%} by {correction}'s method; intervals on "
            "differences are Welch's."
        )
        if was_run_until_decided(runs.manifest) or other_numbers_of_seeds(runs.manifest):
            yield "The number of seeds was chosen after some results were seen, and that level does not allow for it."
        if margin:
            yield (
                f"A variant was declared equivalent if its interval, with the same correction, lay within ±{margin:g}."
            )
    asked, (scored, diverged) = len(runs.manifest.entries), scores.table[["runs", "diverged"]].sum()
    # Another tool's log does not say whether its run diverged.
    kept = f", and {diverged} diverged and were kept" * bool(diverged or not runs.has_imports)
    verb = "was" if asked - scored == 1 else "were"
    yield f"Of {count_of(asked, 'run')}, {asked - scored} had no score and {verb} left out{kept}."


def _compute(runs: Runs) -> Iterator[str]:
    own = {summary.key: summary for summary in runs.summaries.values() if "versions" in summary.provenance}.values()
    if own:
        versions = (f"{name} {version}" for one in own for name, version in _versions_used(one).items())
        hours = sum(summary.cpu_seconds or 0 for summary in own) / 3600
        processors = (summary.provenance["hardware"]["cpu"] for summary in own)
        gpu = ", with a GPU" * any(summary.trial["device"] != "cpu" for summary in own)
        which = "The runs that were not imported" if runs.has_imports else "These runs"
        yield f"{which} took {hours:.3g} CPU hours on {_listed(processors)}{gpu}, using {_listed(versions)}."
    commands = {entry.variant: one.provenance.get("command") for entry, one in runs.summaries.items()}
    yield from (f'{label} was the command "{command}".' for label, command in commands.items() if command)
    trainers: dict[str, list[str]] = {}
    for entry, summary in runs.summaries.items():
        for name, version in summary.provenance.get("trainer", {}).items():
            trainers.setdefault(entry.variant, []).append(f"{name} {version}")
    yield from (f"{label} ran on {_listed(used)}." for label, used in trainers.items())


def _versions_used(summary: Summary) -> dict[str, str]:
    """Every trial records MuJoCo's version, whatever its environment."""
    has_mujoco = {"mujoco", "dm_control"} & {*summary.trial.get("env", {}).get("versions", ())}
    return {name: version for name, version in summary.provenance["versions"].items() if has_mujoco or name != "mujoco"}


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{('; ' if any(',' in name for name in others) else ', ').join(others)} and {last}" if others else last
