import numpy as np
import pytest
import scipy.stats
import torch
from torch import distributions

from harness import MLP
from harness.nn.agents import rules
from harness.nn.distributions import Categorical, Gaussian


def categorical():
    logits = torch.randn(6, 3)
    return Categorical.of(logits), distributions.Categorical(logits=logits)


def gaussian():
    mean, log_std = torch.randn(2, 6, 3)
    return Gaussian(mean, log_std), distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)


@pytest.mark.parametrize("make", [categorical, gaussian])
def test_against_torchs(make):
    torch.manual_seed(0)
    (ours, theirs), (our_other, their_other) = make(), make()
    action = theirs.sample()
    torch.testing.assert_close(ours.log_prob(action.float().reshape(6, -1)), theirs.log_prob(action))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.kl(our_other), distributions.kl_divergence(theirs, their_other))


def draw(rule, output, settings, width, count=10_000):
    rng, actions = np.random.default_rng(0), np.zeros((count, width), np.float32)
    log_probs = [rule(output.numpy(), settings.numpy(), rng, action) for action in actions]
    return torch.tensor(actions), torch.tensor(log_probs)


def test_the_categorical_kernel_draws_from_its_torch_form():
    logits = torch.tensor([100.0, 101, -100, 99])
    actions, log_probs = draw(rules.sample_categorical, logits, torch.zeros(1), 1)
    torch.testing.assert_close(log_probs, Categorical.of(logits.expand(len(actions), 4)).log_prob(actions))
    shares = actions[:, 0].long().bincount() / len(actions)
    torch.testing.assert_close(shares, logits.softmax(0), rtol=0, atol=0.015)


def test_the_gaussian_kernel_draws_from_its_torch_form():
    mean, log_std = torch.tensor([1.0, -2]), torch.tensor([0.5, -1])
    actions, log_probs = draw(rules.sample_gaussian, mean, log_std, 2)
    torch.testing.assert_close(log_probs, Gaussian(mean, log_std).log_prob(actions), rtol=1e-4, atol=1e-4)
    noise = (actions - mean) / log_std.exp()
    assert scipy.stats.kstest(noise.flatten(), "norm").pvalue > 0.001
    assert abs(noise.T.corrcoef()[0, 1]) < 0.04


def test_initial_weights():
    orthogonal, unit = MLP(hidden=(4,)).body(9)[0], MLP(init="unit-norm").head(9, 4, gain=0.01)
    torch.testing.assert_close(orthogonal.weight @ orthogonal.weight.T, 2 * torch.eye(4))
    torch.testing.assert_close(unit.weight.norm(dim=1), torch.full((4,), 0.01))
    assert not orthogonal.bias.any()
    assert not unit.bias.any()
