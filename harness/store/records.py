"""What is stored as JSON. docs/records.md describes it; a change of meaning needs a new format and a migration."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT = 1
NUMERICS_VERSION = 2
"""Raise it when a change alters rounding or the order of random draws, but not the distribution of results.

It is in no key, so stored trials still count as done, although they no longer repeat bit for bit.
"""

Status = Literal["finished", "diverged", "crashed"]
Key = Annotated[str, Field(pattern=r"^[\w-]*$")]
"""A key is part of a path, and so holds no separator."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    format: int = FORMAT


class Summary(Record):
    """All that a report needs of one trial."""

    key: str
    status: Status
    cause: str | None = None
    notes: list[str] = []
    source: str | None = None
    """The file or folder, if the run was imported."""
    outcome: str | None = None
    """A hash of its episodes and final weights."""
    trial: dict[str, Any]
    sources: dict[str, str] | None = None
    """A hash of each part of the user's code that is in the key. It is None if an earlier version left it out."""
    inputs: dict[str, str | None] = {}
    """A hash of each file and environment variable that the trial read, or None for one that was not there."""
    provenance: dict[str, Any]
    numerics: int = 1
    """The `NUMERICS_VERSION` that it was trained with. Records of version 1 lack the field."""
    ended: float
    steps: int = 0
    episodes: int = 0
    training_score: float | None = None
    mean_return: float | None = None
    drawn: dict[str, float] = {}
    processes: int = 1
    workers: int = 1
    mode: Literal["processes", "interleaved"] | None = None
    evaluations: list[tuple[int, float]] = []
    seconds: float | None = None
    cpu_seconds: float | None = None
    engine: Literal["compiled", "fallback", "eager"] | None = None
    """How it really ran, whichever engine `trial` asked for. With `fallback`, a function could not be compiled."""
    native_step: bool = False
    unstable_episodes: int = 0
    curve_steps: list[int] = []
    curves: dict[str, list[float | None]] = {}
    measurements: dict[str, list[dict[str, str | float | None]]] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if any(len(curve) != len(self.curve_steps) for curve in self.curves.values()):
            raise ValueError("A curve has another length than its steps.")
        if not (self.trial or self.source):
            raise ValueError("It is of no trial.")
        return self

    @property
    def eval_score(self) -> float | None:
        """The final policy's mean return in evaluation, which a diverged run does not have."""
        return self.evaluations[-1][1] if self.status == "finished" and self.evaluations else None


class Anchor(Record):
    """What a uniformly random policy scores in one environment."""

    key: str
    env: dict[str, Any]
    mean: float
    standard_error: float
    episodes: int
    inputs: dict[str, str | None] = {}


class Entry(BaseModel):
    """A trial's place in an experiment."""

    model_config = ConfigDict(frozen=True)
    variant: str
    env: str
    seed: int
    key: Key

    @property
    def title(self) -> str:
        return f"{self.variant} on {self.env}, seed {self.seed}"


class EnvEntry(BaseModel):
    name: str
    steps: int
    anchor: Key
    fixed_anchors: tuple[float, float] | None = None
    given_random: float | None = None
    reference: float | None = None


class Candidate(BaseModel):
    number: int
    state: Literal["complete", "pruned"]
    value: float
    second_value: float | None
    """Its value on further seeds, if it was among the best."""
    settings: dict[str, Any]


class StudyRecord(BaseModel):
    """The search that tuned one variant."""

    variant: str
    space: dict[str, str]
    candidates: list[Candidate]
    winner: int
    importance: dict[str, float] = {}
    """Only earlier versions filled it. A report works importance out from the candidates."""


class Manifest(Record):
    """An experiment as it was last asked for."""

    name: str
    question: str
    score: Literal["training", "evaluation"]
    baseline: str
    variants: dict[str, str]
    """For each label, how it differs from the baseline."""
    published: dict[str, float]
    overrides: list[str] = []
    """What `--set` changed in every variant."""
    count_wins: bool = False
    threshold: float = 0.5
    built_in: str | None = None
    """The built-in experiment that defined it."""
    sources: list[str] = []
    """What `harness report` made it from."""
    notes: list[str] = []
    studies: list[StudyRecord] = []
    envs: list[EnvEntry]
    entries: list[Entry]
