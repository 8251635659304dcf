"""The agent of the value-based methods: a value for each discrete action."""

from typing import Any

from torch import Tensor

from harness.envs.spaces import Spaces
from harness.nn.distributions import Categorical, epsilon_greedy, greedy_action, masked
from harness.nn.networks import LSTM, Network
from harness.rollout.policy import Policy
from harness.training.algorithm import Agent


class QNetwork(Agent):
    """A value for each discrete action. An LSTM, if there is one, follows the network.

    If `dueling`, Q(s, a) = V(s) + A(s, a) - mean A(s, ·). V and A each have a copy of a stock network's last hidden
    layer; on any other network they are linear in its features.

    The heads give `outputs` numbers for each value. With more than one, a subclass's `action_values` makes Q of them.
    """

    def __init__(
        self, spaces: Spaces, network: Network, *, dueling: bool = False, lstm: LSTM | None = None, outputs: int = 1
    ) -> None:
        super().__init__()
        self._spaces = spaces
        trunk, last = (network, ()) if lstm else network.without_last_layer()
        self.trunk, width = trunk.feature_extractor(spaces)
        self.recurrence = lstm.layer(width) if lstm else None
        width = self.recurrence.cells if self.recurrence else width
        self.actions = network.mlp_head(width, spaces.action_size * outputs, hidden=last)
        self.state = network.mlp_head(width, outputs, hidden=last) if dueling else None

    def forward(self, observation: Any) -> Tensor:
        """Returns Q(s, ·). A masked action's is finite and below any other, so that a maximum passes it over."""
        features = self.trunk(self._seen(observation))
        if self.recurrence:
            features = self.recurrence.unroll(features, observation)
        return self._from_features(features, observation)

    def _from_features(self, features: Tensor, observation: Any) -> Tensor:
        return masked(self.action_values(features), self._mask(observation))

    def action_values(self, features: Tensor) -> Tensor:
        """Returns Q(s, ·) from the trunk's features, before any action is masked."""
        q: Tensor = self.actions(features)
        if self.state is not None:
            # Over forbidden actions too, or Q(s, a) would shift with the mask, which the network does not see.
            q = self.state(features) + q - q.mean(-1, keepdim=True)
        return q

    def q(self, observation: Any, action: Tensor) -> Tensor:
        """Returns Q(s, a)."""
        return self.forward(observation).gather(-1, action.long()).squeeze(-1)

    def mean_over_actions(self, values: Tensor, observation: Any) -> Tensor:
        """Returns the mean of the values of the allowed actions. Of an unmasked dueling Q(s, ·), that is V(s)."""
        mask = self._mask(observation)
        if mask is None:
            return values.mean(-1)
        mean: Tensor = values.where(mask, 0).sum(-1) / mask.float().sum(-1).clamp(min=1)
        return mean

    def epsilon_greedy(self, observation: Any, epsilon: float | Tensor) -> Categorical:
        """Returns the ε-greedy distribution over the allowed actions in each state."""
        return epsilon_greedy(self(observation), epsilon, self._mask(observation))

    def exploring(self, epsilon: float | Tensor) -> Policy:
        """Returns the ε-greedy policy. If ε is a tensor, the policy follows it as it changes."""

        def act(observation: Any, noise: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
            q, next_state = self._q_and_next_state(observation)
            policy = epsilon_greedy(q, epsilon, self._mask(observation))
            action = policy.sample(noise)
            return action, policy.log_prob(action), next_state

        return Policy(act, self, state_size=self._state_size)

    def greedy(self) -> Policy:
        """Returns the policy that takes the action of the highest value."""
        return Policy(self._take_best, self, state_size=self._state_size)

    def _take_best(self, observation: Any, noise: Tensor) -> tuple[Tensor, None, Tensor | None]:
        q, next_state = self._q_and_next_state(observation)
        return greedy_action(q), None, next_state

    def _q_and_next_state(self, observation: Any) -> tuple[Tensor, Tensor | None]:
        if self.recurrence is None:
            return self(observation), None
        state = self.recurrence.next_state(self.trunk(observation.seen), observation)
        return self._from_features(state[:, : self.recurrence.cells], observation), state

    @property
    def _state_size(self) -> int:
        return self.recurrence.state_size if self.recurrence else 0

    def _seen(self, observation: Any) -> Tensor:
        seen: Tensor = observation.seen if self.recurrence else observation
        return seen

    def _mask(self, observation: Any) -> Tensor | None:
        mask: Tensor | None = self._spaces.allowed_actions(self._seen(observation))
        return mask
