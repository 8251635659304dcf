"""The agent of the policy-gradient methods: a stochastic policy and a state-value function."""

import torch
from torch import Tensor, nn

from harness.engine.algorithm import Agent
from harness.engine.behaviour import Behaviour, Bounds
from harness.engine.normalizer import Normalizer
from harness.envs.spaces import Spaces
from harness.parts import rules
from harness.parts.distributions import Categorical, Distribution, Gaussian
from harness.parts.networks import MLP


class ActorCritic(Agent):
    """The policy is a softmax, or a Gaussian whose spread is learned but does not depend on the state."""

    def __init__(
        self,
        spaces: Spaces,
        network: MLP,
        *,
        shared: bool = False,
        observation_clip: float | None = None,
        bounds: Bounds = Bounds(),
    ) -> None:
        super().__init__()
        inputs, self._bounds = spaces.observation_size, bounds
        self.normalizer = Normalizer(inputs, observation_clip)
        self.policy_body = network.body(inputs)
        self.policy_head = network.head(inputs, spaces.action_size, gain=0.01)
        self.log_std = None if spaces.discrete else nn.Parameter(torch.zeros(spaces.action_size))
        self.value_head = network.head(inputs, 1)
        self.value_body = None if shared else network.body(inputs)

    def forward(self, observation: Tensor) -> tuple[Distribution, Tensor]:
        inputs = self.normalizer(observation)
        features = self.policy_body(inputs)
        value_features = features if self.value_body is None else self.value_body(inputs)
        return self._distribution(features), self.value_head(value_features).squeeze(-1)

    def policy(self, observation: Tensor) -> Distribution:
        return self._distribution(self.policy_body(self.normalizer(observation)))

    def value(self, observation: Tensor) -> Tensor:
        body = self.policy_body if self.value_body is None else self.value_body
        value: Tensor = self.value_head(body(self.normalizer(observation))).squeeze(-1)
        return value

    def _distribution(self, features: Tensor) -> Distribution:
        output = self.policy_head(features)
        return Categorical.of(output) if self.log_std is None else Gaussian(output, self.log_std.expand_as(output))

    def policy_parameters(self) -> list[nn.Parameter]:
        spread = [] if self.log_std is None else [self.log_std]
        return [*spread, *self.policy_body.parameters(), *self.policy_head.parameters()]

    def value_parameters(self) -> list[nn.Parameter]:
        """Without a shared trunk's."""
        return [*self.value_head.parameters(), *(() if self.value_body is None else self.value_body.parameters())]

    def sampling(self) -> Behaviour:
        if self.log_std is None:
            return Behaviour(self._acting_network(), rules.sample_categorical)
        return Behaviour(self._acting_network(), rules.sample_gaussian, self.log_std, self._bounds)

    def greedy(self) -> Behaviour:
        rule = rules.take_best if self.log_std is None else rules.take_output
        return Behaviour(self._acting_network(), rule, bounds=self._bounds)

    def _acting_network(self) -> nn.Module:
        return nn.Sequential(self.normalizer, self.policy_body, self.policy_head)
