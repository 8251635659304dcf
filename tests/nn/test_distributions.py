import itertools

import pytest
import torch
from gymnasium import spaces
from torch import distributions

from harness import TrustRegion
from harness.envs.spaces import Spaces
from harness.nn.distributions import Categorical, Gaussian, MultiCategorical, discrete_distribution, greedy_action


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def categorical():
    logits = torch.randn(6, 3)
    return Categorical.of(logits), distributions.Categorical(logits=logits)


def gaussian():
    mean, log_std = torch.randn(2, 6, 3)
    return Gaussian(mean, log_std), distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)


def multi_categorical():
    logits = torch.randn(6, 2, 3)
    theirs = distributions.Independent(distributions.Categorical(logits=logits), 1)
    return MultiCategorical.of(logits.flatten(1), (3, 3)), theirs


def bernoulli():
    logits = torch.randn(6, 3)
    return MultiCategorical.bernoulli(logits), distributions.Independent(distributions.Bernoulli(logits=logits), 1)


@pytest.mark.parametrize("make", [categorical, gaussian, multi_categorical, bernoulli])
def test_against_torchs(make):
    (ours, theirs), (our_other, their_other) = make(), make()
    action = theirs.sample()
    torch.testing.assert_close(ours.log_prob(action.float().reshape(6, -1)), theirs.log_prob(action))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.kl(our_other), distributions.kl_divergence(theirs, their_other))
    torch.testing.assert_close(ours.mode(), theirs.mode.float().reshape(6, -1))
    assert ours.sample().shape == ours.mode().shape


def test_an_even_grid_of_noise_gives_each_action_its_share():
    noise = (torch.arange(100.0)[:, None] + 0.5) / 100
    policy = Categorical(torch.tensor([0.2, 0.5, 0.3]).log().expand(100, 3))
    assert policy.sample(noise)[:, 0].tolist() == [0] * 20 + [1] * 50 + [2] * 30


def test_gumbel_noise_is_added_to_the_logits():
    assert Categorical.of(torch.tensor([[1.0, 0, 0]])).sample(torch.tensor([[0.0, 0.5, 1.5]])).item() == 2


def test_without_noise_torchs_generator_draws():
    shares = Categorical(torch.tensor([0.2, 0.8]).log().expand(4000, 2)).sample().mean()
    draws = Gaussian(torch.full((4000, 1), 3.0), torch.full((4000, 1), 2.0).log()).sample()
    assert [shares, draws.mean() / 3, draws.std() / 2] == pytest.approx([0.8, 1, 1], abs=0.04)


def test_a_masked_action_is_never_drawn_even_at_the_ends_of_the_noise():
    mask = torch.tensor(list(itertools.product([False, True], repeat=5))[1:]).repeat(20, 1)
    policy = Categorical.of(30 * torch.randn(mask.shape), mask)
    drawn = [policy.sample(torch.full((len(mask), 1), noise)) for noise in (0.0, 0.3, 1 - 2**-24, 1.0)]
    for action in (*drawn, policy.mode(), policy.sample(torch.full(mask.shape, 50.0) * ~mask)):
        assert mask.gather(1, action.long()).all()


def test_masked_and_padded_choices_count_for_nothing():
    """Each axis equals a categorical over its allowed choices alone, in value and in gradient."""
    layout = Spaces(spaces.Box(0, 1, (1,)), spaces.MultiDiscrete([2, 4]), "action_masks()")
    observation = torch.tensor([[0.5, 1, 1, 0, 1, 0, 1]])
    logits, others = torch.randn(1, 6, requires_grad=True), torch.randn(1, 6)
    policy, other = (discrete_distribution(layout, one, observation) for one in (logits, others))
    ours = policy.log_prob(torch.tensor([[0.0, 3]])), policy.entropy(), policy.kl(other), other.kl(policy)
    expected = torch.zeros(4, 1)
    for columns, action in (([0, 1], 0), ([3, 5], 1)):
        p, q = (distributions.Categorical(logits=one[:, columns]) for one in (logits, others))
        kls = distributions.kl_divergence(p, q), distributions.kl_divergence(q, p)
        expected = expected + torch.stack([p.log_prob(torch.tensor([action])), p.entropy(), *kls])
    torch.testing.assert_close(torch.stack(ours), expected)
    torch.testing.assert_close(*(torch.autograd.grad(total, logits) for total in (sum(ours), expected.sum())))


def test_a_binary_mask_has_a_pair_for_each_axis():
    policy = MultiCategorical.bernoulli(torch.tensor([[9.0, -9, 0]]), torch.tensor([[1, 0, 0, 1, 1, 1]]) > 0)
    assert policy.log_probs.exp()[0, :, 1].tolist() == [0, 1, 0.5]


def test_nan_shows():
    logits = torch.tensor([[0.0, torch.nan, 1]])
    for policy in (Categorical.of(logits), MultiCategorical.of(logits, (1, 2)), MultiCategorical.bernoulli(logits)):
        assert policy.mode().isnan().any()
        assert policy.log_prob(policy.sample()).isnan().all()
    assert greedy_action(logits).isnan().all()
    assert greedy_action(torch.tensor([[-torch.inf, 1]])).item() == 1


@pytest.mark.parametrize(("delta", "is_free"), [(1e9, True), (1e-3, False)])
def test_the_trust_region_binds_a_multi_categorical_only_beyond_its_delta(delta, is_free):
    logits, action = torch.randn(4, 5, requires_grad=True), torch.ones(4, 2)
    policy, average = (MultiCategorical.of(one, (2, 3)) for one in (logits, torch.randn(4, 5)))
    bounded = TrustRegion(delta=delta)(lambda one: -one.log_prob(action), policy, average)
    gradients = [
        torch.autograd.grad(one.sum(), logits, retain_graph=True)[0] for one in (bounded, -policy.log_prob(action))
    ]
    assert gradients[0].isfinite().all()
    assert torch.allclose(*gradients, atol=1e-3) == is_free
