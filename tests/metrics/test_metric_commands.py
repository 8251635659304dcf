"""Metrics in experiments, their keys, and whole commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import files, runs, write
from support import TINY_PPO

from harness import Env, Experiment, InputError, Metric, atari, load_policy
from harness.executor.plan import make_plan
from harness.store.results import Results
from harness.tracking.settings import own_database, sqlite_uri

pytestmark = pytest.mark.usefixtures("without_curves")

GOAL = """
import gymnasium as gym

class Goal(MatchTheSign):
    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward + 10, terminated, truncated, {"is_success": reward > 0, "cost": 2, "name": "goal"}

experiment = study([Goal], a=TINY)
"""


def experiment(env="Hopper-v5", **fields):
    return Experiment(variants={"a": TINY_PPO}, envs=[env], steps=64, seeds=1, **fields)


def test_a_metric_as_text():
    assert experiment(metric="is_success").metric == Metric("is_success")
    assert experiment(extra_metrics="my cost: lower:sum:missing=0").extra_metrics == (
        Metric("my cost", reduce="sum", better="lower", missing=0),
    )
    assert experiment(metric=Metric("a:b")).override(seeds=2).metric.key == "a:b"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"metric": "cost:mean"}, "Cannot read 'mean'"),
        ({"metric": "cost:sum:last"}, "Cannot read 'last'"),
        ({"metric": "cost:missing=nan"}, "Metric.missing cannot be 'nan'"),
        ({"metric": ""}, "Metric.key cannot be ''"),
        ({"metric": ["a", "b"]}, "Experiment.metric cannot be"),
        ({"metric": "a", "extra_metrics": ["a:lower"]}, "'a' is listed twice"),
        ({"metric": "a:lower", "env": Env("Hopper-v5", anchors=(0, 1))}, "the higher where lower is better"),
        ({"env": Env("Hopper-v5", anchors=(1, 0))}, "the first is the lower"),
        ({"env": Env("Hopper-v5", anchors=(1, 1))}, "the first is the lower"),
    ],
)
def test_bad_metrics_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        experiment(**fields)


def test_scoring_another_metric_drops_the_anchors_and_keeps_the_old_one_beside_it():
    before = experiment(Env("Hopper-v5", anchors=(0, 1)), metric="a", extra_metrics=["b"], published={"a": 1})
    after = before.override(metric="b:lower")
    assert (after.metrics, after.envs[0].anchors, after.published) == (
        [Metric("b", better="lower"), Metric("a")],
        None,
        {},
    )
    assert before.override(metric="a:missing=0", extra_metrics=["c"]).envs[0].anchors == (0, 1)


def test_only_what_is_recorded_is_in_the_keys():
    def keys(**fields):
        plan = make_plan(experiment(**fields), "study")
        assert "native step" not in " ".join(plan.notes)  # which gives these metrics
        return {*plan.trials, *plan.anchors}

    both = keys(metric="x_position", extra_metrics=["reward_ctrl:sum"])
    assert both == keys(metric="reward_ctrl:sum:lower:missing=0", extra_metrics=["x_position"])
    assert len(both | keys() | keys(metric="x_position") | keys(metric="x_position:sum")) == 8


@pytest.mark.parametrize(
    ("env", "metric", "message"),
    [
        ("Hopper-v5", "xposition", r"never gives info\['xposition'\].*reward_ctrl.*Did you mean 'x_position'"),
        ("CartPole-v1", "is_success", "Its `info` is empty"),
        ("Taxi-v4", "action_mask", r"a metric is one number or boolean, but info\['action_mask'\] is array"),
        (atari("Breakout"), "lives", "are game scores"),
    ],
)
def test_what_is_sure_to_fail_is_refused_before_training(env, metric, message):
    with pytest.raises(InputError, match=message):
        make_plan(experiment(env, metric=metric), "study")


def test_from_the_command_line_to_the_report(harness):
    file = write(GOAL)
    done = harness("run", file.path, "--metric", "is_success", "--extra-metric", "cost:sum", "--no-mlflow")
    assert done.returncode == 0, done.stderr
    assert "Metrics on Goal" in done.stdout
    table = runs()
    for run in table.itertuples():
        with np.load(f"results/_trials/{run.key}/history.npz") as history:
            succeeded = history["episodes"][:, 1] > 10
            np.testing.assert_array_equal(history["metrics/last_is_success"], succeeded)
        assert run.score == run.last_is_success == succeeded[-100:].mean()
    assert (table["sum_cost"] == 2).all()
    assert (table[["return", "mean_return"]] > 9).all(axis=None)
    assert pd.read_csv("results/study/anchors.csv")["random"][0] == pytest.approx(0.5, abs=0.06)
    assert {path.name for path in Path("results/study").glob("metric*")} == {
        "metrics.csv",
        "metrics.tex",
        *(f"metric-{name}.{kind}" for name in ("return", "sum-cost") for kind in ("png", "pdf")),
    }
    assert load_policy("study", experiment=file.path).evaluate(metric="is_success") == table["eval_score"][0]


@pytest.mark.matrix
def test_such_trials_are_verified_played_and_scored_otherwise_without_training(harness):
    file = write(GOAL)
    harness("run", file.path, "--metric", "is_success", "--extra-metric", "cost:sum", "--no-mlflow")
    assert harness("verify", "study", "--file", file.path).returncode == 0
    assert "a mean is_success of" in harness("play", "study", "--file", file.path).stdout
    again = harness("run", file.path, "--metric", "cost:sum:lower", "--extra-metric", "is_success", "--no-mlflow")
    assert "0 trials to run" in again.stderr
    assert (runs()["score"] == 2).all()


def test_without_a_metric_no_file_has_a_word_of_them(harness):
    assert harness("run", write(GOAL).path, "--no-mlflow").returncode == 0
    for path in [*Path("results").rglob("*.json"), *Path("results").rglob("*.csv"), *Path("results").rglob("*.npz")]:
        assert b"metric" not in path.read_bytes()
        assert b"info_keys" not in path.read_bytes()


@pytest.mark.matrix
def test_a_wrong_key_is_named_before_training_and_after(harness):
    done = harness("run", write(GOAL).path, "--metric", "success", "--no-mlflow", "--name", "typo")
    keys = "The keys of its `info` are: cost, is_success, name. Did you mean 'is_success'?"
    assert f"A random episode of Goal gave no info['success']. {keys}" in done.stderr
    assert f"so success is left blank there. {keys}" in done.stdout
    assert pd.read_csv("results/typo/runs.csv")["score"].isna().all()


TRAINER = """
class Theirs(Trainer):
    def train(self, run):
        envs = gym.vector.AsyncVectorEnv([run.make_env] * 2, context="fork")
        envs.reset(seed=0)
        while run.steps < run.budget:
            envs.step(envs.action_space.sample())
        envs.close()
        return lambda observation: envs.single_action_space.sample()

