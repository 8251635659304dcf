"""A group-sequential design: when to look, each look's intervals and verdicts, and where the next seeds go.

Scores are normalized, in an array of (variants, tasks, seeds) with the baseline first and NaN past a variant's last
seed on a task. Any axes before those are independent experiments, which lets simulations run this very code.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads each of its parts on first use
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from harness.reporter.stats.significance import LEVEL
from harness.reporter.stats.statistics import Sample

Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

BETTER, WORSE, EQUIVALENT, OPEN, IDENTICAL = "better", "worse", "equivalent", "cannot tell yet", "identical"
SEEDS_TO_SEE_FAILURES = 20
"""So many seeds miss a failure of one run in five 1% of the time."""
LEAST_SHARE = 0.5
"""No task has less than this share of the scheduled seeds."""
UNSEEN_LEVEL = 0.01
"""The part of `LEVEL` that is kept for runs of a kind that has not come up yet. The looks spend the rest."""
_MUCH_NOISIER, _ROUNDING = 2, 1e-9


def schedule(first: int, cap: int) -> list[int]:
    """Returns the seeds at each look: every multiple of 5 up to 50, and then steps of about a fifth."""
    looks = [first]
    while looks[-1] < cap:
        looks.append(min(cap, looks[-1] // 5 * 5 + 5 * max(1, looks[-1] // 25)))
    return looks


def nominal_levels(looks: Sequence[int], comparisons: int) -> list[float]:
    """Returns each look's two-sided level, by alpha spending (Lan and DeMets, 1983) in proportion to the seeds.

    Each comparison has an equal part of the level. The sum of the scores is taken as a Brownian motion, and `mass` is
    the distribution of the paths that have crossed no boundary yet.
    """
    points, mass, levels = np.zeros(1), np.ones(1), []

    def overspent(boundary: float, std: float, allowed: float) -> float:
        return float(2 * mass @ ndtr((points - boundary) / std)) - allowed

    fractions, alpha = np.divide(looks, looks[-1]), (LEVEL - UNSEEN_LEVEL) / comparisons
    for fraction, step in zip(fractions, np.diff(fractions, prepend=0), strict=True):
        boundary = scipy.optimize.brentq(overspent, 0, 10, (math.sqrt(step), step * alpha))
        levels.append(float(f"{2 * ndtr(-boundary / math.sqrt(fraction)):.4g}"))
        edges = np.linspace(-boundary, boundary, 401)
        mass = mass @ np.diff(ndtr((edges - points[:, None]) / math.sqrt(step)))
        points = (edges[1:] + edges[:-1]) / 2
    return levels


class Moments(NamedTuple):
    """What the design needs of each variant's scores on each task. It takes two runs."""

    seeds: Counts
    mean: Sample
    variance: Sample
    third_cumulant: Sample
    lowest: Sample

    @classmethod
    def of(cls, scores: Sample) -> "Moments":
        has_run = ~np.isnan(scores)
        seeds = has_run.sum(-1)
        mean = scores.sum(-1, where=has_run) / seeds
        residuals = np.where(has_run, scores - mean[..., None], 0)
        squares = np.square(residuals)
        cubes = (squares * residuals).sum(-1) * seeds / np.maximum(seeds - 2, 1)
        return cls(seeds, mean, squares.sum(-1) / (seeds - 1), cubes / (seeds - 1), np.fmin.reduce(scores, -1))


class Differences(NamedTuple):
    """Each variant's mean over tasks minus the baseline's, with its interval."""

    estimate: Sample
    low: Sample
    high: Sample

    def within(self, margin: float | Sample) -> Flags:
        return (-margin < self.low) & (self.high < margin)

    def verdicts(self, margin: float | Sample) -> NDArray[np.str_]:
        return np.select([self.low > 0, self.high < 0, self.within(margin)], [BETTER, WORSE, EQUIVALENT], OPEN)


def differences(moments: Moments, level: float, is_open: Flags) -> Differences:
    """Returns Welch's stratified interval, with each end moved out to the farthest of three others.

    Each of those mends one way in which Welch's is too narrow where some runs fail. `is_open` has no baseline.
    """
    seeds, mean, variance, third_cumulant, _ = moments
    tasks = seeds.shape[-1]
    parts = variance / seeds / tasks**2
    error = np.sqrt(_of_both(parts)) + _ROUNDING
    freedom = error**4 / np.maximum(_of_both(parts**2 / (seeds - 1)), _ROUNDING**4)
    welch, z = -stdtrit(np.maximum(freedom, 1), level / 2) * error, -ndtri(level / 2)

    # The runs of one variant may all have been lucky, where those of the others show how noisy the task is.
    is_pooled = _with_baseline(is_open, np.ones(is_open.shape[:-1], bool))
    pooled = z * np.sqrt(_of_both(_pooled_variance(moments, is_pooled) / seeds / tasks**2))

    # A mean that saw too few failures is too high, and its variance too low (the Cornish-Fisher expansion of t).
    cumulant = (third_cumulant / seeds**2).sum(-1) / tasks**3
    skew = (cumulant[..., 1:] - cumulant[..., :1]) / error**2 * (2 * z**2 + 1) / 6

    half = np.max([welch, pooled, _unseen(moments, error)], 0)
    estimate = (mean[..., 1:, :] - mean[..., :1, :]).mean(-1)
    return Differences(estimate, estimate - np.maximum(half, welch - skew), estimate + np.maximum(half, welch + skew))


