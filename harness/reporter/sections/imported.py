"""How runs from other tools' logs were scored, and a warning where that was not in one way."""

from collections import defaultdict
from collections.abc import Iterator

from harness.reporter.runs import Runs
from harness.store.records import Kind

_MEASURES: dict[Kind, str] = {
    "episodes": "the mean return of its last 100 training episodes",
    "means": "the last mean of training returns that it logged",
    "evaluations": "the mean return of its last evaluation",
    "scores": "the final score that its file gives",
}


def _variants_by_kind(runs: Runs) -> dict[Kind, dict[str, None]]:
    variants: dict[Kind, dict[str, None]] = defaultdict(dict)
    for entry, summary in runs.summaries.items():
        variants[runs.scored_from(summary)][entry.variant] = None
    return variants


def measure(runs: Runs, usual: str) -> str:
    """Returns what a run's score is. `usual` is what it is for a run that the harness scored."""
    kinds = _variants_by_kind(runs) if runs.has_logged_runs and not runs.manifest.metric else {}
    return ", or ".join(_MEASURES[kind] for kind in kinds) or usual


def curve_label(runs: Runs) -> str:
    if runs.manifest.metric:  # which no run from a log has
        return f"{runs.manifest.score} {runs.manifest.measure}"
    kinds = _variants_by_kind(runs).keys() - {"scores"}
    if "evaluations" not in kinds:
        return "training return"
    return "evaluation return" if len(kinds) == 1 else "training or evaluation return"


def about_kinds(runs: Runs) -> Iterator[str]:
    if len(variants := _variants_by_kind(runs)) > 1 and not runs.manifest.metric:
        ways = ". ".join(f"{'; '.join(labels)}: {_MEASURES[kind]}" for kind, labels in variants.items())
        mixed = "evaluations" in variants and variants.keys() & {"episodes", "means"}
        advice = " Training returns include exploration. Where the runs have both, --score chooses one for all."
        yield f"The variants were scored in different ways. {ways}.{advice * bool(mixed)}"
