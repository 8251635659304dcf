"""The runs themselves, where they are too few for an interval to stand for them."""

from harness.reporter.render.tables import Table, decimal
from harness.reporter.sections.section import Section
from harness.reporter.stats.scores import Scores

STEM, ENOUGH_RUNS = "each-run", 10
_CAPTION = (
    f"Runs are sorted from the lowest up. With under {ENOUGH_RUNS} runs, a failure with a probability of 20% is often "
    "not among them, and then no interval allows for it."
)


def each_run(scores: Scores) -> Section | None:
    groups = scores.runs.dropna(subset="normalized").groupby(["variant", "env"])["normalized"]
    if not (groups.size() < ENOUGH_RUNS).any():
        return None
    text = {
        place: ", ".join(map(decimal, sorted(own))) if len(own) < ENOUGH_RUNS else f"{len(own)} runs"
        for place, own in groups
    }
    envs = list(scores.anchors.index[scores.anchors["counted"]])
    cells = [[variant, *(text.get((variant, env), "-") for env in envs)] for variant in scores.table.index]
    return Section(STEM, None, Table("Normalized score of each run", ["Variant", *envs], cells, []), _CAPTION)
