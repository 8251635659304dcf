"""The ways in which the replay learners explore, by the actions that they draw."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from harness import MLP, SAC, VPPO, ActorCritic, Behaviour, Exploration, Spaces
from harness.nn import Categorical, Gaussian, SquashedGaussian, epsilon_greedy, log_tanh_slope

DRAWS, LINEAR = 8000, MLP(hidden=())
STATES = torch.zeros(DRAWS, 1)


def spaces(actions):
    return Spaces(gym.spaces.Box(-1, 1, (1,)), actions)


def shares(actions):
    return (actions[:, 0].long().bincount(minlength=3) / len(actions)).tolist()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("epsilon", "mask", "expected"),
    [(0.3, None, [0.1, 0.8, 0.1]), (0, None, [0, 1, 0]), (0.3, tensor([True, False, True]), [0.15, 0, 0.85])],
)
def test_epsilon_greedy(epsilon, mask, expected):
    policy = epsilon_greedy(tensor([0.0, 5, 1]).expand(DRAWS, 3), epsilon, mask)
    assert policy.log_probs[0].exp().tolist() == pytest.approx(expected)
    assert shares(policy.sample()) == pytest.approx(expected, abs=0.015)
    assert policy.entropy().isfinite().all()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_epsilon_greedy_does_not_hide_a_diverged_value(bad):
    assert epsilon_greedy(tensor([[0, bad]]), 1).log_probs.isnan().all()


def test_a_softmax_mixed_with_the_uniform():
    mixed = Categorical(tensor([0.1, 0.9]).log()).mixed_with_uniform(0.5)
    assert mixed.log_probs.exp().tolist() == pytest.approx([0.3, 0.7])


def vppos_draws(actions, output, noise, **changes):
    vppo = VPPO(network=LINEAR, policy_layers=(), **changes)
    agent = vppo.agent(spaces(actions))
    agent.policy_head[0].bias[:] = output
    return vppo.explore(agent, STATES, noise)


def test_the_probability_of_the_branch_taken_gives_unbiased_importance_weights():
    logits = tensor([0.1, 0.9]).log()
    actions, log_probs = vppos_draws(gym.spaces.Discrete(2), logits, torch.rand(DRAWS, 1), epsilon=0.5)
    assert shares(actions) == pytest.approx([0.3, 0.7, 0], abs=0.015)
    assert ((actions == 0) / log_probs.exp()).mean().item() == pytest.approx(1, abs=0.06)


def test_vppo_gives_each_axis_its_log_probability():
    output, box = tensor([40.0, 30, -1, 9]), gym.spaces.Box(-1, 1, (2,))
    actions, log_probs = vppos_draws(box, output, torch.randn(DRAWS, 2), epsilon=0.25, random_std=0.5)
    explored = actions[:, :1] < 10
    log_std = torch.where(explored, math.log(0.5), tensor([-1, math.log(10)]))
    assert explored.float().mean().item() == pytest.approx(0.25, abs=0.015)
    torch.testing.assert_close(
        log_probs, Gaussian(torch.where(explored, 0, output[:2]), log_std).log_prob_by_axis(actions)
    )


def sacs_actor():
    actor = SAC(network=LINEAR).agent(spaces(gym.spaces.Box(-1, 1, (1,)))).policy
    actor.layers[0].bias[:] = tensor([0.3, -1])
    return actor


@pytest.mark.parametrize(
    ("exploration", "undo", "mean", "std"),
    [
        (None, torch.atanh, 0.3, math.exp(-1)),
        (Exploration(std=0.5, before_tanh=True), torch.atanh, 0.3, 0.5),
        (Exploration(std=0.1), torch.clone, math.tanh(0.3), 0.1),
    ],
    ids=["its own", "before tanh", "after tanh"],
)
def test_squashed_exploration(exploration, undo, mean, std):
    actions = undo(sacs_actor().explore(STATES, torch.randn(DRAWS, 1), exploration)[0])
    assert (actions.mean().item(), actions.std().item()) == pytest.approx((mean, std), abs=0.02)


def test_the_warm_up_is_uniform():
    actions = sacs_actor().act_uniformly(STATES, torch.randn(DRAWS, 1))
    assert (actions.mean().item(), actions.std().item()) == pytest.approx((0, 3**-0.5), abs=0.02)


def test_noise_after_tanh_reaches_both_ends_and_never_passes_them():
    actions = sacs_actor().explore(STATES, torch.randn(DRAWS, 1), Exploration(std=2))[0]
    assert (actions.min(), actions.max()) == (-1, 1)


def test_the_squashed_density_is_torchs_and_stays_finite():
    mean, log_std = 0.3 * torch.randn(2, 9, 2)
    action, log_prob = SquashedGaussian(mean, log_std).sample_with_log_prob(torch.randn(9, 2).clamp(-2, 2))
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(-1)
    torch.testing.assert_close(log_prob, expected, atol=1e-3, rtol=1e-3)
    assert log_tanh_slope(tensor([[-100.0]])).item() == pytest.approx(math.log(4) - 200)


@pytest.mark.parametrize("actions", [gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))], ids=str)
def test_a_behaviour_can_be_built_from_the_parts_of_an_actor_critics_policy(actions):
    agent = ActorCritic(spaces(actions), MLP())
    agent.policy_head.bias.normal_()
    parts, state = agent.sampling(), torch.ones(1, 1)
    behaviour, action = Behaviour(parts.network, parts.rule, parts.settings), torch.zeros(1, len(actions.shape) + 1)
    output, settings = behaviour.network(state)[0].numpy(), behaviour.settings.detach().numpy()
    log_prob = behaviour.rule(output, settings, np.random.default_rng(0), action[0].numpy())
    assert log_prob == pytest.approx(agent.policy(state).log_prob(action).item())
