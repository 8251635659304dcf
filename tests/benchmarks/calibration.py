"""How often verdicts are false, and how often intervals hold the truth, in seeded simulations. It prints Markdown."""

import numpy as np

from harness.reporter import significance
from harness.reporter.statistics import aggregate

EXPERIMENTS, VARIANTS, INTERVALS = 4000, 4, 1000
SCORES = {
    "Normal": lambda rng, size: rng.normal(0.6, 0.15, size),
    "One run in five fails": lambda rng, size: rng.normal(0.8 * (rng.random(size) > 0.2), 0.05),
}


def false_verdicts(experiments):
    p = [
        significance.p_values([(variant, baseline) for baseline, *others in some for variant in others])
        for some in np.split(experiments, len(experiments) // 16)
    ]
    families = np.concatenate(p).reshape(len(experiments), -1)
    return np.mean([significance.holm(family).min() <= significance.LEVEL for family in families])


def coverage(experiments, truth):
    found = [aggregate(list(baseline), ("mean", "iqm")) for baseline, *_ in experiments[:INTERVALS]]
    held = [np.mean([one[f"{name}_low"] <= truth[name] <= one[f"{name}_high"] for one in found]) for name in truth]
    gaps = [significance.difference(variant, baseline) for baseline, variant, *_ in experiments]
    return *held, np.mean([low <= 0 <= high for _, low, high in gaps])


if __name__ == "__main__":
    print("| Scores | Environments | Seeds | Any false verdict | Mean | IQM | Difference |\n" + "|---" * 7 + "|")
    for name, draw in SCORES.items():
        rng = np.random.default_rng(0)
        many = np.sort(draw(rng, 4_000_000))
        truth = {"mean": many.mean(), "iqm": many[1_000_000:3_000_000].mean()}
        for envs in (1, 7):
            for seeds in (3, 5, 10):
                experiments = draw(rng, (EXPERIMENTS, VARIANTS, envs, seeds))
                shares = " | ".join(f"{share:.0%}" for share in coverage(experiments, truth))
                print(f"| {name} | {envs} | {seeds} | {false_verdicts(experiments):.1%} | {shares} |", flush=True)
