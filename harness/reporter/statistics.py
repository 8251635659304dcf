"""Aggregates of normalized scores, with intervals, as in Agarwal et al. (2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats
from numpy.typing import NDArray

Sample = NDArray[np.float64]
RESAMPLES = 10_000
CONFIDENCE = 0.95
AGGREGATES = ("mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high", "median", "median_low", "median_high")


def aggregate(by_env: Sequence[Sample]) -> dict[str, float]:
    """Each with a percentile interval from resampling runs within environments. The median is of environments' means.

    One run in an environment says nothing about its spread, so then there is no interval.
    """
    low: Any = np.full(3, np.nan)
    high: Any = low
    if min(map(len, by_env)) > 1:
        low, high = scipy.stats.bootstrap(
            by_env,
            _estimates,
            n_resamples=RESAMPLES,
            batch=max(1, 1_000_000 // sum(map(len, by_env))),
            vectorized=True,
            confidence_level=CONFIDENCE,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
    return dict(zip(AGGREGATES, np.transpose([_estimates(*by_env), low, high]).ravel().tolist(), strict=True))


def _estimates(*by_env: Sample, axis: int = -1) -> Sample:
    means = [sample.mean(axis) for sample in by_env]
    iqm = scipy.stats.trim_mean(np.concatenate(by_env, axis), 0.25, axis)
    return np.array([np.mean(means, axis=0), iqm, np.median(means, axis=0)])
