"""The action-value function Q(s, a), on any network."""

import numpy as np
import torch
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.networks import Network


class ActionVector(nn.Module):
    """Turns stored actions into a critic's input, of `spaces.action_size` columns. Discrete axes become one-hot.

    A continuous action is clipped as it was on its way out, so that the critic has no slope past the bounds.
    """

    low: Tensor
    high: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        for name, bound, scaled in zip(("low", "high"), spaces.bounds, (-1, 1), strict=True):
            self.register_buffer(name, torch.tensor(np.where(spaces.bounded_axes, scaled, bound)), persistent=False)
        self._one_hot_sizes = () if spaces.kind == "multi-binary" else spaces.choices

    def forward(self, action: Tensor) -> Tensor:
        """Returns the vector of each action."""
        if not self._one_hot_sizes:
            return action.maximum(self.low).minimum(self.high)
        axes = zip(action.split(1, -1), self._one_hot_sizes, strict=True)
        return torch.cat([(axis == torch.arange(float(size))).float() for axis, size in axes], -1)


class ActionValue(nn.Module):
    """The action-value function Q(s, a), for any network and any kind of action.

    With an `embedding`, the action passes through a layer of that width before it joins the state. With `features`,
    the state is not an observation but a vector of that width, from a trunk that is shared with others. With
    several `outputs`, such as quantiles, a value has so many columns.
    """

    def __init__(
        self,
        spaces: Spaces,
        network: Network,
        embedding: int | None = None,
        *,
        features: int | None = None,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        size = spaces.action_size
        self.embed = nn.Sequential(nn.Linear(size, embedding), nn.SiLU()) if embedding else nn.Identity()
        self.layers = network.with_action(spaces, embedding or size, outputs, features=features)
        self.action_vector = ActionVector(spaces)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the value of each action, given as it is stored."""
        return self.of_vector(state, self.action_vector(action))

    def of_vector(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the value of each continuous action, or of each vector of weights over the discrete ones."""
        value: Tensor = self.layers(state, self.embed(action)).squeeze(-1)
        return value
