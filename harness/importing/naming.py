"""A run's variant, environment and seed, as far as its path gives them."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from harness.importing.imported_runs import ImportedRun
from harness.registry.errors import InputError

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<variant>.+)__(?P<seed>\d+)__\d+")
_RAY = re.compile(r"(?P<variant>[A-Za-z0-9]+)_((?P<env>.+?-v\d+)_)?.*\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d.*")
_SEED = re.compile(r"(?P<rest>.*?)(?:(?:^|[-_ .]+)seed[-_= ]?|[-_]s)(?P<seed>\d+)", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:(?P<rest>.+?)_|run-?|trial-?)?(?P<seed>\d{1,9})(_[0-9a-f-]{36})?")
_ENV = re.compile(r"(?:(?P<rest>[a-z]\w*?|[A-Z0-9]+)_)?(?P<env>[A-Z][\w-]*-v\d+)")
_TIME = re.compile(r"\d{6,8}[-_T]\d{6}|\d{4}-\d\d-\d\d[-_T ][\d:.-]+|\d{10}")
_CONTAINER = re.compile(r"logs?|tb|tensorboard|summaries|results?|runs?|trial|exp|train|eval|progress", re.IGNORECASE)
_ABOVE_THE_SOURCE = 3


@dataclass
class Place:
    """What a path says."""

    variant: tuple[str, ...] = ()
    """The variant's name, after those of the folders that it is in."""
    env: str = ""
    seed: int | None = None
    number: int | None = None
    """A number that counts launches, as in PPO_1."""


def named_by_paths(runs: dict[Path, ImportedRun], root: Path, layout: tuple[str, ...] = ()) -> list[ImportedRun]:
    """Fills in what the runs' own files left unsaid. A `layout` overrules those."""
    places = {}
    for path, run in runs.items():
        depth = len(path.relative_to(root).parts) if path.is_relative_to(root) else 0
        if run.has_monitor_logs and (number := _zoo_number(path.name, run.env)) is not None:
            # The folders above are the variant as they are spelled, even if they look like a seed or a time.
            places[path] = Place(path.parent.parts[-max(depth - 1, 1) :], number=number)
        else:
            places[path] = _place(list(path.parts[1:]), depth, run, is_launch=_is_launch(path, runs))
    paths: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for place in places.values():
        paths[place.variant[-1]].add(place.variant)
    named = []
    for path, run in runs.items():
        place = places[path]
        # Two folders named ppo hold two configurations.
        variant = place.variant[-1] if len(paths[place.variant[-1]]) == 1 else "/".join(place.variant)
        run = replace(run, variant=run.variant or variant, env=run.env or place.env)
        if run.seed is None:
            seed = place.number if place.seed is None else place.seed
            run = replace(run, seed=seed, seed_is_known=place.seed is not None)
        named.append(_by_layout(run, path, layout))
    return named


def split_name(name: str) -> Place:
    """Reads a run's name, such as ppo-seed3 or CleanRL's."""
    if found := _CLEANRL.fullmatch(name):
        return Place((found["variant"],), found["env"], int(found["seed"]))
    if (found := _SEED.fullmatch(name)) and found["rest"]:
        return Place((found["rest"],), seed=int(found["seed"]))
    return Place((name,))


def _zoo_number(name: str, env: str) -> int | None:
    """Returns the number of a folder that is named as RL Zoo names them, such as CartPole-v1_1."""
    found = re.fullmatch(rf"(?:.+-v\d+|{re.escape(env)})_(\d+)(_[0-9a-f-]{{36}})?", name)
    return int(found[1]) if found else None


def _is_launch(path: Path, runs: dict[Path, ImportedRun]) -> bool:
    """Returns whether a Monitor log's folder is one launch of the variant above it, as in ppo/CartPole-v1_1.

    It is not where its name tells it from others on the same environment, as in logs/ppo_1 and logs/sac_1.
    """
    if not (run := runs[path]).has_monitor_logs:
        return False
    if run.seed is not None:
        return True
    stems = defaultdict(set)
    for other, own in runs.items():
        if other.parent == path.parent and (found := _NUMBERED.fullmatch(other.name)):
            stems[own.env].add(found["rest"])
    return bool(_NUMBERED.fullmatch(path.name)) and all(len(own) == 1 for own in stems.values())


def _place(parts: list[str], depth: int, run: ImportedRun, *, is_launch: bool) -> Place:
    """Reads a path from its end: seeds, times and environments, until a part is none of them and so the variant.

    `depth` is how many of the parts are below the source.
    """
    place, top, name = Place(), len(parts) - depth, ""
    is_tianshou = run.column.startswith(("test/", "train/", "training/"))
    while parts and not name:
        name, is_inside = parts.pop(), len(parts) >= top
        if found := _CLEANRL.fullmatch(name) or _RAY.fullmatch(name):
            seed = found.groupdict().get("seed")
            return Place((found["variant"],), found["env"] or "", int(seed) if seed else None)
        is_innermost = place == Place()
        if is_innermost and (_TIME.fullmatch(name) or (is_inside and _CONTAINER.fullmatch(name))):
            name = ""
        elif place.seed is None and (found := _SEED.fullmatch(name)):
            place.seed, name = int(found["seed"]), found["rest"]
        elif place.seed is place.number is None and (found := _NUMBERED.fullmatch(name)):
            place.number = int(found["seed"])
            name = "" if _CONTAINER.fullmatch(found["rest"] or "") else found["rest"] or ""
        if not place.env and name == run.env:
            place.env, name = name, ""
        elif not place.env and (found := _ENV.fullmatch(name)):
            place.env, name = found["env"], found["rest"] or ""
        if is_launch:
            place.number, name, is_launch = place.number or 0, "", False
    if is_tianshou and not (place.env or run.env) and len(parts) > top:  # ENV/ALGORITHM, whatever the name
        place.env = parts.pop()
    place.variant = (*_above(place, parts, top, run.env), name or "imported")
    return place


def _above(place: Place, parts: list[str], top: int, env: str) -> list[str]:
    """Takes a seed or an environment from the folders above a variant's, and returns the others within the source."""
    others: list[str] = []
    for at in reversed(range(max(0, top - _ABOVE_THE_SOURCE), len(parts))):
        if (found := _SEED.fullmatch(parts[at])) and not found["rest"]:
            place.seed = int(found["seed"]) if place.seed is None else place.seed
        elif parts[at] == env or (not (place.env or env) and _is_env(parts[at])):
            place.env = parts[at]
        elif at >= top:
            others.insert(0, parts[at])
    return others


def _is_env(name: str) -> bool:
    return bool((found := _ENV.fullmatch(name)) and not found["rest"])


def _by_layout(run: ImportedRun, path: Path, layout: tuple[str, ...]) -> ImportedRun:
    if len(layout) >= len(path.parts):
        raise InputError(f"{path} has too few folders for --layout {'/'.join(layout)}.")
    parts: dict[str, list[str]] = defaultdict(list)
    for role, part in zip(reversed(layout), reversed(path.parts), strict=False):
        parts[role].insert(0, part)
    if "seed" in parts:
        if len(numbers := re.findall(r"\d+", "/".join(parts["seed"]))) != 1:
            raise InputError(f"{path}: by --layout, {parts['seed'][0]!r} is the seed, but it is not one number.")
        run = replace(run, seed=int(numbers[0]), seed_is_known=True)
    return replace(run, variant="/".join(parts["variant"]) or run.variant, env="/".join(parts["env"]) or run.env)
