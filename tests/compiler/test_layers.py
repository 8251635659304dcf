"""What papers use, compiled against eager with gradients. Many operations share a build, since builds are slow."""

import copy
import math

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from harness import Adam
from harness.compiler.program import Program


def results_and_gradients(operations, leaves):
    """Each result, and the gradients of a sum of them with uneven weights, so that no term cancels."""
    results = [operation() for operation in operations]
    gradients = []
    for result in results:
        if result.requires_grad:
            loss = (result.flatten() * torch.linspace(-1, 2, result.numel())).sum()
            gradients += [x for x in torch.autograd.grad(loss, leaves, allow_unused=True) if x is not None]
    return [result.detach() for result in results], gradients


def check(operations_of, layers=None):
    def function(layers, x, y, index):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        return results_and_gradients(operations_of(x, y, index, *layers), [x, y, *layers.parameters()])

    outcomes = []
    for engine in (Program(function, pytest.fail), function):
        torch.manual_seed(0)
        own = copy.deepcopy(layers or nn.ModuleList())
        calls = [engine(own, *torch.randn(2, 3, 5, 8), torch.randint(5, (3, 5))) for _ in range(3)]
        outcomes.append((calls, own.state_dict()))
    torch.testing.assert_close(*outcomes, rtol=2e-4, atol=2e-4)


def masked_assignment(x):
    x = x.clone()
    x[x > 1] = 0.5
    x[:, x[0, :, 0] > 0] = -1
    return x


def test_batched_products_sorting_and_indexing():
    rows = torch.arange(3)[:, None]
    check(
        lambda x, y, i: [
            lambda: x @ y.mT + torch.baddbmm(x[..., :5], y, x.mT, beta=2) + (x.double() @ y[0].T.double()).float(),
            lambda: torch.einsum("bti,bsi,bs->bt", x, y, x[..., 0]) + x @ y[0, 0],
            lambda: x.sort(1, descending=True).values.flip(0, 2).cumsum(-1) + y.round().argsort(stable=True),
            lambda: x.topk(3).values + y.topk(3, largest=False).indices,
            lambda: x.repeat(5, 1, 1).flatten().detach().sort(stable=True).indices,
            lambda: x[rows, i] + y[:, i[0]] + x[:, i[0] - 5, i[1], None] + y.mT[rows, :, i],
            lambda: x.index_select(1, i[0]).index_add(1, i[1], y, alpha=2) + functional.embedding(i, y[0], 1),
            lambda: x.flatten().index_add(0, i.flatten(), y[..., 0].flatten()),
            lambda: x.index_put((rows, i), y, accumulate=True) + masked_assignment(y).tril(1).roll(2, -1),
            lambda: x.masked_fill(y > 1, -math.inf).logsumexp(1) + functional.pad(y, (0, 0, 1, 0)).std(1),
            lambda: torch.bucketize(x, torch.linspace(-1, 1, 4)) + torch.eye(5, 8) + x.atan2(y),
            lambda: x.median(1).values + y.prod(1) + x.fmax(y).lerp(y, 0.7).sum(1) + x.take(-i - 1).sum(),
            lambda: torch.cdist(x, y) + torch.cdist(x, y, 1) + x.index_fill(1, i[0] - 5, 3).sum(-1, keepdim=True),
            lambda: functional.cross_entropy(x.flatten(0, 1), i.flatten()) + functional.normalize(y, dim=-1),
        ]
    )


def test_activations():
    names = "gelu", "silu", "mish", "elu", "selu", "softplus", "leaky_relu", "logsigmoid", "hardtanh", "softsign"
    activations = [getattr(functional, name) for name in names] + [nn.GELU("tanh"), nn.ELU(inplace=True)]
    check(lambda x, y, i: [lambda activation=activation: activation(4 * x) for activation in activations])


