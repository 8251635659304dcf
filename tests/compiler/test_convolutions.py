"""Convolutions and the layers around them, compiled against eager with gradients. Many share a build."""

import copy
import random

import pytest
import torch
from torch import nn

from harness.compiler.program import Program


class OverChannels(nn.LayerNorm):
    def forward(self, images):
        return super().forward(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Calling(nn.Module):
    """Calls a function of an input and some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, images):
        return self.function(images, *self.layers)


def channels_last(layer):
    return Calling(lambda x, layer: layer(x.contiguous(memory_format=torch.channels_last)), layer)


def results_and_gradients(layers, inputs):
    found = {}
    for number, (layer, given) in enumerate(zip(layers, inputs, strict=True)):
        given = given.detach().requires_grad_(given.is_floating_point())
        leaves = [leaf for leaf in (given, *layer.parameters()) if leaf.requires_grad]
        result = layer(given)
        loss = (result.flatten() * torch.linspace(-1, 2, result.numel())).sum()  # uneven, so that no term cancels
        found[f"{number}: {layer}"] = result.detach(), *torch.autograd.grad(loss, leaves)
    return found


def check(cases, draw=torch.randn):
    """Each case is a layer and the shape of its input."""
    layers, shapes = zip(*cases, strict=True)
    outcomes = []
    for engine in (Program(results_and_gradients, pytest.fail), results_and_gradients):
        torch.manual_seed(0)
        own = copy.deepcopy(nn.ModuleList(layers))
        calls = [engine(own, tuple(draw(shape) for shape in shapes)) for _ in range(2)]
        outcomes.append({"state": own.state_dict().values(), **calls[-1]})
    for case, tensors in outcomes[1].items():
        for actual, expected in zip(outcomes[0][case], tensors, strict=True):
            room = 3e-5 * max(1, float(expected.nan_to_num(0, 0, 0).abs().max()))
            torch.testing.assert_close(
                actual, expected, rtol=0, atol=room, equal_nan=True, msg=lambda m, case=case: f"{case}\n{m}"
            )


def test_convolutions():
    frozen = nn.Conv2d(2, 3, 2)
    frozen.weight.requires_grad_(False)
    check(
        [
            (nn.Conv2d(4, 16, 3), (6, 4, 10, 10)),
            (channels_last(nn.Conv2d(17, 35, (4, 5), 2, 1)), (3, 17, 13, 12)),
            (nn.Conv2d(6, 4, (3, 2), (1, 3), (2, 0), (1, 2), groups=2, bias=False), (2, 6, 19, 18)),
            (nn.Conv1d(3, 5, 4, 2, 3, dilation=2), (1, 3, 21)),
            (nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), (2, 4, 3, 5)),
            (frozen, (2, 4, 4)),
        ]
    )


def test_pooling_and_normalisation():
    check(
        [
            (nn.MaxPool2d(3, 2, 1), (2, 3, 9, 20)),
            (nn.MaxPool2d(5, (2, 3), 2, ceil_mode=True), (2, 2, 9, 8)),
            (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), (2, 3, 8, 7)),
            (nn.AdaptiveAvgPool2d((2, 3)), (2, 3, 5, 7)),
            (nn.AdaptiveMaxPool2d((2, 3)), (2, 3, 5, 7)),
            (nn.MaxPool1d(2), (2, 3, 9)),
            (nn.Sequential(nn.BatchNorm2d(4), nn.Flatten()), (3, 4, 5, 2)),
            (channels_last(nn.GroupNorm(2, 4)), (3, 4, 5, 2)),
            (OverChannels(4), (3, 4, 5, 2)),
        ]
    )


def random_convolution(rng):
    axes, groups = rng.choice([1, 2, 2, 2]), rng.choice([1, 1, 1, 2, 5])
    inputs, outputs = (groups * rng.choice([1, 2, 3, 7, 8, 16, 17, 32, 40]) for _ in range(2))
    size, stride, padding, dilation = (
        [rng.choice(options) for _ in range(axes)] for options in ([1, 2, 3, 5], [1, 1, 2, 4], [0, 0, 1, 3], [1, 1, 2])
    )
    sides = [gap * (taps - 1) + rng.choice([1, 2, 7, 20]) for taps, gap in zip(size, dilation, strict=True)]
    settings = {"dilation": dilation, "groups": groups, "bias": rng.random() < 0.7}
    if rng.random() < 0.2:
        kind, sides = getattr(nn, f"ConvTranspose{axes}d"), [side + 6 for side in sides]
        settings["output_padding"] = [rng.randrange(step) for step in stride]
    else:
        kind = getattr(nn, f"Conv{axes}d")
    layer = kind(inputs, outputs, size, stride, padding, **settings)
    return channels_last(layer) if axes == 2 and rng.random() < 0.4 else layer, (rng.choice([1, 2, 6]), inputs, *sides)


def random_pooling(rng):
    size, stride = ([rng.randint(1, 5) for _ in range(2)] for _ in range(2))
    window, ceil_mode = (size, stride, [rng.randint(0, taps // 2) for taps in size]), rng.random() < 0.5
    layer = rng.choice(
        [
            nn.MaxPool2d(*window, dilation=rng.choice([1, 2]), ceil_mode=ceil_mode),
            nn.MaxPool2d(rng.randint(2, 3), ceil_mode=ceil_mode),
            nn.AvgPool2d(*window, ceil_mode, rng.random() < 0.5, rng.choice([None, None, 3])),
            nn.AvgPool2d(rng.randint(2, 3), ceil_mode=ceil_mode),
            nn.AdaptiveAvgPool2d(size),
            nn.AdaptiveMaxPool2d(size),
        ]
    )
    shape = rng.choice([1, 2]), rng.choice([1, 3, 16]), rng.randint(9, 12), rng.randint(9, 24)
    return channels_last(layer) if rng.random() < 0.4 else layer, shape


@pytest.mark.matrix
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("random_case", [random_convolution, random_pooling])
def test_random_shapes(random_case, seed):
    rng = random.Random(seed)
    check([random_case(rng) for _ in range(12)])
