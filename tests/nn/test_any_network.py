"""A user's network with every layer that has a mode, a buffer or a hook, through every preset."""

from contextlib import nullcontext

import pytest
import torch
from quick import quick
from support import run, task_of
from torch import nn

from harness import CEM, TRPO, Conformance, Network, Reinforce
from harness.algorithms.presets import PRESETS
from harness.envs.known_answers import Eventful
from harness.training.generators import global_generators

SAMPLE = {"ppo", "dqn", "sac", "a3c", "trpo", "cem"}
NAMES = [name for name in PRESETS if not name.endswith("-atari") and name != "td-actor-critic"]


class Frozen(nn.Linear):
    pass


class Everything(Network):
    def build(self, shape):
        hooked = nn.utils.spectral_norm(nn.Linear(8, 8))
        hooked.register_forward_hook(lambda layer, inputs, output: -2 * output)
        frozen = Frozen(8, 8).requires_grad_(False)
        return nn.Sequential(
            nn.Linear(shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1), frozen, hooked, nn.Tanh()
        )


def presets(sample):
    return [pytest.param(name, marks=[] if name in sample else pytest.mark.matrix) for name in NAMES]


def config_of(name):
    return quick(name)[0].replace(network=Everything()), 800 if name == "cem" else 160


@pytest.mark.parametrize("name", presets(SAMPLE))
def test_each_layer_behaves_as_in_torch(name):
    config, steps = config_of(name)
    continuous = "continuous" in config.supports
    outcome = run(config, Eventful, steps, continuous=continuous)
    with global_generators(0, "weights"):
        before = dict(config.agent(task_of(Eventful, continuous=continuous).spaces).named_modules())
    assert outcome.divergence is None
    layers = list(outcome.agent.named_modules())
    frozen = [torch.equal(layer.weight, before[path].weight) for path, layer in layers if isinstance(layer, Frozen)]
    assert frozen
    assert all(frozen)
    norms = [layer for _, layer in layers if isinstance(layer, nn.BatchNorm1d)]
    assert (norms[0].weight != 1).all()
    assert norms[0].running_mean.any() != isinstance(config, CEM)  # which only ever acts


def test_batch_norm_refuses_a_batch_of_one_as_in_torch():
    config, steps = config_of("td-actor-critic")
    with pytest.raises(ValueError, match="Expected more than 1 value per channel"):
        run(config, Eventful, steps)


@pytest.mark.parametrize("check", ["log_probabilities", "compiled_equals_eager", "resuming", "same_seed"])
@pytest.mark.parametrize("name", presets({"ppo"}))
def test_it_conforms(name, check):
    config, steps = config_of(name)
    # REINFORCE's batches have no fixed size. Each note is the only fault, with either kind of action.
    note = {Reinforce: "each call of a BatchNorm1d", TRPO: "dropout acts in the value function only"}.get(type(config))
    is_noted = check == "compiled_equals_eager" and note
    with pytest.raises(AssertionError, match=rf"\A(.*{note}.*\n?)+\Z") if is_noted else nullcontext():
        Conformance(config, short_steps=steps).run(check)


def test_measuring_leaves_the_network_as_it_was():
    config, steps = config_of("dqn")
    Conformance(config, short_steps=steps).run("same_seed")
