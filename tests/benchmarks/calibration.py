"""How often verdicts are false, and how often intervals hold the truth, in seeded simulations. It prints Markdown."""

import numpy as np
import pandas as pd

from harness.reporter.sections import speed_up
from harness.reporter.sections.verdicts import strata
from harness.reporter.stats import significance
from harness.reporter.stats.samples import Samples, contrast
from harness.reporter.stats.statistics import aggregate, profile_band

EXPERIMENTS, VARIANTS, INTERVALS = 4000, 4, 1000
THRESHOLD, DRAWN = 0.7, "Each seed draws a learning rate"


def unlike(rng, size):
    envs = size[-2]
    return rng.normal(np.linspace(0.3, 0.9, envs)[:, None], np.resize([0.03, 0.3, 0.05, 0.1], envs)[:, None], size)


def drawn(rng, size):
    """A seed's rate sets the level of all its runs, in every variant."""
    return rng.normal(rng.uniform(0.2, 1, (size[0], 1, 1, size[-1])), 0.1, size)


# Each takes the numbers of experiments, variants, environments and seeds.
SCORES = {
    "Normal": (lambda rng, size: rng.normal(0.6, 0.15, size), (1, 7)),
    "20% of runs fail": (lambda rng, size: rng.normal(0.8 * (rng.random(size) > 0.2), 0.05), (1, 7)),
    "Unlike means and variances": (unlike, (2, 7)),
    DRAWN: (drawn, (2, 7)),
}


def truth_of(many):
    pooled = np.sort(many, None)
    return {
        "mean": many.mean(),
        "iqm": pooled[len(pooled) // 4 : -len(pooled) // 4].mean(),
        "median": np.median(many.mean(-1)),
        "gap": np.maximum(1 - many, 0).mean(),
    }, (many > THRESHOLD).mean()


def false_verdicts(experiments):
    pairs = [strata(variant, baseline) for baseline, *others in experiments for variant in others]
    p = np.concatenate([significance.p_values(pairs[at : at + 48]) for at in range(0, len(pairs), 48)])
    return np.mean([significance.holm(family).min() <= significance.LEVEL for family in p.reshape(-1, VARIANTS - 1)])


def coverage(experiments, truth, share):
    baselines = [baseline for baseline, *_ in experiments[:INTERVALS]]
    found = [aggregate(one.by_env, by_seed=one.by_seed) for one in baselines]
    held = [np.mean([one[f"{name}_low"] <= truth[name] <= one[f"{name}_high"] for one in found]) for name in truth]
    bands = [profile_band(one.by_env, np.array([THRESHOLD]), by_seed=one.by_seed) for one in baselines]
    gaps = [contrast({"a": a, "b": b}, {"a": 1, "b": -1}).interval() for a, b, *_ in experiments]
    return *held, np.mean([low <= share <= high for low, high in bands]), np.mean([a <= 0 <= b for _, a, b in gaps])


def speed_up_coverage(rng, envs, seeds):
    """Times to the score are exponential, one run in seven is out of budget first, and the true speed-up is 2."""

    def runs(workers):
        times, budget = rng.exponential(1 / workers, envs * seeds), 2 / workers
        columns = {"seconds": times.clip(max=budget), "reached": times < budget, "workers": workers}
        return pd.DataFrame(columns | {"env": np.arange(envs).repeat(seeds)})

    found = np.array([speed_up.ratio(runs(1), runs(2), "seconds") for _ in range(INTERVALS)])
    _, low, high = found[np.isfinite(found[:, 0])].T
    return np.mean((low <= 2) & (high >= 2))


if __name__ == "__main__":
    print("| Scores | Environments | Seeds | Any false verdict | Mean | IQM | Median | Gap | Profile | Difference |")
    print("|---" * 10 + "|")
    for name, (draw, counts) in SCORES.items():
        rng = np.random.default_rng(0)
        for envs in counts:
            truth = truth_of(draw(rng, (1, 1, envs, 1_000_000))[0, 0])
            for seeds in (3, 5, 10):
                units = range(seeds) if name == DRAWN else ()
                scores = draw(rng, (EXPERIMENTS, VARIANTS, envs, seeds))
                experiments = [[Samples(list(variant), units) for variant in one] for one in scores]
                shares = " | ".join(f"{share:.0%}" for share in coverage(experiments, *truth))
                print(f"| {name} | {envs} | {seeds} | {false_verdicts(experiments):.1%} | {shares} |", flush=True)
    print("\n| Environments | Seeds | Speed-up |\n|---|---|---|")
    for envs in (1, 2):
        for seeds in (3, 5, 10):
            print(f"| {envs} | {seeds} | {speed_up_coverage(np.random.default_rng(0), envs, seeds):.0%} |", flush=True)
