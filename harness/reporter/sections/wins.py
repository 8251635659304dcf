"""In how many environments each variant is best: the PPO paper's Table 2."""

import pandas as pd

from harness.reporter.render.tables import Table
from harness.reporter.runs import Runs
from harness.reporter.sections.section import Section

STEM = "wins"
_METRICS = {"mean_return": "all of training", "training_score": "last 100 episodes"}
_CAPTION = "By the mean over seeds. An environment counts only if every variant has a score there."


def wins(runs: Runs) -> Section | None:
    if not runs.manifest.count_wins:
        return None
    variants, frame, rows = list(runs.manifest.variants), runs.frame(), []
    for metric, title in _METRICS.items():
        # As everywhere, a run that diverged before it finished an episode is as good as random.
        values = frame[metric].fillna(frame["env"].map(runs.random).where(frame["status"] == "diverged"))
        means = values.groupby([frame["env"], frame["variant"]]).mean().unstack().reindex(columns=variants).dropna()
        means *= runs.manifest.sign
        best = means.eq(means.max(axis=1), axis=0)
        alone = best.sum(axis=1) == 1
        rows.append([title, *best[alone].sum().tolist(), int((~alone).sum())])
    header = [f"Mean {runs.manifest.measure} over", *variants, "Tie"]
    table = Table("Environments won", header, [list(map(str, row)) for row in rows], [])
    return Section(STEM, pd.DataFrame(rows, columns=["metric", *variants, "tie"]), table, _CAPTION)
