"""Convolutions and the layers around them, compiled against eager with gradients. Many share a build."""

import copy
import math
import random
import re

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from harness import CNN, Spaces
from harness.compiler.codegen.fusion import fuse
from harness.compiler.program import Program
from harness.compiler.tracing.recording import record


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


def scaled_and_then_changed(images, layer):
    copied = images.clone()
    floats = copied / 255
    copied += 1
    return layer(floats)


def test_bytes_are_converted_as_they_were_when_the_floats_were_made():
    def draw(shape):
        return torch.randint(256, shape, dtype=torch.uint8)

    functions = [
        lambda x, layer: layer(x.permute(0, 3, 1, 2).float().mul_(1 / 255) - 0.5),
        lambda x, layer: layer((x > 99).float()[:, :, 1:]),
        lambda x, layer: layer((x / 7).to(torch.uint8).float()),
        lambda x, layer: layer(x.flip(-1).float()),
        scaled_and_then_changed,
    ]
    check([(Calling(function, nn.Conv2d(3, 2, 2, padding=1)), (2, 3, 4, 3)) for function in functions], draw)


def test_frames_are_never_floats_all_at_once():
    layers, frames = CNN().trunk(Spaces(Box(0, 255, (4, 84, 84), np.uint8), Discrete(2))), torch.ones(8, 4, 84, 84)
    inputs = [frames.byte()]
    recording = record(lambda: torch.autograd.grad(layers(*inputs).sum(), layers[0].weight), inputs, AssertionError)
    blocks = {block for group in fuse(recording.statements) for block in group.written}
    assert max(block.nbytes for block in blocks) < frames.nbytes / 2


def test_a_wide_layer_on_a_few_inputs():
    check([(nn.Sequential(nn.Linear(1029, 11), nn.ReLU()), (9, 1029)), (nn.Linear(2056, 3), (6, 2056))])


@pytest.mark.parametrize("kind", [nn.MaxPool2d(3, 2, 1), nn.AdaptiveMaxPool2d(3)], ids=["sliding", "adaptive"])
def test_max_pooling_breaks_ties_as_torch_does_and_keeps_a_nan(kind):
    def draw(shape):
        images = torch.randint(2, shape).float().log()
        images[0, 0, 3, 3] = math.nan
        return images

    check([(kind, (2, 2, 7, 18))], draw)


def test_a_second_derivative():
    def curvature(images, layer):
        (slope,) = torch.autograd.grad(layer(images).tanh().sum(), layer.weight, create_graph=True)
        return slope.square()

    check([(Calling(curvature, nn.Conv2d(2, 3, 3, 2)), (2, 2, 8, 7))])


@pytest.mark.parametrize(
    ("layer", "images", "reason"),
    [
        (nn.Conv3d(1, 1, 1), torch.ones(1, 1, 2, 2, 2), "in three dimensions"),
        (nn.Conv1d(1, 1, 1).double(), torch.ones(1, 1, 2).double(), "of torch.float64"),
    ],
)
def test_what_does_not_compile_is_named_with_its_line(layer, images, reason):
    def function(images):
        return layer(images).detach()

    notes = []
    assert Program(function, notes.append)(images).equal(function(images))
    (note,) = notes
    assert re.fullmatch(
        rf"it has a convolution {reason}.*convolutions.py, line {function.__code__.co_firstlineno + 1}\)", note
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


@pytest.mark.matrix
def test_layers_that_torch_makes_of_others():
    layers = [
        *(nn.Conv2d(4, 4, 3, padding=1, padding_mode=mode) for mode in ("circular", "reflect", "replicate")),
        *(nn.Conv2d(4, 4, 3, padding="same", groups=4), nn.InstanceNorm2d(4, affine=True), nn.Dropout2d()),
        *(nn.PixelUnshuffle(2), nn.Unfold(2), nn.LPPool2d(2, 2), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)),
    ]
    signals = [nn.AvgPool1d(3, 2), nn.AdaptiveAvgPool1d(2), nn.AdaptiveMaxPool1d(2), nn.ConvTranspose1d(4, 2, 3, 2)]
    check([*((layer, (2, 4, 6, 8)) for layer in layers), *((layer, (2, 4, 7)) for layer in signals)])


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
