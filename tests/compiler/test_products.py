"""Matrix products that skip a ReLU's zeros, or take over the work that follows them."""

import math

import pytest
import torch
from torch import nn

from harness.compiler.codegen.fusion import fuse
from harness.compiler.ir import Product
from harness.compiler.program import Program
from harness.compiler.tracing.recording import record
from harness.nn.optimizers.flat import flat_gradient


def products_of(function, *inputs):
    groups = fuse(record(lambda: function(*inputs), inputs, RuntimeError).statements)
    return [one for group in groups for one in group.statements if isinstance(one, Product)]


@pytest.mark.parametrize("shift", [-1.0, 0.0, 1.0], ids=["sparse", "half", "dense"])
def test_a_relu_network_has_torchs_gradient_whatever_share_of_it_is_zero(shift):
    """The sizes leave a remainder of rows, of columns and of depth, and take more than one strip of rows."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 75), nn.ReLU(), nn.Linear(75, 131), nn.ReLU(True), nn.Linear(131, 9))
    with torch.no_grad():
        network[0].bias += shift
        network[2].bias += shift / 8

    def gradient(x):
        output = network(x)
        return output.detach(), flat_gradient(output.square().mean(), list(network.parameters()))

    x = torch.randn(261, 5)
    torch.testing.assert_close(Program(gradient, pytest.fail)(x), gradient(x), rtol=1e-4, atol=1e-5)
    products = products_of(gradient, x)
    assert [one.epilogue for one in products if one.epilogue] == [*["BiasRelu"] * 2, "Bias", *["ReluBackward"] * 2]
    assert len({one.out.block for one in products}) == len(products) - 2  # three write into the flat gradient


def test_skipping_zeros_changes_no_bit_and_hides_no_infinity():
    def both_ways(x, positive, weights):
        skipping = x.relu() @ weights, x.relu().T @ weights[:40], x.relu() @ weights.T.contiguous().T
        return skipping, (positive @ weights, positive.T @ weights[:40], positive @ weights.T.contiguous().T)

    torch.manual_seed(0)
    x, weights, compiled = torch.randn(40, 70) - 1, torch.randn(70, 128), Program(both_ways, pytest.fail)
    assert [one.is_sparse for one in products_of(both_ways, x, x.relu(), weights)].count(True) == 3
    torch.testing.assert_close(*compiled(x, x.relu(), weights), rtol=0, atol=0)
    x[3, 5], weights[7, 100] = math.nan, math.inf
    skipping, plain = compiled(x, x.relu(), weights)
    torch.testing.assert_close(skipping, plain, rtol=0, atol=0, equal_nan=True)
    assert skipping[0][3].isnan().all()
    assert not skipping[0][:, 100].isfinite().any()


def test_the_gradient_of_wide_weights_is_taken_from_a_copy_by_rows():
    def weights_gradient(gradient, x):
        return gradient[:, 16:].T @ x

    torch.manual_seed(0)
    inputs = torch.randn(144, 288), torch.randn(144, 260)
    assert products_of(weights_gradient, *inputs)[0].left.strides == (144, 1)
    torch.testing.assert_close(
        Program(weights_gradient, pytest.fail)(*inputs), weights_gradient(*inputs), rtol=1e-4, atol=1e-4
    )


def test_an_epilogue_loses_no_value_that_is_still_needed():
    def uses(x, weights, bias):
        reused = x @ weights + bias
        moved, moving = x @ weights, bias.clone()
        moving += x[0]
        read_between, rectified = x @ weights + bias, x @ weights
        before = read_between.sum(0)
        overwritten = x.clone()
        overwritten.copy_(overwritten @ weights)
        target, product = x.clone(), x @ weights
        seen = target.sum(1)
        target.copy_(product)
        shared = x @ weights
        return (
            (reused.relu() * reused, (moved + moving).relu(), read_between.relu_() + before, overwritten + 1),
            (target + seen, (rectified.T + bias).relu(), (x @ weights + bias[:, None]).relu(), shared + shared),
            (torch.add(x @ weights, bias, alpha=2), torch.cat([x @ weights, x], 1), torch.cat([x, x @ weights]) * 2),
        )

    torch.manual_seed(0)
    inputs = torch.randn(24, 24), torch.randn(24, 24), torch.randn(24)
    torch.testing.assert_close(Program(uses, pytest.fail)(*inputs), uses(*inputs), rtol=1e-4, atol=1e-4)


def test_a_product_is_not_its_own_bias_and_does_not_undo_an_overwrite():
    def uses(x, weights):
        own_bias, overwritten = x @ weights, x @ weights
        overwritten.copy_(x)
        return (own_bias + own_bias[0]) * 2, overwritten * 2

    torch.manual_seed(0)
    inputs = torch.randn(24, 24), torch.randn(24, 24)
    torch.testing.assert_close(Program(uses, pytest.fail)(*inputs), uses(*inputs), rtol=1e-4, atol=1e-4)
