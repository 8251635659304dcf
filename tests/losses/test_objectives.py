"""Values and gradients worked out by hand."""

from math import exp, log

import pytest
import torch

from harness import AdaptiveKL, Clip, ClipAndKL, FixedKL, LogClip, LogProbability, NoClip
from harness.losses.objectives import Step
from harness.nn.distributions import Categorical

# The old policy is (0.5, 0.5), and action 0 was taken with these new probabilities: r = 1.5, 1.5, 0.5, 0.5, 1.1.
P = [0.75, 0.75, 0.25, 0.25, 0.55]
A = [2.0, -2.0, 2.0, -2.0, 1.0]
# KL = -log(4 p (1 - p)) / 2, and its slope is (2 p - 1) / (2 p (1 - p)).
KL = [log(4 / 3) / 2] * 4 + [-log(0.99) / 2]
KL_SLOPE = [4 / 3, 4 / 3, -4 / 3, -4 / 3, 0.1 / 0.495]

UNCLIPPED = [3, -3, 1, -1, 1.1], [4, -4, 4, -4, 2]
CLIPPED = [2.4, -3, 1, -1.6, 1.1], [0, -4, 4, 0, 2]


def penalised(objective, beta):
    return [
        [x - beta * kl for x, kl in zip(*pair, strict=True)] for pair in zip(objective, (KL, KL_SLOPE), strict=True)
    ]


def step_at(p):
    new, old = Categorical(torch.stack([p, 1 - p], -1).log()), Categorical.of(torch.zeros(5, 2))
    return Step(new, old, torch.zeros(5, 1), torch.tensor(A))


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (NoClip(), UNCLIPPED),
        (Clip(epsilon=0.2), CLIPPED),
        (LogClip(epsilon=0.2), ([2 * exp(0.2), -3, 1, -2 * exp(-0.2), 1.1], [0, -4, 4, 0, 2])),
        (FixedKL(beta=3), penalised(UNCLIPPED, 3)),
        (AdaptiveKL(), penalised(UNCLIPPED, 1)),
        (ClipAndKL(penalty=FixedKL(beta=3)), penalised(CLIPPED, 3)),
        (LogProbability(), ([a * log(p) for a, p in zip(A, P, strict=True)], [8 / 3, -8 / 3, 8, -8, 1 / 0.55])),
    ],
)
def test_value_and_slope_in_the_actions_probability(objective, expected):
    p = torch.tensor(P, requires_grad=True)
    value = objective(step_at(p))
    assert value.tolist() == pytest.approx(expected[0], abs=1e-5)
    assert torch.autograd.grad(value.sum(), p)[0].tolist() == pytest.approx(expected[1], abs=1e-5)


@pytest.mark.parametrize("objective", [NoClip(), Clip(), LogClip(), FixedKL(), ClipAndKL(), LogProbability()])
def test_at_the_old_policy_each_has_the_policy_gradient(objective):
    p = torch.full((5,), 0.5, requires_grad=True)
    assert torch.autograd.grad(objective(step_at(p)).sum(), p)[0].tolist() == pytest.approx([a / 0.5 for a in A])


@pytest.mark.parametrize(("kl", "beta"), [(0.0066, 0.5), (0.0067, 1), (0.0149, 1), (0.0151, 2)])
def test_the_adaptive_rule(kl, beta):
    assert AdaptiveKL(target=0.01).adapt(kl).beta == beta
    assert ClipAndKL(penalty=AdaptiveKL(target=0.01)).adapt(kl).penalty.beta == beta
    assert FixedKL().adapt(kl).beta == 1


@pytest.mark.parametrize("kl", [0, float("inf")])
def test_the_adaptive_weight_stays_finite_and_above_zero(kl):
    objective = AdaptiveKL()
    for _ in range(2000):
        objective = objective.adapt(kl)
    assert 0 < torch.tensor(objective.beta) ** 2 < torch.inf


def test_diagnostics():
    diagnostics = ClipAndKL(penalty=FixedKL(beta=3)).diagnostics(step_at(torch.tensor(P)))
    assert diagnostics == {"share_clipped": pytest.approx(0.8), "kl_weight": 3}
