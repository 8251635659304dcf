"""Random draws in compiled functions: torch's own numbers, and its generator left where torch leaves it."""

import ctypes
import math

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from harness.compiler import builds
from harness.compiler.program import Program


def every_draw(x, generator):
    given = {"generator": generator}
    return (
        *(torch.rand(1, 1), torch.rand(700, **given), torch.rand_like(x.T), x.double().uniform_(-2, 3)),
        *(torch.randn(3), torch.randn(5, **given), torch.randn_like(x), torch.randn_like(x.T), torch.randn(32).abs()),
        *(torch.randn(17, dtype=torch.float64), torch.normal(x, x.abs(), **given), torch.normal(1.0, 2.0, (20,))),
        *(torch.randint(-3, 9, (7,)), torch.randint(1 << 40, (3,), **given), torch.randint_like(x, 5)),
        *(torch.bernoulli(x.sigmoid()), torch.empty(5, 200)[:, ::2].bernoulli_(0.3, **given), torch.randperm(9)),
        *(functional.dropout(x, 0.2), functional.dropout(x.T.exp(), 0.5), torch.empty_like(x).exponential_(2)),
        *(x.exp().multinomial(1), x.exp().multinomial(3, **given), x[0].exp().multinomial(4, replacement=True)),
        *(functional.gumbel_softmax(x, hard=True), distributions.Categorical(logits=x).sample((2,))),
        *(distributions.Normal(x, 2).rsample(), distributions.Normal(x, 2).sample()),
        *(distributions.Bernoulli(logits=x).sample(), distributions.Beta(x.exp(), 2).sample()),
        *(
            distributions.Cauchy(x, 2).rsample().atan(),
            torch.bernoulli(x.T, 0.4),
            x.T.clone().bernoulli_(x.T.sigmoid()),
        ),
    )


def played(function, calls, generator=None):
    """The results of some calls with eager draws between them, and what the generators give afterwards."""
    torch.manual_seed(1)
    arguments = (generator.manual_seed(2),) if generator else ()
    results = [function(torch.randn(5, 7), *arguments) for _ in range(calls)]
    return results, torch.randn(700), torch.randn(700, generator=generator)


def test_draws_are_torchs_own_through_building_and_rechecks():
    generator = torch.Generator()
    found = played(Program(every_draw, pytest.fail), 20, generator)
    torch.testing.assert_close(found, played(every_draw, 20, generator), rtol=1e-5, atol=1e-5)


def test_a_call_by_pointer_draws_as_torch_does():
    out = torch.zeros(40)

    def act():
        out.copy_(functional.dropout(torch.randn(40)) + torch.randn(1) + torch.randint(9, (1,)))

    program, statuses = Program(act, pytest.fail), []

    def by_pointer():
        if entry := program.entry_point():
            statuses.append(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(entry[0])(entry[1]))
        else:
            program()

    def draws(call):
        def function(_):
            call()
            if not torch.randint(4, ()):  # as when a checkpoint is restored
                torch.set_rng_state(torch.get_rng_state())
            return out.clone()

        return played(function, 30)

    torch.testing.assert_close(draws(by_pointer), draws(act), rtol=1e-5, atol=1e-5)
    assert statuses == [0] * 28


@pytest.mark.parametrize("flags", [[], ["-mno-avx512f"]] if "-march=native" in builds._FLAGS else [[]])
def test_a_bernoulli_draw_on_the_edge_is_torchs_too(flags, monkeypatch):
    monkeypatch.setattr(builds, "_FLAGS", [*builds._FLAGS, *flags])
    torch.manual_seed(1)
    torch.randn(5, 7)
    uniform = torch.rand(2, 1000, dtype=torch.float64)[:, 500].tolist()

    def masks(x):
        return [torch.empty(1000).bernoulli_(p) for p in (uniform[0], math.nextafter(uniform[1], 1), 0, 1)]

    found = played(Program(masks, pytest.fail), 3)
    assert [mask[500] for mask in found[0][0]] == [0, 1, 0, 1]
    torch.testing.assert_close(found, played(masks, 3), rtol=0, atol=0)


def test_a_draw_that_is_not_used_still_advances_the_generator_and_dropout_has_its_gradient():
    def function(x):
        torch.rand(3)
        x = x.detach().requires_grad_()
        return torch.autograd.grad(nn.functional.dropout(x).square().sum(), x)

    torch.testing.assert_close(played(Program(function, pytest.fail), 3), played(function, 3))


GENERATOR = torch.Generator()
RESEED = GENERATOR.manual_seed


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: torch.rand(3, generator=torch.Generator()), "a generator that it makes"),
        (lambda x, generator: torch.rand(3, generator=generator.manual_seed(2)), "manual_seed`"),
        (lambda x, _: torch.rand(3, generator=RESEED(2)), "`RESEED`"),
        (lambda x, _: (torch.manual_seed(0), torch.rand(3))[1], "manual_seed`"),
        (lambda x, _: torch.poisson(x.exp()), "the operation `poisson`"),
        (lambda x, _: torch.empty(9).geometric_(0.3), "the operation `geometric_`"),
    ],
)
def test_what_sets_a_generator_or_lacks_a_kernel_runs_eagerly(function, reason):
    notes = []
    found = played(Program(function, notes.append), 3, GENERATOR)
    torch.testing.assert_close(found, played(function, 3, GENERATOR), rtol=0, atol=0)
    assert reason in notes[0]


def test_invalid_values_are_errors_as_on_eager():
    def function(scale, action, weights):
        normal, categorical = distributions.Normal(0.0, scale), distributions.Categorical(logits=scale)
        return normal.entropy(), categorical.log_prob(action), weights.multinomial(1)

    program, ones, action = Program(function, pytest.fail), torch.ones(2), torch.tensor(1)
    program(ones, action, ones)
    for arguments, error, message in [
        ((-ones, action, ones), ValueError, r"`scale` of a Normal is invalid \(test_draws.py, line"),
        ((ones * math.nan, action, ones), ValueError, "is invalid"),
        ((ones, action + 1, ones), ValueError, "A value given to a Categorical"),
        ((ones, action, 0 * ones), RuntimeError, "all zero"),
    ]:
        with pytest.raises(error, match=message):
            program(*arguments)
        with pytest.raises(error):
            function(*arguments)
