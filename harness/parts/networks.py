"""Network shapes and their initial weights."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.registry.config import Config, Count


class MLP(Config):
    hidden: tuple[Count, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    init: Literal["orthogonal", "unit-norm", "he", "torch"] = "orthogonal"
    """Orthogonal with a gain for each layer; Gaussian with each unit's weights scaled to the gain; He's normal for
    the hidden layers and torch's own for the last; or torch's own throughout."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: object) -> object:
        return (hidden,) if type(hidden) is int else hidden

    def body(self, inputs: int) -> nn.Sequential:
        """The hidden layers."""
        layers = nn.Sequential()
        gain = math.sqrt(2) if self.init == "orthogonal" else 1
        for size in self.hidden:
            activation = nn.Tanh() if self.activation == "tanh" else nn.ReLU()
            layers.extend([_linear(inputs, size, self.init, gain), activation])
            inputs = size
        return layers

    def head(self, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
        """An output layer for `body(inputs)`."""
        return _linear(self.width(inputs), outputs, "torch" if self.init == "he" else self.init, gain)

    def whole(self, inputs: int, outputs: int, gain: float = 1) -> nn.Sequential:
        return self.body(inputs).append(self.head(inputs, outputs, gain))

    def width(self, inputs: int) -> int:
        """The size of the body's output."""
        return (inputs, *self.hidden)[-1]


def _linear(inputs: int, outputs: int, init: str, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    with torch.no_grad():
        if init == "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        elif init == "unit-norm":
            layer.weight.normal_().mul_(gain / layer.weight.norm(dim=1, keepdim=True))
        elif init == "he":
            nn.init.kaiming_normal_(layer.weight)
        if init != "torch":
            layer.bias.zero_()
    return layer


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

    def __init__(self, inputs: int, spaces: Spaces, network: MLP, embedding: int | None = None) -> None:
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