experiment = study([Goal], ours=TINY, theirs=Theirs())
"""


@pytest.mark.matrix
def test_an_outside_trainer_is_scored_as_ours_is_and_mlflow_follows(harness):
    from mlflow import MlflowClient

    file = write(GOAL + TRAINER)
    for metric, column in (("is_success", "last_is_success"), ("cost:sum:lower", "sum_cost")):
        done = harness(
            "run", file.path, "--metric", metric, "--extra-metric", "is_success", "--extra-metric", "cost:sum"
        )
        assert done.returncode == 0, done.stderr
        client = MlflowClient(sqlite_uri(own_database(Results("results"))))
        active = client.search_runs([client.get_experiment_by_name("study").experiment_id], "tags.env = 'Goal'")
        mirrored = sorted((run.data.tags["variant"], run.data.metrics["training_score"]) for run in active)
        assert mirrored == list(zip(runs()["variant"], runs()[column], strict=True))
    for run in runs().itertuples():
        with np.load(f"results/_trials/{run.key}/history.npz") as history:
            np.testing.assert_array_equal(history["metrics/last_is_success"], history["episodes"][:, 1] > 10)
        assert (0 < run.last_is_success < 1, run.score, run.eval_score) == (True, 2, 2)


@pytest.mark.matrix
def test_a_cluster_records_the_same(harness):
    file = write(GOAL)
    for where in (["--results", "here"], ["--results", "there", "--cluster", "local", "--jobs", 1]):
        assert harness("run", file.path, "--metric", "is_success", "--no-mlflow", *where).returncode == 0
    here, there = (
        {k: json.loads(v)["metrics"] for k, v in files(at, "summary.json").items()} for at in ("here", "there")
    )
    assert here == there


@pytest.mark.matrix
def test_a_study_and_its_winner_are_scored_by_the_metric(harness):
    options = ["--trials", 2, "--seeds", 1, "--test-seeds", 2, "--steps", 128, "--set", "horizon=64", "--no-mlflow"]
    done = harness("tune", "ppo", "Reacher-v5", "--metric", "reward_ctrl:sum:lower", "--name", "study", *options)
    assert done.returncode == 0, done.stderr
    assert "metric='reward_ctrl:sum:lower'" in Path("results/study/winner.py").read_text()
    assert (runs()["score"] == runs()["sum_reward_ctrl"]).all()
