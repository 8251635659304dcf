"""How often a study says that an irrelevant setting matters, in seeded simulations. It prints Markdown."""

import math
from types import SimpleNamespace

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution

from harness.reporter.stats.importance import MATTERS, importance
from harness.tuning.scoring import DIVERGED
from harness.tuning.study import Study

STUDIES, CANDIDATES, SEEDS, NOISE = 100, (20, 40), 3, 0.15
RANGES = ["a", "b", "c"]
CHOICES = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995], "activation": ["tanh", "relu", "elu"]}
# Each has how many of the ranges matter, the chance that a run diverges, and otherwise its expected score.
SURFACES = {
    "None": (0, 0, lambda x, y: 0.5),
    "None, and 10% of runs diverge": (0, 0.1, lambda x, y: 0.5),
    "One, with a peak": (1, 0, lambda x, y: math.exp(-(((x - 0.6) / 0.25) ** 2))),
    "One, with a cliff": (1, 0, lambda x, y: 0.3 + x if x < 0.7 else -1),
    "One, weakly": (1, 0, lambda x, y: 0.5 + 0.3 * x),
    "Two, interacting": (2, 0, lambda x, y: math.exp(-(((x - 0.6) / 0.35) ** 2)) * (0.3 + 0.7 * y)),
}


def search(relevant, diverging, surface, rng):
    """The tuner's sampler and pruner, with a known function for training. Yields the study at each of its sizes."""
    distributions = dict.fromkeys(RANGES, FloatDistribution(0, 1))
    distributions |= {name: CategoricalDistribution(values) for name, values in CHOICES.items()}
    defaults = {name: rng.random() for name in RANGES} | {name: values[0] for name, values in CHOICES.items()}
    space = SimpleNamespace(
        space=distributions, distributions=distributions, defaults=defaults, params=dict, changes=dict, allows=bool
    )
    # The tuner's random candidates are the same in every study, so each of these shuffles and mirrors the axes.
    axes, mirrored = rng.permutation(RANGES)[:2].tolist(), rng.integers(2, size=2)
    study = Study(optuna.storages.InMemoryStorage(), "study", space, {})
    while len(study.finished) < max(CANDIDATES):
        trials, values = study.propose(4), []
        for trial in trials:
            expected = surface(*np.abs(mirrored - [trial.params[axis] for axis in axes]))
            scores = np.where(rng.random(SEEDS) < diverging, DIVERGED, rng.normal(expected, NOISE, SEEDS))
            values.append(race(trial, scores))
        for trial, value in zip(trials, values, strict=True):
            study.conclude(trial, value)
        if len(study.finished) in CANDIDATES:
            yield study.record({}, 0), set(axes[:relevant])


def race(trial, scores):
    for seeds in range(1, SEEDS + 1):
        trial.report(value := float(scores[:seeds].mean()), seeds)
        if seeds < SEEDS and trial.should_prune():
            return None
    return value


def outcome(record, relevant):
    """Whether an irrelevant setting came first, whether one was said to matter, and whether a relevant one was."""
    named = [row["setting"] for row in importance(record) if row["verdict"] == MATTERS]
    return bool(set(named[:1]) - relevant), bool(set(named) - relevant), bool(set(named) & relevant)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print(
        "| Settings that matter | Candidates | An irrelevant one is first | Or named at all | A relevant one is named |"
    )
    print("|---" * 5 + "|")
    for number, (name, surface) in enumerate(SURFACES.items()):
        studies = [search(*surface, np.random.default_rng([number, seed])) for seed in range(STUDIES)]
        found = np.mean([[outcome(*stage) for stage in study] for study in studies], 0)
        for candidates, shares in zip(CANDIDATES, found, strict=True):
            print(f"| {name} | {candidates} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)
