"""What RL Zoo saved of a launch, in args.yml and config.yml."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from harness.registry.errors import InputError

# These do not change what is learned. Any other argument is taken to, so that a fork's own arguments count.
_BOOKKEEPING = {
    *("conf_file", "yaml_file", "gym_packages", "log_folder", "log_interval", "tensorboard_log", "uuid", "verbose"),
    *("device", "num_threads", "vec_env", "progress", "save_freq", "save_replay_buffer", "truncate_last_trajectory"),
    *("eval_env_kwargs", "eval_episodes", "eval_freq", "n_eval_envs"),
    *("track", "wandb_entity", "wandb_group", "wandb_project_name", "wandb_tags"),
    *("max_total_trials", "n_evaluations", "n_jobs", "n_startup_trials", "n_trials", "no_optim_plots"),
    *("optimization_log_path", "pruner", "sampler", "storage", "study_name"),
}
_UNSET: tuple[object, ...] = ("", "null", "false", [], {})
# For each wrapper that repeats an action, the argument that says how often, and its default.
_REPEATERS = {
    "AtariWrapper": ("frame_skip", 4),
    "AtariPreprocessing": ("frame_skip", 4),
    "MaxAndSkipEnv": ("skip", 4),
    "MaxAndSkipObservation": ("skip", 4),
    "FrameSkip": ("skip", 4),
}


class _TextLoader(yaml.BaseLoader):
    """This loader reads every value as text, and runs none of a file's Python tags."""


# Two activation functions, or two schedules, may differ in nothing but their tag.
_TextLoader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: name)
_TextLoader.add_multi_constructor(
    "tag:yaml.org,2002:python/object:", lambda loader, name, node: {name: loader.construct_mapping(node, deep=True)}
)


class Launch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        arguments, config = _read(folder, "args.yml"), _read(folder, "config.yml")
        self.has_config = bool(config)
        self.env, self.seed = str(arguments.pop("env", "")), str(arguments.pop("seed", ""))
        if isinstance(arguments.get("hyperparams"), dict):
            config = arguments.pop("hyperparams") | config
        # config.yml keeps the default budget even where the command line gave another.
        if (_number(arguments.get("n_timesteps")) or 0) > 0:
            config["n_timesteps"] = arguments["n_timesteps"]
        arguments.pop("n_timesteps", None)
        given = {name: value for name, value in arguments.items() if name not in _BOOKKEEPING and value not in _UNSET}
        self.hyperparameters = {name: _spelled(value) for name, value in (given | config).items() if name != "seed"}
        self.budget = _number(config.get("n_timesteps"))
        self._wrappers = config.get("env_wrapper", [])

    @property
    def frame_skip(self) -> int:
        """Returns how many steps the Monitor counts for each of the agent's, since it is inside every wrapper."""
        return math.prod(self._repeats())

    def _repeats(self) -> Iterator[int]:
        for wrapper in self._wrappers if isinstance(self._wrappers, list) else [self._wrappers]:
            for path, options in wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)]:
                if (name := str(path).rpartition(".")[2]) in _REPEATERS:
                    option, default = _REPEATERS[name]
                    count = _number(options.get(option, default)) if isinstance(options, dict) else default
                    if count is None or count < 1 or count % 1:
                        raise InputError(f"{self._folder}: the {option} of {name} is not a whole number above 0.")
                    yield int(count)


def _read(folder: Path, name: str) -> dict[str, Any]:
    for path in sorted([*folder.glob(name), *folder.glob(f"*/{name}")]):
        try:
            loaded = yaml.load(path.read_bytes(), _TextLoader)
            return {str(name): value for name, value in dict(loaded[0] if isinstance(loaded, list) else loaded).items()}
        except (yaml.YAMLError, ValueError, LookupError, TypeError):
            raise InputError(f"{path} is not a list of RL Zoo's arguments. Fix it, or move it away.") from None
    return {}


def _number(value: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError):
        return None


def _spelled(value: Any) -> str:
    """Returns the value as text. Equal values are spelled alike, as 1e6 and 1000000 are."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_spelled(item)}' for name, item in sorted(value.items()))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return " ".join(value.split()) if (number := _number(value)) is None else repr(number).removesuffix(".0")
