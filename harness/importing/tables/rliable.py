"""Final scores as rliable's users keep them: JSON of {task: [each run's score]}, or of {variant: {task: [...]}}."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.sheets import open_text
from harness.registry.errors import InputError

_FORM = 'It should be as in {"Hopper-v4": [1021.5, 987.0]}, with a final score for each run.'


def read(path: Path) -> list[ImportedRun]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise InputError(f"{path} has {twice[0]!r} twice.")
        return dict(pairs)

    try:
        with open_text(path) as file:
            content = json.load(file, object_pairs_hook=unique, parse_int=float)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: this is not JSON: {error.msg}.") from None
    if not (isinstance(content, dict) and content):
        raise InputError(f"{path} does not hold scores by task. {_FORM}")
    by_variant = content if all(isinstance(tasks, dict) and tasks for tasks in content.values()) else {"": content}
    runs = []
    for variant, tasks in by_variant.items():
        for env, scores in tasks.items():
            if not (env.strip() and isinstance(scores, list) and scores):
                raise InputError(f"{path}: {env!r} is not a task with a list of scores. {_FORM}")
            for number, score in enumerate(scores):
                if not (isinstance(score, float) and math.isfinite(score)):
                    raise InputError(f"{path}: score {number + 1} of {env} is not a finite number. {_FORM}")
                place: dict[str, Any] = {"variant": variant.strip(), "env": env.strip(), "seed": number}
                runs.append(ImportedRun(path, "scores", "", np.array([score]), **place, seed_is_known=False))
    return runs
