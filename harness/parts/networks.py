"""Network shapes and their initial weights."""

import math
from typing import Literal

import torch
from pydantic import field_validator
from torch import nn

from harness.registry.config import Config, Count


class MLP(Config):
    hidden: tuple[Count, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    init: Literal["orthogonal", "unit-norm", "torch"] = "orthogonal"
    """Orthogonal with a gain for each layer; Gaussian with each unit's weights scaled to the gain; or torch's own."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: object) -> object:
        return (hidden,) if type(hidden) is int else hidden

    def body(self, inputs: int) -> nn.Sequential:
        """The hidden layers."""
        layers = nn.Sequential()
        gain = math.sqrt(2) if self.init == "orthogonal" else 1
        for size in self.hidden:
            layers.extend([self._linear(inputs, size, gain), nn.Tanh() if self.activation == "tanh" else nn.ReLU()])
            inputs = size
        return layers

    def head(self, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
        """An output layer for `body(inputs)`."""
        return self._linear((inputs, *self.hidden)[-1], outputs, gain)

    def _linear(self, inputs: int, outputs: int, gain: float) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        with torch.no_grad():
            if self.init == "orthogonal":
                nn.init.orthogonal_(layer.weight, gain)
            elif self.init == "unit-norm":
                layer.weight.normal_().mul_(gain / layer.weight.norm(dim=1, keepdim=True))
            if self.init != "torch":
                layer.bias.zero_()
        return layer
