"""Scoring as in the PPO paper: in each environment a random policy is 0 and the best single run is 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from harness.reporter.statistics import AGGREGATES, aggregate


@dataclass(frozen=True)
class Scores:
    runs: pd.DataFrame
    anchors: pd.DataFrame
    """By environment: `random`, `best`, whether they are `fixed`, and whether it is `counted` in the aggregates."""
    table: pd.DataFrame
    """By variant."""


def score(
    runs: pd.DataFrame,
    variants: Sequence[str],
    envs: Sequence[str],
    random: Mapping[str, float],
    best: Mapping[str, float],
) -> Scores:
    """`runs` has `variant`, `env`, `status` and a `score` that is NaN where there is none. `best` has fixed anchors."""
    anchors = pd.DataFrame(index=pd.Index(envs, name="env"))
    anchors["random"] = pd.Series(random, dtype=float)
    anchors["best"] = runs.groupby("env")["score"].max()
    anchors["fixed"] = anchors.index.isin(list(best))
    anchors["best"] = anchors["best"].mask(anchors["fixed"], pd.Series(best, dtype=float))
    anchors["counted"] = anchors["best"] > anchors["random"]

    span = (anchors["best"] - anchors["random"]).where(anchors["counted"])
    runs = runs.assign(normalized=(runs["score"] - runs["env"].map(anchors["random"])) / runs["env"].map(span))

    counted = anchors.index[anchors["counted"]]
    scored = runs.dropna(subset="normalized").groupby(["variant", "env"])["normalized"]
    samples = {cell: sample.to_numpy() for cell, sample in scored}
    unscored = (runs["status"] == "finished") & runs["score"].isna()
    statuses = runs[~unscored].value_counts(["variant", "status"]).to_dict()
    rows = []
    for variant in variants:
        finished, diverged, crashed = (statuses.get((variant, s), 0) for s in ("finished", "diverged", "crashed"))
        by_env = [samples[variant, env] for env in counted if (variant, env) in samples]
        aggregates = aggregate(by_env) if 0 < len(by_env) == len(counted) else dict.fromkeys(AGGREGATES, float("nan"))
        rows.append({"runs": finished + diverged, "diverged": diverged, **aggregates, "crashed": crashed})
    return Scores(runs, anchors, pd.DataFrame(rows, pd.Index(variants, name="variant")))
