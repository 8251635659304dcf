"""Aggregates of normalized scores, with intervals, as in Agarwal et al. (2021)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sample = NDArray[np.float64]
RESAMPLES, _PROFILE_RESAMPLES = 10_000, 2000
CONFIDENCE = 0.95
_TAILS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_NUMBERS_AT_A_TIME = 500_000


def _iqm(by_env: Sequence[Sample]) -> Any:
    pooled = np.sort(np.concatenate(by_env, -1))
    dropped = pooled.shape[-1] // 4
    return pooled[..., dropped : pooled.shape[-1] - dropped].mean(-1)


# Each is of one sample for each environment, along their last axis.
_ESTIMATORS: dict[str, Callable[[Sequence[Sample]], Any]] = {
    "mean": lambda by_env: np.mean([sample.mean(-1) for sample in by_env], 0),
    "iqm": _iqm,
    "median": lambda by_env: np.median([sample.mean(-1) for sample in by_env], 0),
    "gap": lambda by_env: 1 - np.mean([np.minimum(sample, 1).mean(-1) for sample in by_env], 0),
}
AGGREGATES = tuple(name + end for name in _ESTIMATORS for end in ("", "_low", "_high"))


def aggregate(by_env: Sequence[Sample], names: Iterable[str] = _ESTIMATORS) -> dict[str, float]:
    """Each with a percentile interval from resampling runs within environments.

    One run in an environment says nothing about its spread, so then there is no interval.
    """
    resampled: dict[str, list[Sample]] = {name: [] for name in names}
    rng, rows = np.random.default_rng(0), max(1, _NUMBERS_AT_A_TIME // sum(map(len, by_env)))
    for done in range(0, RESAMPLES if min(map(len, by_env)) > 1 else 0, rows):
        drawn = [rng.choice(sample, (min(rows, RESAMPLES - done), len(sample))) for sample in by_env]
        for name, values in resampled.items():
            values.append(_ESTIMATORS[name](drawn))
    found: dict[str, float] = {}
    for name, values in resampled.items():
        low, high = np.quantile(np.concatenate(values), _TAILS) if values else (np.nan, np.nan)
        found |= {name: float(_ESTIMATORS[name](by_env)), f"{name}_low": float(low), f"{name}_high": float(high)}
    return found


def profile(by_env: Sequence[Sample], thresholds: Sample) -> Sample:
    """The share of runs above each threshold, with environments weighted equally."""
    return np.asarray(np.mean([(sample[:, None] > thresholds).mean(0) for sample in by_env], 0))


def profile_band(by_env: Sequence[Sample], thresholds: Sample) -> Sample:
    """The low ends of pointwise intervals, and the high ends."""
    rng, resampled = np.random.default_rng(0), np.zeros((_PROFILE_RESAMPLES, len(thresholds)))
    for sample in by_env:
        shares = rng.multinomial(len(sample), np.full(len(sample), 1 / len(sample)), _PROFILE_RESAMPLES) / len(sample)
        resampled += shares @ (sample[:, None] > thresholds)
    return np.quantile(resampled / len(by_env), _TAILS, axis=0)