@pytest.mark.parametrize("training", [True, False])
def test_normalisation(training):
    layers = nn.ModuleList(
        [
            *(nn.LayerNorm(8), nn.LayerNorm((5, 8), elementwise_affine=False), nn.RMSNorm(8), nn.GroupNorm(1, 5)),
            *(nn.BatchNorm1d(5), nn.Sequential(nn.Flatten(0, 1), nn.BatchNorm1d(8, momentum=0.3, affine=False))),
            *(parametrizations.spectral_norm(nn.Linear(8, 4)), parametrizations.weight_norm(nn.Linear(8, 4))),
        ]
    )
    for parameter in layers.parameters():
        nn.init.normal_(parameter)
    check(lambda x, y, i, *layers: [lambda layer=layer: layer(x + 3) for layer in layers], layers.train(training))


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_weights_that_hooks_compute_stay_compiled_and_current_in_both_modes():
    def course(compile):
        torch.manual_seed(0)
        hooks = (
            nn.utils.spectral_norm,
            nn.utils.weight_norm,
            lambda layer: prune.random_unstructured(layer, "weight", 2),
        )
        network = nn.Sequential(*(hook(nn.Linear(3, 3)) for hook in hooks))
        optimizer = Adam(network.parameters(), 0.05)
        update = compile(lambda x: optimizer.minimize(network(x).square().mean()))
        act = compile(torch.no_grad()(lambda x: network(x)))
        seen = []
        for step, x in enumerate(torch.randn(20, 4, 3)):
            seen += [update(x), *(layer.weight.detach().clone() for layer in network)]
            network.eval()
            seen += [act(x), *(layer.weight.detach().clone() for layer in network)]
            if step % 3 == 0:
                seen.append(network(x).detach())
            network.train()
        return seen, network.state_dict()

    found = course(lambda function: Program(function, pytest.fail))
    torch.testing.assert_close(found, course(lambda function: function), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_attention(training):
    def operations(x, y, i, attention, encoder):
        hidden = i > 3
        return [
            lambda: attention(x, y, y, key_padding_mask=hidden)[0],
            lambda: encoder(x),
            torch.no_grad()(lambda: encoder(x)),
            lambda: functional.scaled_dot_product_attention(x[None], y[None], x[None], is_causal=True),
            lambda: functional.scaled_dot_product_attention(x[None], y[None], y[None], hidden[0, :, None], scale=1),
            lambda: functional.scaled_dot_product_attention(x[None], y[None, :1], x[None, 2:], enable_gqa=True),
        ]

    layers = [nn.MultiheadAttention(8, 2, batch_first=True), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)]
    check(operations, nn.ModuleList(layers).train(training))


def test_recurrent_layers():
    def operations(x, y, i, gru_cell, lstm_cell, gru, lstm):
        return [
            lambda: gru_cell(x[0], y[0]) + sum(lstm_cell(x[1], (y[1], y[2]))),
            lambda: gru(x[:2])[0] + lstm(y[:2])[0],
        ]

    check(operations, nn.ModuleList([kind(8, 8) for kind in (nn.GRUCell, nn.LSTMCell, nn.GRU, nn.LSTM)]))


def test_distributions_with_their_default_validation():
    def operations(x, y, i):
        def terms(make, value):
            p, q = make(x, y), make(y, x)
            return p.log_prob(value) + p.entropy() + distributions.kl_divergence(p, q)

        def normal(mean, log_deviation):
            return distributions.Independent(distributions.Normal(mean, log_deviation.exp()), 1)

        def squashed():
            tanh = distributions.TanhTransform(cache_size=1)
            policy = distributions.TransformedDistribution(normal(x, y / 4), tanh)
            return policy.log_prob(policy.rsample())

        return [
            lambda: terms(normal, y),
            lambda: terms(lambda logits, _: distributions.Categorical(logits=logits), i),
            lambda: terms(lambda logits, _: distributions.Bernoulli(logits=logits), (y > 0).float()),
            lambda: terms(lambda a, b: distributions.Beta(a.exp(), b.exp()), y.sigmoid()),
            squashed,
        ]

    check(operations)


def test_vectorised_functions_are_accurate_everywhere():
    def function(x):
        return x.exp(), x.expm1(), x.log(), x.log1p(), x.erf()

    sizes = torch.cat([torch.logspace(-44, 38, 5000), torch.linspace(0, 110, 5000), torch.tensor([math.inf, math.nan])])
    x = torch.cat([sizes, -sizes, torch.linspace(-1, 2, 3001)])
    for found, exact in zip(Program(function, pytest.fail)(x), function(x.double()), strict=True):
        torch.testing.assert_close(found, exact.float(), rtol=5e-7, atol=1e-44, equal_nan=True)
