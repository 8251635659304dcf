"""Tiny experiment files for whole commands, and what those leave behind."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from support import experiment_file

PRELUDE = """
import os, signal, subprocess, sys, time
from pathlib import Path
from harness import *
from harness.envs.known_answers import MatchTheSign

TINY = PPO(horizon=64, minibatch=32, epochs=2, network=MLP(hidden=(8,)))

def study(envs=(MatchTheSign,), seeds=1, **variants):
    return Experiment(variants=variants, envs=envs, steps=128, seeds=seeds, evaluation=Evaluation(episodes=2))
"""


def write(source):
    return experiment_file(Path.cwd(), PRELUDE + source)


def runs(folder="results"):
    return pd.read_csv(f"{folder}/study/runs.csv")


def files(folder, name):
    return {path.parent.name: path.read_bytes() for path in Path(folder).glob(f"_trials/*/{name}")}


def records(folder):
    """All that is stored of each trial, but for its times and the machine."""
    found = {}
    for path in Path(folder).glob("_trials/*/summary.json"):
        summary = json.loads(path.read_text())
        for name in ("started", "ended", "curve_times", "seconds", "cpu_seconds", "provenance"):
            del summary[name]
        del summary["curves"]["seconds"]
        with np.load(path.with_name("history.npz")) as history:
            arrays = {name: history[name].tobytes() for name in history if name != "timeline"}
        found[path.parent.name] = summary, arrays, path.with_name("policy.safetensors").read_bytes()
    return found


def wait_for(condition, command):
    while not condition():
        assert command.poll() is None, command.communicate()
        time.sleep(0.05)


def survivors(processes):
    deadline = time.monotonic() + 60
    while (alive := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
