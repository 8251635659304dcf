"""Network shapes and their initial weights."""

import math
from abc import abstractmethod
from typing import Literal

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.recurrence import Recurrence
from harness.nn.vision import Vision
from harness.registry.config import Config, Count
from harness.registry.errors import InputError


class Network(Config):
    hidden: tuple[Count, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    init: Literal["orthogonal", "unit-norm", "he", "torch"] = "orthogonal"
    """Orthogonal with a gain for each layer; Gaussian with each unit's weights scaled to the gain; He's normal for
    the hidden layers and torch's own for the last; or torch's own throughout."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: object) -> object:
        return (hidden,) if type(hidden) is int else hidden

    @abstractmethod
    def inputs(self, spaces: Spaces) -> int:
        """The size of what reaches the hidden layers."""

    @abstractmethod
    def trunk(self, spaces: Spaces) -> nn.Sequential:
        """All the layers from an observation to the last hidden one."""

    def body(self, inputs: int) -> nn.Sequential:
        """The hidden layers."""
        layers = nn.Sequential()
        for size in self.hidden:
            layers.extend(self._activated(nn.Linear(inputs, size)))
            inputs = size
        return layers

    def _activated(self, layer: nn.Linear | nn.Conv2d) -> list[nn.Module]:
        _initialize(layer, self.init, math.sqrt(2) if self.init == "orthogonal" else 1)
        return [layer, nn.Tanh() if self.activation == "tanh" else nn.ReLU()]

    def head(self, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
        """An output layer for `body(inputs)`."""
        layer = nn.Linear(self.width(inputs), outputs)
        _initialize(layer, "torch" if self.init == "he" else self.init, gain)
        return layer

    def whole(self, inputs: int, outputs: int, gain: float = 1) -> nn.Sequential:
        return self.body(inputs).append(self.head(inputs, outputs, gain))

    def width(self, inputs: int) -> int:
        """The size of the body's output."""
        return (inputs, *self.hidden)[-1]


class MLP(Network):
    def inputs(self, spaces: Spaces) -> int:
        if spaces.image:
            raise InputError("an MLP cannot see images. Set network=CNN(), in an algorithm that takes one.")
        return spaces.observation_size

    def trunk(self, spaces: Spaces) -> nn.Sequential:
        return self.body(self.inputs(spaces))


class CNN(Network):
    """The defaults are the network of Mnih et al. (2013, 2016), which the PPO paper has too."""

    convolutions: tuple[tuple[Count, Count, Count], ...] = ((16, 8, 4), (32, 4, 2))
    """For each layer its filters, their size and their stride."""
    hidden: tuple[Count, ...] = (256,)
    activation: Literal["tanh", "relu"] = "relu"

    def inputs(self, spaces: Spaces) -> int:
        if not spaces.image:
            raise InputError(f"a CNN needs an image of uint8, of 32 by 32 or more, not {spaces.observation_space}.")
        channels, height, width = spaces.image
        for channels, size, stride in self.convolutions:  # noqa: B007 (the last is the one wanted)
            height, width = ((side - size) // stride + 1 for side in (height, width))
            if min(height, width) < 1:
                raise InputError(f"an image of {spaces.image} is too small for the convolutions {self.convolutions}.")
        return channels * height * width

    def trunk(self, spaces: Spaces) -> nn.Sequential:
        inputs, channels, layers = self.inputs(spaces), spaces.observation_shape[0], []
        for filters, size, stride in self.convolutions:
            layers += self._activated(nn.Conv2d(channels, filters, size, stride))
            channels = filters
        return Vision(*layers, nn.Flatten(), *self.body(inputs))


class LSTM(Config):
    """A layer of memory after the hidden ones. It starts each episode empty."""

    cells: Count = 64
    span: Count = 16
    """The most steps that gradients go back through."""

    def layer(self, inputs: int) -> Recurrence:
        return Recurrence(inputs, self.cells, self.span)


def _initialize(layer: nn.Linear | nn.Conv2d, init: str, gain: float) -> None:
    with torch.no_grad():
        if init == "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        elif init == "unit-norm":
            weight = layer.weight.normal_().flatten(1)
            weight.mul_(gain / weight.norm(dim=1, keepdim=True))
        elif init == "he":
            nn.init.kaiming_normal_(layer.weight)
        if init != "torch" and layer.bias is not None:
            layer.bias.zero_()


class AsPlayed(nn.Module):
    """Clips a Gaussian's action as it was clipped on its way out, so that a critic has no slope past the bounds."""

    low: Tensor
    high: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        for name, bound, scaled in zip(("low", "high"), spaces.bounds, (-1, 1), strict=True):
            self.register_buffer(name, torch.tensor(np.where(spaces.bounded_axes, scaled, bound)), persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        return action.maximum(self.low).minimum(self.high)


class ActionValue(nn.Module):
    """Q(s, a). With an `embedding`, the action passes through a layer of its own before it joins the state."""

    choices: Tensor | None

    def __init__(self, inputs: int, spaces: Spaces, network: Network, embedding: int | None = None) -> None:
        super().__init__()
        size = spaces.action_size
        self.embed = nn.Sequential(nn.Linear(size, embedding), nn.SiLU()) if embedding else nn.Identity()
        self.layers = network.whole(inputs + (embedding or size), 1)
        self.as_played = AsPlayed(spaces)
        self.register_buffer("choices", torch.arange(float(size)) if spaces.discrete else None, persistent=False)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Of an action as it is stored."""
        vector = self.as_played(action) if self.choices is None else (action == self.choices).float()
        return self.of_vector(state, vector)

    def of_vector(self, state: Tensor, action: Tensor) -> Tensor:
        """Of a continuous action, or of a weight for each discrete one."""
        value: Tensor = self.layers(torch.cat([state, self.embed(action)], -1)).squeeze(-1)
        return value