def seeds_to_trust(comparisons: int) -> int:
    """Returns the seeds after which no variant is likely to have hidden a failure of one run in five."""
    return max(SEEDS_TO_SEE_FAILURES, math.ceil(math.log(LEVEL / comparisons, 0.8)))


def _unseen(moments: Moments, error: Sample) -> Sample:
    """Returns how far the truth may be from the estimate, if a kind of run has not come up yet.

    That is a failure or a breakthrough, taken to be the whole scale away from the mean, or as far as the task's
    lowest run. At a rate that the runs miss with probability q, it shifts the estimate by that rate times that
    distance. The normal error has the level that is left: `UNSEEN_LEVEL` / q.
    """
    seeds, reaches = moments.seeds, []
    depth = moments.mean - np.minimum(moments.lowest.min(-2, keepdims=True), 0)
    distance = np.where(seeds < seeds_to_trust(seeds.shape[-2] - 1), np.maximum(depth, 1), 0)
    for q in UNSEEN_LEVEL ** np.array([0.25, 0.5, 0.75, 0.9, 0.99]):
        shift = ((1 - q ** (1 / (seeds * seeds.shape[-1]))) * distance).max(-1)
        reaches.append(np.maximum(shift[..., 1:], shift[..., :1]) - ndtri(UNSEEN_LEVEL / q) * error)
    return np.asarray(np.max(reaches, 0))


def next_seeds(moments: Moments, is_open: Flags, scheduled: int, cap: int) -> Counts:
    """Returns the seeds that each variant should have on each task at the next look.

    Once they have enough to show their failures, tasks share them by standard deviation (Neyman's allocation), scaled
    to the precision that `scheduled` seeds on every task would give. The baseline is in every comparison, so it gets
    the square root of their number times more.
    """
    is_running = _with_baseline(is_open, is_open.any(-1))
    # A variant that is far noisier than the quietest has no say. If its own failures bought it seeds, they would be
    # diluted while its lucky tasks stayed lucky, and that bias does not shrink with the number of tasks.
    total = np.where(is_running, moments.variance.sum(-1, keepdims=True), np.inf)
    has_say = total <= _MUCH_NOISIER * total.min(-2, keepdims=True)
    std = np.sqrt(_pooled_variance(moments, has_say if scheduled < cap else is_running | has_say)) + _ROUNDING
    share = np.maximum(std * std.sum(-1, keepdims=True) / np.square(std).sum(-1, keepdims=True), LEAST_SHARE)
    if scheduled <= SEEDS_TO_SEE_FAILURES:
        share = np.ones_like(share)
    multiple = _with_baseline(np.ones(is_open.shape), np.sqrt(is_open.sum(-1)))
    wanted = np.ceil(np.round(scheduled * share * multiple, 3)).astype(int)
    least = np.maximum(moments.seeds + 1, min(scheduled, SEEDS_TO_SEE_FAILURES))
    return np.where(is_running, np.minimum(np.maximum(wanted, least), cap), moments.seeds)


def paired(scores: Sample) -> Sample:
    """Returns each seed's mean over the tasks, less the baseline's: one task, on which the baseline scores 0."""
    means = scores.mean(-2, keepdims=True)
    return np.asarray(means - means[..., :1, :, :])


def narrowest(comparisons: int, tasks: int, seeds: int) -> float:
    """Returns the least half-width that an interval can have with so many seeds: where every run ties."""
    moments = Moments.of(np.full((comparisons + 1, tasks, seeds), 0.5))
    return float(differences(moments, LEVEL, np.ones(comparisons, bool)).high[0])


def _pooled_variance(moments: Moments, is_pooled: Flags) -> Sample:
    """Returns each task's variance, pooled over the variants of this column."""
    freedom = (moments.seeds - 1) * is_pooled
    return np.asarray((freedom * moments.variance).sum(-2, keepdims=True) / freedom.sum(-2, keepdims=True))


def _of_both(values: Sample) -> Sample:
    """Returns the sum over the tasks of a variant and of the baseline."""
    sums = values.sum(-1)
    return np.asarray(sums[..., 1:] + sums[..., :1])


def _with_baseline(variants: NDArray[Any], baseline: Any) -> NDArray[Any]:
    """Returns a column with the baseline's value on top of the variants'."""
    return np.concatenate([np.expand_dims(baseline, -1), variants], -1)[..., None]
