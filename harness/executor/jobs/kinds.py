"""The kinds of job, and the events that they report."""

from typing import Literal, NamedTuple

from harness.executor.jobs.anchors import AnchorJob
from harness.executor.jobs.trials import TrialJob

Job = TrialJob | AnchorJob


class Event(NamedTuple):
    job: Job
    kind: Literal["progress", "remark", "done", "crashed"]
    steps: int = 0
    text: str = ""
    """The remark, or the cause of the crash."""
