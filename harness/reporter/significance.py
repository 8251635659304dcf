"""Whether two variants differ: a permutation test and Welch's interval, each stratified by environment.

A variant is given as one sample of scores for each environment, and its mean weights those equally.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.stats

from harness.reporter.statistics import CONFIDENCE, Sample

ByEnv = Sequence[Sample]
Sizes = tuple[tuple[int, int], ...]
LEVEL, POWER, MOST_SEEDS = 0.05, 0.8, 1000
_FEWEST_SHUFFLES = 10_000
_NUMBERS_AT_A_TIME = 2_000_000


def p_values(pairs: Sequence[tuple[ByEnv, ByEnv]]) -> Sample:
    """For each pair, the share of relabellings within environments that set the means as far apart, either way."""
    # Enough that the least p is well below what the correction asks for.
    shuffles = max(_FEWEST_SHUFFLES, math.ceil(10 * len(pairs) / LEVEL))
    alike: dict[Sizes, list[int]] = defaultdict(list)
    for number, pair in enumerate(pairs):
        alike[tuple((len(first), len(second)) for first, second in zip(*pair, strict=True))].append(number)
    found = np.empty(len(pairs))
    for sizes, numbers in alike.items():
        scores = np.transpose([np.concatenate([*itertools.chain(*zip(*pairs[n], strict=True))]) for n in numbers])
        weights = [np.repeat([1 / first, -1 / second], [first, second]) for first, second in sizes]
        # Rounding must not break a tie, or equal scores would seem to differ.
        observed = np.abs(np.concatenate(weights) @ scores) - 1e-12 * len(sizes) * np.abs(scores).max(0)
        as_far, total = np.zeros(len(numbers)), 0
        for relabelled in _relabellings(sizes, weights, shuffles):
            as_far += (np.abs(relabelled @ scores) >= observed).sum(0)
            total += len(relabelled)
        found[numbers] = as_far / total
        if any(first != second for first, second in sizes):
            # With unequal counts, relabelling takes a wider spread on the smaller side for another mean.
            found[numbers] = np.fmax(found[numbers], [_welch_p(*pairs[number]) for number in numbers])
    return found


def _welch_p(first: ByEnv, second: ByEnv) -> float:
    gap, error, freedom = _with_error([*first, *second], _signs(len(first)))
    return 2 * float(scipy.stats.t.sf(abs(gap) / error, freedom)) if error > 0 else math.nan


def _relabellings(sizes: Sizes, weights: list[Sample], shuffles: int) -> Iterator[Sample]:
    """Rows of weights: all that there are, or else the true one and so many at random."""
    if math.prod(math.comb(first + second, first) for first, second in sizes) <= shuffles:
        by_env = [
            [
                np.where(np.isin(np.arange(first + second), chosen), 1 / first, -1 / second)
                for chosen in itertools.combinations(range(first + second), first)
            ]
            for first, second in sizes
        ]
        yield np.array([np.concatenate(row) for row in itertools.product(*by_env)])
        return
    yield np.concatenate(weights)[None]
    rng, rows = np.random.default_rng(0), max(1, _NUMBERS_AT_A_TIME // sum(map(len, weights)))
    for done in range(0, shuffles, rows):
        yield np.hstack([rng.permuted(np.tile(row, (min(rows, shuffles - done), 1)), axis=1) for row in weights])


def holm(p: Sample) -> Sample:
    """Holm's (1979) adjusted p-values, which bound the chance of any false verdict among them."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def contrast(samples: Sequence[Sample], weights: Sequence[float]) -> tuple[float, float, float]:
    """The weighted sum of the samples' means, and its t interval with Satterthwaite's degrees of freedom."""
    estimate, error, freedom = _with_error(samples, weights)
    half = error and error * float(scipy.stats.t.ppf((1 + CONFIDENCE) / 2, freedom))
    return estimate, estimate - half, estimate + half


def _with_error(samples: Sequence[Sample], weights: Sequence[float]) -> tuple[float, float, float]:
    estimate = float(np.dot(weights, [sample.mean() for sample in samples]))
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return estimate, math.nan, math.nan
    variances = np.square(weights) * [sample.var(ddof=1) for sample in samples] / sizes
    return estimate, math.sqrt(variances.sum()), _freedom(variances, sizes) if variances.any() else math.nan


def _freedom(variances: Sample, sizes: Any) -> Any:
    return 1 / (np.square(variances / variances.sum()) / (sizes - 1)).sum(-1)


def difference(first: ByEnv, second: ByEnv) -> tuple[float, float, float]:
    return contrast([*first, *second], _signs(len(first)))


def _signs(envs: int) -> list[float]:
    return [1 / envs] * envs + [-1 / envs] * envs


def probability_of_improvement(first: ByEnv, second: ByEnv) -> float:
    """The share of pairs of runs that the first wins, with ties as half, averaged over environments."""
    shares = []
    for ours, theirs in zip(first, map(np.sort, second), strict=True):
        beaten = np.searchsorted(theirs, ours, "left") + np.searchsorted(theirs, ours, "right")
        shares.append(beaten.mean() / 2 / len(theirs))
    return float(np.mean(shares))


def fewest_seeds(envs: int, comparisons: int) -> int:
    """With fewer, even a variant that won or lost every pair of runs would get no verdict."""
    return next(n for n in itertools.count(1) if 2 * comparisons / math.comb(2 * n, n) ** envs <= LEVEL)


def seeds_to_settle(first: ByEnv, second: ByEnv, comparisons: int) -> float:
    """For each variant and environment, to find a difference of the size seen four times in five.

    Infinite past `MOST_SEEDS`, and NaN where a single run leaves the spread unknown.
    """
    samples = [*first, *second]
    if (at_hand := min(map(len, samples))) < 2:
        return math.nan
    gap, variances = abs(difference(first, second)[0]), np.array([sample.var(ddof=1) for sample in samples])
    seeds = np.arange(max(at_hand + 1, fewest_seeds(len(first), comparisons)), MOST_SEEDS + 1)
    enough = np.full(len(seeds), gap > 0)
    if variances.any():
        t = scipy.stats.t(_freedom(variances, seeds[:, None]))
        margin = t.ppf(1 - LEVEL / comparisons / 2) + t.ppf(POWER)
        enough = margin * np.sqrt(variances.sum() / seeds) / len(first) <= gap
    return float(seeds[enough][0]) if enough.any() else math.inf
