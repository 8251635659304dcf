"""What makes two trials alike, so that what is found out about one can stand for the other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.envs.spaces import Spaces
from harness.executor.jobs.trials import TrialJob
from harness.registry.config import Config, classes_in, describe
from harness.registry.fingerprint import digest
from harness.snapshots.parts import is_ours


class Outline(NamedTuple):
    """A config without its floats, which change no shape and no build. Each value is under its dotted path."""

    digest: str
    family: str
    """A hash that built-in configs share if they differ only in counts. With a user's class, it is the digest."""
    names: frozenset[tuple[str, str]]
    """Its classes, and choices such as an activation."""
    switches: frozenset[tuple[str, str]]
    """What is true, false, None or 0, and which floats are not."""
    counts: dict[str, int]
    has_users_code: bool


class Outlines:
    """Works out each config's outline once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Config, Outline]] = {}  # holds each config, so that its id is not reused
        self._classes: dict[str, dict[type, int]] = {}

    def of(self, config: Config) -> Outline:
        if id(config) not in self._known:
            self._known[id(config)] = config, self._outline(config)
        return self._known[id(config)][1]

    def _outline(self, config: Config) -> Outline:
        names, switches, counts = [], [], {}
        for path, value in _leaves(describe(config), ""):
            if isinstance(value, str):
                names.append((path, value))
            elif type(value) is int and value > 0:
                counts[path] = value
            else:
                switches.append((path, f"float {bool(value)}" if isinstance(value, float) else repr(value)))
        classes = list(classes_in(config))
        has_users_code = not all(map(is_ours, classes))
        common = [[*map(self._place_among_namesakes, classes)], names, switches]
        whole = digest([common, counts])
        family = whole if has_users_code else digest(common)
        return Outline(whole, family, frozenset(names), frozenset(switches), counts, has_users_code)

    def _place_among_namesakes(self, kind: type) -> int:
        namesakes = self._classes.setdefault(kind.__name__, {})
        return namesakes.setdefault(kind, len(namesakes))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}.{name}")
    else:
        yield path, value


def kind_of_spaces(spaces: Spaces) -> str:
    """Returns what about the spaces, short of their sizes, decides which code an algorithm runs."""
    observations = spaces.observation_space
    return repr((spaces.kind, bool(spaces.mask_source), type(observations).__name__, len(observations.shape or ())))


@dataclass
class Kind:
    """Trials that differ at most in their seeds and floats, and so share a dry run."""

    outline: Outline
    variant: str
    """A hash that kinds share if they differ only in their environment's sizes and budget."""
    traits: frozenset[Any]
    """What may take it off the fast path: any of a user's code, or a part or a choice that has a name."""
    jobs: list[TrialJob]


def kinds_of(jobs: Sequence[TrialJob], every_variant: bool) -> dict[str, Kind]:
    """Groups the jobs. Those with most to store come first, so that others can borrow their estimate of memory."""
    outlines, tasks = Outlines(), {id(job.task): job.task for job in jobs}
    of_tasks = {
        number: (digest(task.identity), kind_of_spaces(task.spaces), task.spaces.observation_size)
        for number, task in tasks.items()
    }
    groups: dict[tuple[Any, ...], list[TrialJob]] = defaultdict(list)
    for job in jobs:
        trial, (env, spaces, size) = job.trial, of_tasks[id(job.task)]
        groups[-size * job.steps, outlines.of(trial.algorithm).digest, trial.engine, spaces, env, job.steps].append(job)
    kinds, variants = {}, {}
    for (_, _, *circumstances, env, steps), alike in sorted(groups.items(), key=lambda group: group[0][0]):
        outline, trial = outlines.of(alike[0].trial.algorithm), alike[0].trial
        if (case := (outline.digest, *circumstances)) not in variants:
            variant = digest([case, trial.identity["code"]])
            names = {(type(trial.algorithm), *circumstances, *name) for name in outline.names}
            variants[case] = variant, frozenset({variant} if every_variant or outline.has_users_code else names)
        kinds[f"{variants[case][0]}-{env}-{steps}"] = Kind(outline, *variants[case], alike)
    return kinds


def nearest(kind: Kind, others: dict[str, Kind]) -> str | None:
    """Returns the name of the most similar of the others, unless none has anything in common with the kind."""
    likeness = {
        name: (other.variant == kind.variant, -len(other.traits ^ kind.traits))
        for name, other in others.items()
        if other.traits & kind.traits
    }
    return max(likeness, key=likeness.__getitem__, default=None)
