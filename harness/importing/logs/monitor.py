"""Stable-Baselines3's Monitor logs, with a row for each training episode."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.logs.launches import ZooLaunch
from harness.importing.logs.monitor_files import SUFFIX, envs_named_in, merged, read_training_files
from harness.importing.options import Options
from harness.importing.series import NoReturnsError, is_wanted

PATTERNS = (f"*{SUFFIX}",)
_ATARI_FRAME_SKIP = 4
# Training ends with a whole rollout and a log with a whole episode, so neither meets the budget exactly.
_MIN_BUDGET_SHARE, _MAX_BUDGET_SHARE = 0.9, 1.25


def read(folder: Path, paths: list[Path], options: Options) -> ImportedRun:
    if not is_wanted("episodes", options):
        raise NoReturnsError(f"{folder} has no evaluations with their steps, only Monitor logs. Leave out --score.")
    notes: list[str] = []
    files, launch = read_training_files(folder, paths, options, notes), ZooLaunch(folder)
    named = {file.env for file in files} - {"None"}
    env = launch.env or _env(folder, named)
    if named - {env}:
        notes.append(f"Filed under {env}, but its log says that it ran on {', '.join(sorted(named))}.")

    lengths, returns = np.reshape(merged(files, notes), (-1, 2)).T
    steps = np.ceil(lengths.cumsum() / _frame_skip(launch, named, notes)).astype(np.int64)
    if launch.budget and len(steps):
        if steps[-1] > _MAX_BUDGET_SHARE * launch.budget:
            notes.append(
                f"Its log holds far more steps than its n_timesteps of {launch.budget:,.0f}. "
                "If a wrapper repeats actions, they are frames, and not the agent's steps."
            )
        elif steps[-1] < _MIN_BUDGET_SHARE * launch.budget:
            notes.append(f"Its log ends well short of its n_timesteps of {launch.budget:,.0f}, and is scored there.")
    run = ImportedRun(folder, "episodes", files[0].column, returns, steps, env=env, has_monitor_logs=True, notes=notes)
    return launch.describe(run)


def named_by_logs_beside(run: ImportedRun, folder: Path) -> ImportedRun:
    """Gives a run of another format the environment of the Monitor logs in its folder."""
    if (named := envs_named_in(folder)) is None:
        return run
    return replace(run, env=run.env or _env(folder, named), has_monitor_logs=True)


def _env(folder: Path, named: set[str]) -> str:
    numbered = re.fullmatch(r"(.+-v\d+)_\d+(_[0-9a-f-]{36})?", folder.name)
    return numbered[1] if numbered else min(named, default="")


def _frame_skip(launch: ZooLaunch, envs: set[str], notes: list[str]) -> int:
    if (frame_skip := launch.frame_skip) > 1:
        notes.append(f"Its log counts frames, and its wrappers make {frame_skip} of them a step.")
    elif not launch.has_config and any("NoFrameskip" in env for env in envs):
        frame_skip = _ATARI_FRAME_SKIP
        notes.append(f"No config.yml names its wrappers, so {frame_skip} frames are a step, as in make_atari_env.")
    elif not launch.has_config and any(env.startswith("ALE/") for env in envs):
        notes.append("No config.yml names its wrappers. If one skips frames, as AtariWrapper does, steps are too many.")
    return frame_skip
