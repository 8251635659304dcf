"""Each acting kernel against its torch form."""

import math

import numpy as np
import pytest
import torch
from harness.nn.agents.squashed import Policy
from support import task_of
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from harness import MLP
from harness.envs.known_answers import Eventful
from harness.nn.agents import rules
from harness.nn.distributions import Categorical, Gaussian, Noise, log_tanh_slope


def draws(rule, output, settings, width=1):
    """Actions, log-probabilities, and the settings after each."""
    rng, settings, rows = np.random.default_rng(0), np.float32(settings), []
    for _ in range(8000):
        action = np.zeros(width, np.float32)
        rows.append((action, rule(np.float32(output), settings, rng, action), settings.copy()))
    return [torch.tensor(np.array(column), dtype=torch.float32) for column in zip(*rows, strict=True)]


def shares(actions):
    return (actions[:, 0].long().bincount() / len(actions)).tolist()


def test_epsilon_greedy():
    actions, log_probs, _ = draws(rules.epsilon_greedy, [0, 5, 1], [0.3])
    assert shares(actions) == pytest.approx([0.1, 0.8, 0.1], abs=0.015)
    torch.testing.assert_close(log_probs.exp(), tensor([0.1, 0.8, 0.1])[actions[:, 0].long()])


def test_the_probability_of_the_branch_taken_gives_unbiased_importance_weights():
    actions, log_probs, _ = draws(rules.epsilon_categorical, np.log([0.1, 0.9]), [0.5])
    assert shares(actions) == pytest.approx([0.3, 0.7], abs=0.015)
    assert ((actions[:, 0] == 0) / log_probs.exp()).mean().item() == pytest.approx(1, abs=0.06)


def test_epsilon_gaussian_leaves_each_axis_its_log_probability():
    actions, log_probs, settings = draws(rules.epsilon_gaussian, [20, 30, -1, 9], [0.25, 0.5, -5, 0.3, 0, 0], 2)
    explored = actions[:, :1] < 10
    branch = Gaussian(
        torch.where(explored, 0, tensor([20.0, 30])), torch.where(explored, math.log(0.5), tensor([-1, 0.3]))
    )
    assert explored.float().mean().item() == pytest.approx(0.25, abs=0.015)
    torch.testing.assert_close(settings[:, 4:], branch.log_prob_by_axis(actions), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(log_probs, branch.log_prob(actions), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "undo", "mean", "std"),
    [
        ([0, 0, 0], torch.atanh, 0.3, math.exp(-1)),
        ([0, 0.5, 0], torch.atanh, 0.3, 0.5),
        ([0, 0, 0.1], torch.clone, math.tanh(0.3), 0.1),
        ([1, 0, 0.1], torch.clone, 0, 3**-0.5),
    ],
    ids=["own spread", "before tanh", "after tanh", "uniform"],
)
def test_squashed_exploration(settings, undo, mean, std):
    actions = undo(draws(rules.explore_squashed, [0.3, -1], [*settings, -20, 2])[0])
    assert (actions.mean().item(), actions.std().item()) == pytest.approx((mean, std), abs=0.02)


def test_noise_after_tanh_reaches_both_ends_and_never_passes_them():
    actions = draws(rules.explore_squashed, [0], [0, 0, 2, -20, 2])[0]
    assert (actions.min(), actions.max()) == (-1, 1)


def test_gumbel_noise_samples_the_softmax():
    noise = Noise(task_of(Eventful).spaces, np.random.default_rng(0), 8000).draw()
    assert shares(Categorical(tensor([0.2, 0.5, 0.3]).log()).sample(noise)) == pytest.approx([0.2, 0.5, 0.3], abs=0.015)


def test_the_squashed_density_is_torchs_and_stays_finite():
    policy = Policy(task_of(Eventful, continuous=True).spaces, MLP(init="torch"), stochastic=True)
    observation, noise = torch.randn(9, 3), torch.randn(9, 2).clamp(-2, 2)
    action, surprise, _ = policy(observation, noise)
    mean, log_std = policy.layers(observation).chunk(2, -1)
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(-1)
    torch.testing.assert_close(-surprise, expected, atol=1e-3, rtol=1e-3)
    assert log_tanh_slope(tensor([[-100.0]])).item() == pytest.approx(math.log(4) - 200)
