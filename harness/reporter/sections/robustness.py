"""Scores over a hyperparameter that each seed drew for itself: the A3C paper's Figures 2 and S5."""

import pandas as pd

from harness.reporter.render.tables import Table, decimal
from harness.reporter.runs import Runs
from harness.reporter.sections.section import Section
from harness.reporter.stats.scores import Scores

STEM = "robustness"
_CAPTION = (
    "The percentiles are of normalized scores. The higher and the flatter a variant's sorted scores, the less it "
    "needs tuning."
)


def robustness(runs: Runs, scores: Scores) -> Section | None:
    drawn = [{**dict(entry), **summary.drawn} for entry, summary in runs.summaries.items() if summary.drawn]
    if not drawn:
        return None
    frame = pd.DataFrame(drawn).drop(columns="key")
    hyperparameter = frame.columns[3]
    rows = frame.merge(scores.runs[["variant", "env", "seed", "score", "normalized"]]).dropna(subset="score")
    cells = [
        [str(variant), *map(decimal, group["normalized"].quantile([0.1, 0.25, 0.5, 0.75, 0.9])), str(len(group))]
        for variant, group in rows.groupby("variant", sort=False)
    ]
    table = Table(f"Percentiles over {hyperparameter}", ["Variant", "10", "25", "50", "75", "90", "Runs"], cells, [])
    return Section(STEM, rows, table, _CAPTION)
