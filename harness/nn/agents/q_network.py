"""The agent of the value-based methods: a value for each discrete action."""

from typing import Any

from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.agents import rules
from harness.nn.distributions import masked
from harness.nn.networks import LSTM, Network
from harness.rollout.behaviour import Behaviour
from harness.training.algorithm import Agent


class QNetwork(Agent):
    """A value for each discrete action. An LSTM, if there is one, follows the network.

    If `dueling`, Q(s, a) = V(s) + A(s, a) - mean A(s, ·). V and A each have a copy of a stock network's last hidden
    layer; on any other network they are linear in its features.
    """

    def __init__(self, spaces: Spaces, network: Network, *, dueling: bool = False, lstm: LSTM | None = None) -> None:
        super().__init__()
        self._spaces = spaces
        trunk, last = (network, ()) if lstm else network.without_last_layer()
        self.trunk, width = trunk.feature_extractor(spaces)
        self.recurrence = lstm.layer(width) if lstm else None
        width = lstm.cells if lstm else width
        self.actions = network.mlp_head(width, spaces.action_size, hidden=last)
        self.state = network.mlp_head(width, 1, hidden=last) if dueling else None

    def forward(self, observation: Any) -> Tensor:
        """Returns Q(s, ·). A masked action's is finite and below any other, so that a maximum passes it over."""
        features = self.trunk(self._seen(observation))
        if self.recurrence:
            features = self.recurrence.unroll(features, observation)
        q: Tensor = self.actions(features)
        if self.state is not None:
            q = self.state(features) + q - self.mean_over_actions(q, observation).unsqueeze(-1)
        return masked(q, self._spaces.allowed_actions(self._seen(observation)))

    def q(self, observation: Any, action: Tensor) -> Tensor:
        """Returns Q(s, a)."""
        return self.forward(observation).gather(-1, action.long()).squeeze(-1)

    def mean_over_actions(self, values: Tensor, observation: Any) -> Tensor:
        """Returns the mean of the values of the allowed actions. Of a dueling network's Q(s, ·), that is V(s)."""
        mask = self._spaces.allowed_actions(self._seen(observation))
        if mask is None:
            return values.mean(-1)
        mean: Tensor = values.where(mask, 0).sum(-1) / mask.float().sum(-1).clamp(min=1)
        return mean

    def _seen(self, observation: Any) -> Tensor:
        seen: Tensor = observation.seen if self.recurrence else observation
        return seen

    def greedy(self) -> Behaviour:
        return Behaviour(nn.Sequential(self.trunk, self.recurrence or nn.Identity(), self.actions), rules.take_best)
