"""Stable-Baselines3's Monitor logs, as RL Zoo leaves them: ALGORITHM/ENV_LAUNCH/*.monitor.csv."""

import itertools
import json
import os
import re
from collections import Counter
from pathlib import Path

import yaml

from harness.importing.foreign import ForeignRun
from harness.importing.sheets import read_sheet, read_text
from harness.registry.errors import InputError

_FILES = "*monitor.csv"


def read_logs(root: Path) -> list[ForeignRun]:
    folders = sorted({path.parent for path in root.resolve().rglob(_FILES)})
    if not folders:
        raise InputError(f"{root} holds no Monitor logs ({_FILES}). Give a CSV file by its own path.")
    runs: dict[tuple[str, str, int], tuple[ForeignRun, Path]] = {}
    parents = {folder.parent for folder in folders}
    names = Counter(parent.name for parent in parents)
    for folder in folders:
        # Two folders named ppo hold two configurations.
        variant = (
            folder.parent.name if names[folder.parent.name] == 1 else os.path.relpath(folder.parent, root.resolve())
        )
        run = _read_run(folder, variant, root.resolve().name)
        if (other := runs.setdefault((run.variant, run.env, run.seed), (run, folder))[1]) != folder:
            raise InputError(f"{other} and {folder} are both {run.variant} on {run.env}, seed {run.seed}.")
    return [run for run, _ in runs.values()]


def _read_run(folder: Path, variant: str, source: str) -> ForeignRun:
    """All the files of a folder are one run, with a file for each of its parallel environments."""
    ended: list[tuple[float, int, float]] = []
    named: set[str] = set()
    for path in sorted(folder.glob(_FILES)):
        try:
            header = json.loads(read_text(path).splitlines()[0].removeprefix("#"))
            start = float(header["t_start"])
        except (ValueError, LookupError, TypeError):
            raise InputError(f'{path}, row 1: a Monitor log starts with #{{"t_start": ...}}.') from None
        sheet = read_sheet(path, ("r", "l", "t"), may_be_empty=True)
        returns, lengths, times = sheet.numbers("r", "l", "t")
        ended += zip((start + time for time in times), sheet.whole("l", lengths), returns, strict=True)
        named |= {str(header.get("env_id"))} - {"None"}
    ended.sort(key=lambda episode: episode[0])
    ends = itertools.accumulate(length for _, length, _ in ended)
    episodes = [(end, total) for end, (*_, total) in zip(ends, ended, strict=True)]

    arguments, notes = _arguments(folder), []
    launch = re.fullmatch(r"(.+?)_(\d+)(_[0-9a-f-]{36})?", folder.name)
    env = arguments.get("env") or (launch[1] if launch and re.search(r"-v\d+$", launch[1]) else min(named, default=""))
    seed = arguments.get("seed", "")
    if not seed.isdecimal() and launch:
        seed = launch[2]
        notes.append("No args.yml gave the seed, so the folder's number stands in for it.")
    if not (env and seed.isdecimal()):
        raise InputError(f"{folder} does not say its environment and seed. Name it as in ppo/CartPole-v1_1.")
    if named - {env}:
        notes.append(f"Filed under {env}, but its log says that it ran on {', '.join(sorted(named))}.")
    return ForeignRun(variant, env, int(seed), source, episodes=episodes, notes=notes)


def _arguments(folder: Path) -> dict[str, str]:
    for path in folder.glob("*/args.yml"):
        try:
            # This loader reads plain text, and runs none of the file's Python tags.
            loaded = yaml.load(path.read_bytes(), yaml.BaseLoader)
            pairs = dict(loaded[0] if isinstance(loaded, list) else loaded)
        except (yaml.YAMLError, ValueError, LookupError, TypeError):
            raise InputError(f"{path} is not a list of RL Zoo's arguments.") from None
        return {name: value for name, value in pairs.items() if isinstance(value, str)}
    return {}
