"""What a search tried: its candidates, its history, and the hyperparameters that mattered."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from harness.reporter.render.tables import Table, decimal, number
from harness.reporter.sections.section import Section
from harness.reporter.stats.importance import importance
from harness.reporter.stats.significance import LEVEL
from harness.store.records import StudyRecord

STEMS = ("candidates", "history", "importance", "slices")
_CAPTION = (
    "Values are mean normalized scores on the search's own seeds and anchors, so they flatter the winner: only the "
    "tables above are of seeds that it never saw. Candidate 0 is the untuned one. The best were run again on new seeds."
)
_IMPORTANCE_CAPTION = (
    "A hyperparameter's share is of the variance in the candidates' values: the part that it explains and the others "
    f"do not, in an additive regression. It is given only where a permutation test finds it, at {LEVEL:.0%} after "
    'Holm\'s correction. "Cannot tell yet" is not "does not matter", and this holds only within the ranges searched.'
)


def studies(records: Sequence[StudyRecord]) -> Iterator[Section]:
    if not records:
        return
    rows = [
        {"number": one.number, "state": one.state, "value": one.value, **one.settings}
        | {"second_value": one.second_value, "variant": study.variant}
        for study in records
        for one in study.candidates
    ]
    frame = pd.DataFrame(rows, dtype=object)
    frame = frame[sorted(frame.columns, key=lambda name: name in ("second_value", "variant"))]
    best = [
        [f"{study.variant}, {one.number}{' (won)' * (one.number == study.winner)}", decimal(one.value), again]
        for study in records
        for one in study.candidates
        if (again := decimal(np.nan if one.second_value is None else one.second_value)) != "-" or not one.number
    ]
    yield Section(STEMS[0], frame, Table("Best candidates", ["Candidate", "Value", "On new seeds"], best, []), _CAPTION)
    searched = [
        [f"{study.variant}: {path}", where, *(_text(study.candidates[n].settings[path]) for n in (0, study.winner))]
        for study in records
        for path, where in study.space.items()
    ]
    table = Table("Hyperparameters searched", ["Hyperparameter", "Range", "Untuned", "Tuned"], searched, [])
    yield Section(STEMS[1], None, table)
    shares = pd.DataFrame([{"variant": study.variant, **row} for study in records for row in importance(study)])
    cells = [
        [f"{variant}: {path}", decimal(share), "-" if np.isnan(p) else f"{p:.2g}", verdict]
        for variant, path, share, p, verdict in shares.itertuples(index=False)
    ]
    table = Table("Importance", ["Hyperparameter", "Share", "p", "Verdict"], cells, [])
    yield Section(STEMS[2], shares, table, _IMPORTANCE_CAPTION)
    yield Section(STEMS[3], None, Table("Values against each hyperparameter", [], [], []))


def _text(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)
