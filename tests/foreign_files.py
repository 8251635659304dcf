"""Files as other tools write them."""

import json
from collections import OrderedDict
from pathlib import Path

import yaml

from harness.importing.options import Options
from harness.importing.sources import read_source, with_seeds


def read_runs(path, label="", **options):
    return with_seeds([read_source(Path(path), Options(**options), label).runs])[0]


def file(content, name="runs.csv"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def monitor(folder, number, start, rows, env="Pendulum-v1"):
    header = json.dumps({"t_start": start, "env_id": env})
    file(f"#{header}\nr,l,t\r\n" + "".join(f"{r},{n},{t}\r\n" for r, n, t in rows), f"{folder}/{number}.monitor.csv")


def launch(folder, score=1, config=None, env="E-v0", steps=30, **arguments):
    """One run of RL Zoo, whose seed is its folder's number."""
    monitor(folder, 0, 0, [(score, steps // 3, time) for time in (1, 2, 3)], env)
    arguments = {"env": env, "seed": int(folder.rpartition("_")[2]), "trained_agent": "", "n_timesteps": -1} | arguments
    for name, settings in (("args", arguments), ("config", {"n_timesteps": 30} | (config or {}))):
        file(yaml.dump(OrderedDict(settings)), f"{folder}/{env}/{name}.yml")
