"""The manual's four examples, as they stand there."""

import re
from pathlib import Path

import pytest
from support import experiment_file

from harness import Evaluation
from harness.envs.task import resolve
from harness.registry.trial import Trial
from harness.training.trial import train

SOURCES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/examples.md").read_text(), re.S)
EXAMPLES = dict(zip(("residual", "subclass", "dqn", "taxi"), SOURCES, strict=True))


def outcome_of(name, folder, steps=None, env=0):
    experiment = experiment_file(folder, EXAMPLES[name], name).load()
    config, task = list(experiment.variants.values())[-1], resolve(experiment.envs[env])
    return train(Trial(config, task.identity, 0, steps or experiment.steps, Evaluation(episodes=10), "compiled"), task)


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_imports_only_public_names(name):
    assert set(re.findall(r"^from (harness\S*)", EXAMPLES[name], re.M)) <= {"harness", "harness.nn", "harness.buffers"}


@pytest.mark.parametrize(("name", "steps"), [("residual", 4096), ("subclass", 1200), ("dqn", 1500)])
def test_it_trains_on_the_compiled_path(name, steps, tmp_path):
    outcome = outcome_of(name, tmp_path, steps)
    assert (outcome.history.notes, outcome.divergence) == ([], None)
    assert outcome.history.diagnostics()


def test_on_taxi_only_the_unmasked_agent_takes_illegal_actions(tmp_path):
    masked, unmasked = (outcome_of("taxi", tmp_path, 2048, env).history for env in (0, 1))
    assert masked.notes == []
    # Each of an episode's 200 steps costs 1, and an illegal pickup or drop-off 10.
    assert unmasked.episodes()[:, 1].mean() < -600 < -201 < masked.episodes()[:, 1].min()


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "least"), [("residual", 500), ("subclass", -300), ("dqn", 150), ("taxi", -100)])
def test_it_learns_within_its_budget(name, least, tmp_path):
    assert outcome_of(name, tmp_path).history.episodes()[-10:, 1].mean() > least
