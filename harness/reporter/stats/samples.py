"""Variants' scores as the statistics take them, and which of them are independent."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.reporter.stats.statistics import ByEnv, Contrast, Sample, mean_of


@dataclass(frozen=True)
class Samples:
    """One variant's scores in each counted environment, in order of seed."""

    by_env: ByEnv
    seeds: Sequence[int] = ()
    """The seeds of every sample, if each drew a hyperparameter. A seed's runs are then one observation."""

    @property
    def by_seed(self) -> bool:
        return bool(self.seeds)

    def seed_means(self, seeds: Sequence[int]) -> Sample:
        return np.asarray(np.mean(self.by_env, 0)[np.isin(self.seeds, seeds)])

    def first(self, counts: Sequence[int]) -> "Samples":
        """Returns so many of the first runs in each environment."""
        return Samples([own[:count] for own, count in zip(self.by_env, counts, strict=True)], self.seeds[: counts[0]])


def samples_of(runs: pd.DataFrame, column: str, anchors: pd.DataFrame) -> dict[str, Samples]:
    """Returns the samples of the variants that have every counted environment, whatever the order of the rows."""
    counted, found = sorted(anchors.index[anchors["counted"]]), {}
    drew = set(runs["variant"][runs["drawn"]])
    for variant, own in runs.dropna(subset=column).sort_values("seed").groupby("variant"):
        if variant in drew:
            own = own[own.groupby("seed")["env"].transform("size") == len(counted)]
        values, rows = own[column].to_numpy(), own.groupby("env").indices
        if all(env in rows for env in counted):
            seeds = own["seed"].unique().tolist() if variant in drew else ()
            found[str(variant)] = Samples([values[rows[env]] for env in counted], seeds)
    return found


def paired_seeds(variants: Iterable[Samples]) -> list[int]:
    """Returns the seeds that drew a hyperparameter in all of these, unless they are too few to show a variance."""
    seeds = functools.reduce(set.intersection, (set(one.seeds) for one in variants))
    return sorted(seeds) if len(seeds) > 1 else []


def contrast(samples: Mapping[str, Samples], weights: Mapping[str, float]) -> Contrast:
    """Returns a weighted sum of variants' means.

    A seed draws alike in every variant, so those that draw are paired by seed.
    """
    drew = [variant for variant in weights if samples[variant].by_seed]
    parts, apart = [], list(weights)
    if len(drew) > 1 and (seeds := paired_seeds(samples[variant] for variant in drew)):
        parts.append((np.sum([weights[variant] * samples[variant].seed_means(seeds) for variant in drew], 0), 1.0))
        apart = [variant for variant in weights if variant not in drew]
    for variant in apart:
        mean = mean_of(samples[variant].by_env, by_seed=samples[variant].by_seed)
        parts += [(sample, weights[variant] * weight) for sample, weight in zip(*mean, strict=True)]
    return Contrast(*zip(*parts, strict=True))
