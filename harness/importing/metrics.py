"""Which metrics a report of several sources can have."""

from harness.store.records import Manifest


def common_metrics(parts: list[Manifest]) -> tuple[list[Manifest], list[str]]:
    """Returns the sources with one scoring and the same metrics beside it, and a note if a scoring had to change."""
    is_shared = all(part.metric == parts[0].metric for part in parts)
    scored = parts[0].metric if is_shared else None
    beside = {metric.column: metric for part in reversed(parts) for metric in part.metrics if metric != scored}
    changed = [part.scored_by(scored).model_copy(update={"extra_metrics": [*beside.values()]}) for part in parts]
    return changed, ["The sources are not all scored by one metric, so here the return is."] * (not is_shared)
