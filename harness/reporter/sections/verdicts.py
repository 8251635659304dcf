"""Each variant against the baseline: by how much it differs, and whether these seeds can tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness.reporter.render.comparison_figures import forest
from harness.reporter.render.tables import Table, decimal, with_interval
from harness.reporter.runs import Runs
from harness.reporter.sections.section import Section
from harness.reporter.stats import significance
from harness.reporter.stats.samples import Samples, contrast, paired_seeds
from harness.reporter.stats.scores import Scores
from harness.reporter.stats.significance import LEVEL, MAX_SEEDS
from harness.reporter.stats.statistics import ByEnv
from harness.store.records import Manifest

STEM = "verdicts"
BETTER, WORSE, OPEN, IDENTICAL = "better", "worse", "cannot tell yet", "identical"
_CAPTION = (
    "Differences are of the mean normalized score, each with its own 95% Welch interval. P(better) is the chance that "
    "a run beats one of the baseline's. Verdicts are from a permutation test within environments, at "
    f"{LEVEL:.0%} after Holm's correction."
)
_IF_PAIRED = " Where both sides drew a hyperparameter, the interval and the test are paired by seed."
_IF_OPEN = (
    ' "Cannot tell yet" is not "no difference": Seeds is about how many would give 80% power against a difference of '
    "that size."
)
_IF_IDENTICAL = " An identical variant's runs are the baseline's bit for bit, so its change did nothing."


def verdicts(runs: Runs, scores: Scores) -> Section | None:
    baseline, samples = runs.manifest.baseline, scores.samples
    others = [variant for variant in samples if variant != baseline]
    if baseline not in samples or not others:
        return None
    gaps = [contrast(samples, {variant: 1, baseline: -1}) for variant in others]
    p = significance.p_values([strata(samples[variant], samples[baseline]) for variant in others])
    paired = {variant for variant in others if paired_seeds([samples[variant], samples[baseline]])}
    for number, variant in enumerate(others):
        if variant not in paired and (samples[variant].by_seed or samples[baseline].by_seed):
            # Relabelling within environments takes a seed's runs for independent, and Welch's test does not.
            p[number] = np.fmax(p[number], significance.welch_p(gaps[number]))
    identical, rows = _identical_variants(runs), []
    for variant, difference, plain, adjusted in zip(others, gaps, p, significance.holm(p), strict=True):
        pair = samples[variant].by_env, samples[baseline].by_env
        gap, low, high = difference.interval()
        verdict = IDENTICAL if variant in identical else OPEN if adjusted > LEVEL else BETTER if gap > 0 else WORSE
        fewest = significance.minimum_seeds(len(pair[0]), len(others), paired=variant in paired)
        needed = significance.seeds_needed(difference, len(others), fewest) if verdict == OPEN else math.nan
        rows.append(
            {
                "variant": variant,
                "change": runs.manifest.variants[variant],
                "difference": gap,
                "difference_low": low,
                "difference_high": high,
                "probability_of_improvement": significance.probability_of_improvement(*pair),
                "p": plain,
                "p_adjusted": adjusted,
                "verdict": verdict,
                "seeds_needed": needed,
            }
        )
    frame, found = pd.DataFrame(rows), {row["verdict"] for row in rows}
    header = ["Variant", "Difference", "P(better)", "p", "Verdict", "Seeds"][: 5 + (OPEN in found)]
    table = Table(f"Against {baseline}", header, [_cells(row)[: len(header)] for row in rows], [])
    caption = _CAPTION + _IF_PAIRED * bool(paired) + _IF_OPEN * (OPEN in found) + _IF_IDENTICAL * (IDENTICAL in found)
    return Section(STEM, frame, table, caption, lambda: forest(frame, baseline))


def strata(first: Samples, second: Samples) -> tuple[ByEnv, ByEnv]:
    """Returns the strata of the permutation test: the environments, or the seeds where they pair the variants."""
    if seeds := paired_seeds([first, second]):
        return list(first.seed_means(seeds)[:, None]), list(second.seed_means(seeds)[:, None])
    return first.by_env, second.by_env


def _cells(row: dict[str, Any]) -> list[str]:
    seeds = row["seeds_needed"]
    return [
        row["variant"],
        with_interval(row["difference"], row["difference_low"], row["difference_high"]),
        decimal(row["probability_of_improvement"]),
        f"{row['p_adjusted']:.2g}",
        row["verdict"],
        "-" if math.isnan(seeds) else f"over {MAX_SEEDS:,}" if math.isinf(seeds) else f"{seeds:.0f}",
    ]


def _identical_variants(runs: Runs) -> set[str]:
    """Returns the variants that ended as the baseline did, in every environment and seed that both have."""
    endings: dict[str, dict[tuple[str, int], str]] = defaultdict(dict)
    for entry, summary in runs.summaries.items():
        if summary.outcome:
            endings[entry.variant][entry.env, entry.seed] = summary.outcome
    usual = endings.pop(runs.manifest.baseline, {})
    return {name for name, own in endings.items() if {own[at] == usual[at] for at in own.keys() & usual} == {True}}


def answer(section: Section | None, baseline: str) -> list[str]:
    """Returns the verdicts as sentences, from the best variant down."""
    if section is None or section.rows is None:
        return []
    openings = {
        BETTER: f"Better than {baseline}",
        WORSE: f"Worse than {baseline}",
        OPEN: f"Not yet told apart from {baseline}",
        IDENTICAL: f"Bit for bit the same as {baseline}",
    }
    named = section.rows.sort_values("difference", ascending=False).groupby("verdict")["variant"].agg("; ".join)
    return [f"{opening}: {named[verdict]}." for verdict, opening in openings.items() if verdict in named]


def too_few_seeds(manifest: Manifest, *, paired: bool = False) -> Iterator[str]:
    """Yields a warning if no result of this experiment could give a verdict."""
    if comparisons := len(manifest.variants) - 1:
        seeds = max(Counter((entry.variant, entry.env) for entry in manifest.entries).values())
        if seeds < (fewest := significance.minimum_seeds(len(manifest.envs), comparisons, paired=paired)):
            yield (
                f"No scores could give a verdict here, with {seeds} seed{'s' * (seeds > 1)} for each variant. "
                f"It takes {fewest}."
            )
