"""The evaluations.npz of Stable-Baselines3's EvalCallback: a row of episodes' returns for each evaluation."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.options import Options
from harness.importing.series import NoReturnsError, cleaned, is_wanted, listed
from harness.registry.errors import InputError

PATTERNS = ("evaluations.npz",)


def read(folder: Path, paths: list[Path], options: Options) -> ImportedRun:
    path, *others = paths
    if others:
        raise InputError(f"{folder} has both {path} and {others[0]}. Give one of them by its own path.")
    if not is_wanted("evaluations", options):
        raise NoReturnsError(f"{path} has no returns of training, only evaluations. Leave out --score.")
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            column = options.column("eval_return", arrays) or "results"
            step = options.column("step", arrays) or "timesteps"
            if column not in arrays or step not in arrays:
                raise NoReturnsError(
                    f"{path} needs the arrays {step} and {column}, and has {listed(arrays) or 'none'}. "
                    "Name others with --column step=NAME and --column eval_return=NAME."
                )
            steps, results = arrays[step].astype(float), arrays[column].astype(float)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as NumPy's arrays of numbers: {error}.") from None
    if steps.ndim != 1 or results.shape[:1] != steps.shape or not results.size or not (steps >= 0).all():
        raise InputError(f"{path}: {column} {results.shape} needs a row for each step in {step} {steps.shape}.")
    means = results.reshape(len(steps), -1).mean(1)
    return cleaned(ImportedRun(path, "evaluations", column, means, steps.astype(np.int64)), options)
