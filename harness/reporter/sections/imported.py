"""What runs' scores are made from, and a warning where that was not one thing."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from harness.reporter.runs import Runs
from harness.store.curves import SCORED_EPISODES
from harness.store.records import Entry, Kind

_Way = tuple[Kind, str]
"""The kind of a run's values, and what they measure."""


def _runs_by_way(runs: Runs) -> dict[_Way, list[Entry]]:
    entries: dict[_Way, list[Entry]] = defaultdict(list)
    for entry, summary in runs.summaries.items():
        entries[runs.scored_from(summary), summary.quantity].append(entry)
    return entries


def _worded(runs: Runs, way: _Way, entries: Collection[Entry]) -> str:
    kind, name = way
    return {
        "episodes": f"the mean {name} of {_episodes(runs, entries)}",
        "means": "the last mean of training returns that it logged"
        if name == "return"
        else f"the last {name} that it logged",
        "evaluations": f"the mean {name} of its last evaluation",
        "scores": f"the final {'score' if name == 'return' else name} that its file gives",
    }[kind]


def _episodes(runs: Runs, entries: Collection[Entry]) -> str:
    counts = [count for entry in entries if (count := runs.summaries[entry].episodes)] or [SCORED_EPISODES]
    if max(counts) == 1:
        return "its one training episode"
    if max(counts) < SCORED_EPISODES:
        return f"all its {min(counts)}{f' to {max(counts)}' * (max(counts) > min(counts))} training episodes"
    return f"its last {SCORED_EPISODES} training episodes" + " (or of all, if it had fewer)" * (
        min(counts) < SCORED_EPISODES
    )


def measure(runs: Runs) -> str:
    """Returns what a run's score is."""
    manifest = runs.manifest
    if runs.has_logged_runs and not manifest.metric:
        return ", or ".join(_worded(runs, way, entries) for way, entries in _runs_by_way(runs).items())
    if manifest.score == "evaluation":
        return f"its final policy's mean {manifest.measure}, acting greedily"
    return _worded(runs, ("episodes", manifest.measure), runs.summaries)


def curve_label(runs: Runs) -> str:
    if runs.manifest.metric:  # which no run from a log has
        return f"{runs.manifest.score} {runs.manifest.measure}"
    ways = [(kind, name) for kind, name in _runs_by_way(runs) if kind != "scores"]
    phases = sorted({"evaluation" if kind == "evaluations" else "training" for kind, _ in ways}, reverse=True)
    return f"{' or '.join(phases) or 'training'} {' or '.join(dict.fromkeys(name for _, name in ways)) or 'return'}"


def about_kinds(runs: Runs) -> Iterator[str]:
    if runs.manifest.metric:
        return
    ways = _runs_by_way(runs)
    if len(ways) > 1:
        each = ". ".join(
            f"{'; '.join(dict.fromkeys(entry.variant for entry in entries))}: {_worded(runs, way, entries)}"
            for way, entries in ways.items()
        )
        kinds = {kind for kind, _ in ways}
        mixed = "evaluations" in kinds and kinds & {"episodes", "means"}
        advice = " Training returns include exploration. Where the runs have both, --score chooses one for all."
        yield f"The variants were scored in different ways. {each}.{advice * bool(mixed)}"
    measured = {env.name for env in runs.manifest.envs if env.given_random is None and not env.fixed_anchors}
    names = [name for (_, name), own in ways.items() if name != "return" and measured & {entry.env for entry in own}]
    if names and not runs.manifest.raw:
        yield f"{names[0]} is scaled by a random policy's return. If it is not a return, give --anchors or --raw."
