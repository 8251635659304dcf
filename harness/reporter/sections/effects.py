"""Main effects and interactions, where the variants are every subset of some factors."""

import itertools
import math

import pandas as pd

from harness.registry.variants import factor_subsets
from harness.reporter.render.tables import Table, with_interval
from harness.reporter.sections.section import Section
from harness.reporter.stats.samples import contrast
from harness.reporter.stats.scores import Scores

STEM = "effects"
_CAPTION = (
    "A main effect is the mean normalized score with the factor minus that without, over all levels of the others. "
    "An interaction is half of how much one factor's effect grows with the other. Each has its own 95% Welch interval."
)


def effects(scores: Scores) -> Section | None:
    labels = list(scores.table.index)
    factors = [label for label in labels if label != "base" and " + " not in label]
    if len(factors) < 2 or len(labels) != 2 ** len(factors):
        return None
    subsets = factor_subsets(factors)
    if subsets.keys() != scores.samples.keys():
        return None
    rows = []
    for term in (*itertools.combinations(factors, 1), *itertools.combinations(factors, 2)):
        signs = {label: math.prod(1 if factor in on else -1 for factor in term) for label, on in subsets.items()}
        effect = contrast(scores.samples, {label: 2 * sign / len(signs) for label, sign in signs.items()})
        rows.append((" and ".join(term), *effect.interval()))
    shown = [[term, with_interval(*effect)] for term, *effect in rows]
    frame = pd.DataFrame(rows, columns=["term", "effect", "effect_low", "effect_high"])
    return Section(STEM, frame, Table("Main effects and interactions", ["Term", "Effect"], shown, []), _CAPTION)
