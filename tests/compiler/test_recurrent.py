"""LSTMs and GRUs as loops, against torch's own layers and autograd."""

import pytest
import torch
from support import run
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from harness import LSTM, PPO
from harness.compiler import compilation
from harness.compiler.program import Program
from harness.compiler.recurrent import unroll


def check(function, *shapes):
    """`function` takes leaves of these shapes, and returns results and any further leaves."""

    def with_gradients(*inputs):
        inputs = [one.detach().requires_grad_() for one in inputs]
        results, weights = function(*inputs)
        loss = sum((one.flatten() * torch.linspace(-1, 2, one.numel())).sum() for one in results)
        return *(one.detach() for one in results), *torch.autograd.grad(loss, [*inputs, *weights])

    program = Program(with_gradients, pytest.fail)
    for _ in range(2):
        inputs = [torch.randn(shape) for shape in shapes]
        torch.testing.assert_close(program(*inputs), with_gradients(*inputs), rtol=2e-4, atol=2e-4)


@pytest.fixture(autouse=True)
def sources(monkeypatch):
    torch.manual_seed(0)
    texts, generate = [], compilation.generate

    def noting(groups):
        texts.append((source := generate(groups)).text.partition('extern "C" int run')[2])
        return source

    monkeypatch.setattr(compilation, "generate", noting)
    return texts


SIZES = [
    ("Lstm", 1, 37),
    ("Gru", 7, 19),
    *(pytest.param(cell, batch, width, marks=pytest.mark.matrix)
      for cell in ("Lstm", "Gru") for batch, width in ((1, 1), (2, 64), (4, 3), (8, 130), (13, 32))),
]  # fmt: skip


@pytest.mark.parametrize(("cell", "batch", "width"), SIZES)
def test_a_loop_restarts_from_the_stored_states(cell, batch, width, sources):
    gates, state = (4 * width, 2 * width) if cell == "Lstm" else (3 * width, width)
    anew = (torch.arange(6 * batch).view(6, batch) % 4 == 3).float()

    def function(drive, weight, bias, stored):
        return [unroll(cell, drive, weight / width**0.5, bias, stored, anew)], []

    check(function, (6, batch, gates), (gates, width), (gates,), (6, batch, state))
    assert sources[0].count("Recurrence<") == 2


def test_torchs_layers_with_their_options(sources):
    lstm = nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True)
    gru = nn.GRU(5, 6, bias=False)

    def function(x, h, c):
        output, state = lstm(x, (h, c))
        return [output, *state, *gru(x)], [*lstm.parameters(), *gru.parameters()]

    check(function, (3, 4, 5), (4, 3, 6), (4, 3, 6))
    assert sources[0].count("Recurrence<") == 2 * 5


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_longer_sequence_is_no_longer_a_build(kind, sources):
    layer = kind(3, 4)
    for steps in (8, 128):
        check(lambda x: ([layer(x)[0]], layer.parameters()), (steps, 2, 3))
    assert len(sources[0].splitlines()) == len(sources[1].splitlines())


@pytest.mark.matrix
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_what_has_no_loop_is_compiled_step_by_step(sources):
    projected, simple, gru = nn.LSTM(3, 4, proj_size=2), nn.RNN(3, 4), nn.GRU(3, 4).double()
    check(lambda x: ([projected(x)[0], simple(x)[0], gru(x.double())[0].float()], projected.parameters()), (3, 2, 3))
    assert "Recurrence<" not in sources[0]


def test_a_packed_sequence_gives_torchs_result():
    layer, x = nn.GRU(3, 4), torch.randn(3, 2, 3)

    def function(x):
        return layer(pack_padded_sequence(x, [3, 2]))[1].detach()

    torch.testing.assert_close(Program(function, lambda reason: None)(x), function(x))


def test_a_gradient_of_a_gradient():
    def function(drive, weight, stored):
        first = unroll("Gru", drive, weight, None, stored, torch.zeros(2, 2))
        second = unroll("Gru", drive, weight, None, first, torch.zeros(2, 2))
        return torch.autograd.grad(second.square().sum(), [weight], create_graph=True), []

    check(function, (2, 2, 6), (6, 2), (2, 2, 2))


class TwoLayerGRU(LSTM):
    def build(self, inputs):
        return nn.GRU(inputs, self.cells, num_layers=2)


def test_a_users_gru_stays_compiled_in_a_whole_trial():
    config = PPO(lstm=TwoLayerGRU(cells=8), shared_network=True, horizon=64, epochs=1)
    assert run(config, "CartPole-v1", 64, engine="compiled").history.notes == []
