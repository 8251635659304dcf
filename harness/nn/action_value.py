"""The action-value function Q(s, a), on any network."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.networks import Network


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
    """The action-value function Q(s, a), for any network and any kind of action.

    With an `embedding`, the action passes through a layer of that width before it joins the state. With `features`,
    the state is not an observation but a vector of that width, from a trunk that is shared with others.
    """

    def __init__(
        self, spaces: Spaces, network: Network, embedding: int | None = None, *, features: int | None = None
    ) -> None:
        super().__init__()
        size = spaces.action_size
        self.embed = nn.Sequential(nn.Linear(size, embedding), nn.SiLU()) if embedding else nn.Identity()
        self.layers = network.with_action(spaces, embedding or size, features=features)
        self.as_played = AsPlayed(spaces)
        self._one_hot_sizes = () if spaces.kind == "multi-binary" else spaces.choices

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the value of each action, given as it is stored."""
        if not self._one_hot_sizes:
            return self.of_vector(state, self.as_played(action))
        axes = zip(action.split(1, -1), self._one_hot_sizes, strict=True)
        return self.of_vector(state, torch.cat([(axis == torch.arange(float(n))).float() for axis, n in axes], -1))

    def of_vector(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the value of each continuous action, or of each vector of weights over the discrete ones."""
        value: Tensor = self.layers(state, self.embed(action)).squeeze(-1)
        return value
