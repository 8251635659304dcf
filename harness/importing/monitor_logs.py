"""Stable-Baselines3's Monitor logs, as RL Zoo leaves them: ALGORITHM/ENV_LAUNCH/*.monitor.csv."""

import itertools
import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from harness.importing.imported_runs import ImportedRun
from harness.importing.monitor_files import SUFFIX, merged, read_training_files, run_folder
from harness.importing.zoo_arguments import Launch
from harness.registry.errors import InputError

_ATARI_FRAME_SKIP = 4
# Training ends with a whole rollout and a log with a whole episode, so neither meets the budget exactly.
_MIN_BUDGET_SHARE, _MAX_BUDGET_SHARE = 0.9, 1.25


def holds_logs(root: Path) -> bool:
    return any(root.rglob(f"*{SUFFIX}"))


def read_logs(root: Path) -> list[ImportedRun]:
    files: dict[Path, list[Path]] = defaultdict(list)
    for path in root.resolve().rglob(f"*{SUFFIX}"):
        files[run_folder(path)].append(path)
    if not files:
        raise InputError(f"{root} holds no Monitor logs (*{SUFFIX}). Give a CSV file by its own path.")
    runs: dict[Path, ImportedRun] = {}
    names = Counter(parent.name for parent in {folder.parent for folder in files})
    for folder in sorted(files):
        # Two folders named ppo hold two configurations.
        variant = (
            folder.parent.name if names[folder.parent.name] == 1 else os.path.relpath(folder.parent, root.resolve())
        )
        runs[folder] = _read_run(folder, files[folder], variant, root.resolve().name)
    runs = {folder: replace(run, hyperparameters=_with_pretraining(folder, runs)) for folder, run in runs.items()}
    folders: dict[tuple[object, ...], Path] = {}
    for folder, run in runs.items():
        if (other := folders.setdefault((run.group, run.seed), folder)) != folder:
            raise InputError(f"{other} and {folder} are both {run.variant} on {run.env}, seed {run.seed}.")
    return list(runs.values())


def _read_run(folder: Path, paths: list[Path], variant: str, source: str) -> ImportedRun:
    notes: list[str] = []
    files, launch = read_training_files(folder, paths, notes), Launch(folder)
    named = {file.env for file in files} - {"None"}
    numbered = re.fullmatch(r"(.+?)_(\d+)(_[0-9a-f-]{36})?", folder.name)
    env = launch.env or (numbered[1] if numbered and re.search(r"-v\d+$", numbered[1]) else min(named, default=""))
    seed = launch.seed
    if not seed.isdecimal() and numbered:
        seed = numbered[2]
        notes.append("No args.yml gave the seed, so the folder's number stands in for it.")
    if not (env and seed.isdecimal()):
        raise InputError(f"{folder} does not say its environment and seed. Name it as in ppo/CartPole-v1_1.")
    if named - {env}:
        notes.append(f"Filed under {env}, but its log says that it ran on {', '.join(sorted(named))}.")
    if "trained_agent" in launch.hyperparameters:
        notes.append("It continued from a trained agent, whose steps are not counted.")

    ended, frame_skip = merged(files, notes), _frame_skip(launch, named, notes)
    frames = itertools.accumulate(length for length, _ in ended)
    episodes = [(math.ceil(end / frame_skip), total) for end, (_, total) in zip(frames, ended, strict=True)]
    if launch.budget and episodes:
        if episodes[-1][0] > _MAX_BUDGET_SHARE * launch.budget:
            notes.append(
                f"Its log holds far more steps than its n_timesteps of {launch.budget:,.0f}. "
                "If a wrapper repeats actions, they are frames, and not the agent's steps."
            )
        elif episodes[-1][0] < _MIN_BUDGET_SHARE * launch.budget:
            notes.append(f"Its log ends well short of its n_timesteps of {launch.budget:,.0f}, and is scored there.")
    return ImportedRun(
        variant, env, int(seed), source, episodes=episodes, hyperparameters=launch.hyperparameters, notes=notes
    )


def _frame_skip(launch: Launch, envs: set[str], notes: list[str]) -> int:
    if (frame_skip := launch.frame_skip) > 1:
        notes.append(f"Its log counts frames, and its wrappers make {frame_skip} of them a step.")
    elif not launch.has_config and any("NoFrameskip" in env for env in envs):
        frame_skip = _ATARI_FRAME_SKIP
        notes.append(f"No config.yml names its wrappers, so {frame_skip} frames are a step, as in make_atari_env.")
    elif not launch.has_config and any(env.startswith("ALE/") for env in envs):
        notes.append("No config.yml names its wrappers. If one skips frames, as AtariWrapper does, steps are too many.")
    return frame_skip


def _with_pretraining(folder: Path, runs: dict[Path, ImportedRun]) -> dict[str, str]:
    """Runs that each continued another are alike if those were, whatever the paths of their agents."""
    hyperparameters = runs[folder].hyperparameters
    agent = PureWindowsPath(hyperparameters.get("trained_agent", ""))  # which reads both kinds of slash
    others = {other: run for other, run in runs.items() if other != folder}
    parents = [other for other in others if other.parts[-2:] == agent.parts[-3:-1]]
    if len(parents) != 1:
        return hyperparameters
    before = {"env": runs[parents[0]].env} | _with_pretraining(parents[0], others)
    inherited = {f"trained_agent.{name}": value for name, value in before.items()}
    return hyperparameters | {"trained_agent": agent.name} | inherited
