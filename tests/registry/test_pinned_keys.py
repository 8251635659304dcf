"""pinned_keys.json has the keys that released versions gave to built-ins. A changed one orphans users' stored trials.

Versions of packages are part of an environment's key, so they are replaced here by a constant.
"""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest
from support import task_of

from harness import A2C, A3C, Env, Evaluation, atari, preset
from harness.envs import known_answers
from harness.envs.task import resolve
from harness.executor.jobs.anchors import AnchorJob
from harness.registry.suites import SUITES
from harness.registry.trial import Trial

PINNED = Path(__file__).with_name("pinned_keys.json")
KEYS = json.loads(PINNED.read_text())
CUSTOMISED = {
    "options": Env("Pendulum-v1", options={"g": 20.0, "max_episode_steps": 50}),
    "a tuple among the options": Env("Hopper-v5", options={"healthy_z_range": (0.5, float("inf"))}),
    "a wrapper": Env("Acrobot-v1", wrapper=gym.wrappers.TimeAwareObservation),
    "a task with a known answer": Env(known_answers.Eventful, options={"continuous": True}),
    "Pong": atari("Pong"),
    "dmc/cartpole-swingup": Env(**SUITES["dmc"].members["cartpole-swingup"]),
}


def without_versions(task):
    return replace(task, identity=task.identity | {"versions": dict.fromkeys(task.identity["versions"], "1")})


def key_of(config, task):
    return Trial(config, without_versions(task).identity, 3, 1000, Evaluation(), "compiled").key


def preset_key(name):
    return key_of(preset(name), task_of("CartPole-v1"))


def env_keys(name):
    task = resolve(CUSTOMISED[name]) if name in CUSTOMISED else task_of(name)
    return [key_of(preset("ppo"), task), AnchorJob(without_versions(task), "").key]


@pytest.mark.parametrize("name", KEYS["presets"])
def test_a_presets_key_stays(name):
    assert preset_key(name) == KEYS["presets"][name]


@pytest.mark.parametrize("name", KEYS["envs"])
def test_an_environments_key_and_its_anchors_stay(name):
    assert env_keys(name) == KEYS["envs"][name]


@pytest.mark.parametrize(
    "config", [A2C(rmsprop_decay=0.9), A3C(rmsprop_decay=0.9), A3C(optimizer_epsilon=1e-5)], ids=repr
)
def test_a_field_that_was_added_later_is_in_the_key_once_it_is_changed(config):
    task = task_of("CartPole-v1")
    assert key_of(config, task) != key_of(type(config)(), task)
