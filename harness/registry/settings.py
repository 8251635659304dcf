"""Settings that come from environment variables."""

import os
import shutil
from pathlib import Path

import platformdirs

from harness.registry.errors import InputError

VARIABLES = ("HARNESS_CHECKPOINT_SECONDS", "HARNESS_STALL_SECONDS", "HARNESS_MLFLOW_SECONDS")


def cache_folder() -> Path:
    return Path(os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("rl-harness"))


def find_compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "c++"))


def stall_seconds() -> float:
    return seconds_from("HARNESS_STALL_SECONDS") or 600


def seconds_from(variable: str) -> float | None:
    if not (text := os.environ.get(variable)):
        return None
    try:
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise InputError(f"{variable} must be a number of seconds above 0, or inf, and not {text!r}.")
