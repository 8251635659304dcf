"""The agent of the policy-gradient methods: a stochastic policy and a state-value function."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.agents import rules
from harness.nn.distributions import Categorical, Distribution, Gaussian
from harness.nn.networks import CNN, LSTM, MLP
from harness.nn.normalizer import Normalizer
from harness.registry.errors import InputError
from harness.rollout.behaviour import Behaviour
from harness.rollout.columns import map_columns
from harness.rollout.policy import Bounds
from harness.rollout.sums import later, next_values
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Agent


class ActorCritic(Agent):
    """The policy is a softmax or a Gaussian, with a learned spread for each axis or one variance for each state."""

    def __init__(
        self,
        spaces: Spaces,
        network: MLP | CNN,
        *,
        shared: bool = False,
        observation_clip: float | None = None,
        bounds: Bounds = Bounds(),
        lstm: LSTM | None = None,
        one_variance: bool = False,
    ) -> None:
        super().__init__()
        if lstm and not shared:
            raise InputError("an LSTM needs shared_network=True.")
        if one_variance and spaces.discrete:
            raise InputError(f"one_variance is for continuous actions, not {spaces.action_space}.")
        inputs, self._bounds, self._spaces = network.inputs(spaces), bounds, spaces
        self.normalizer: Any = nn.Identity() if spaces.image else Normalizer(inputs, observation_clip)
        self.policy_body = network.trunk(spaces)
        self.recurrence = lstm.layer(network.width(inputs)) if lstm else None
        self.width, heads = lstm.cells if lstm else network.width(inputs), network.replace(hidden=())
        self.policy_head = heads.head(self.width, spaces.action_size + one_variance, gain=0.01)
        self.log_std = None if spaces.discrete or one_variance else nn.Parameter(torch.zeros(spaces.action_size))
        self.value_head = heads.head(self.width, 1)
        self.value_body = None if shared else network.trunk(spaces)

    @property
    def sees_images(self) -> bool:
        return self._spaces.image is not None

    def forward(self, observation: Any) -> tuple[Distribution, Tensor]:
        """Of rows in their order of time, along which an LSTM is unrolled. Other methods take its stored states."""
        features = self.features(observation, unroll=True)
        value_features = features if self.value_body is None else self.value_body(self.normalizer(observation))
        return self._distribution(features), self.value_head(value_features).squeeze(-1)

    def features(self, observation: Any, *, unroll: bool = False) -> Tensor:
        """What the policy's head sees."""
        features: Tensor = self.policy_body(self.normalizer(observation.seen if self.recurrence else observation))
        if self.recurrence is None:
            return features
        return (self.recurrence.unroll if unroll else self.recurrence.step)(features, observation)

    def policy(self, observation: Any) -> Distribution:
        return self._distribution(self.features(observation))

    def value(self, observation: Any) -> Tensor:
        body = self.value_body
        features = self.features(observation) if body is None else body(self.normalizer(observation))
        value: Tensor = self.value_head(features).squeeze(-1)
        return value

    def values(
        self, rollout: Rollout, value: Tensor | None = None, *, bootstrap_time_limits: bool = True
    ) -> tuple[Tensor, Tensor]:
        """V(s), unless it is given, and V(s') or 0 where nothing follows."""
        value = self.value(rollout.observation) if value is None else value
        if self.sees_images:  # too dear to look at twice
            predicted, cuts = later(value), rollout.cut > 0
            predicted[cuts] = self.value(map_columns(lambda column: column[cuts], rollout.next_observation))
        else:
            predicted = self.value(rollout.next_observation)
        return value, next_values(rollout, predicted, bootstrap_time_limits=bootstrap_time_limits)

    def observe(self, observation: Any, variance_floor: float = 1e-8) -> None:
        """Moves the statistics by which observations are normalised. Images have none."""
        if not self.sees_images:
            self.normalizer.update(observation.seen if self.recurrence else observation, variance_floor)

    def _distribution(self, features: Tensor) -> Distribution:
        output = self.policy_head(features)
        if self._spaces.discrete:
            return Categorical.of(output)
        if self.log_std is not None:
            return Gaussian(output, self.log_std.expand_as(output))
        mean, variance = output[..., :-1], nn.functional.softplus(output[..., -1:]) + rules.LEAST_VARIANCE
        return Gaussian(mean, (0.5 * variance.log()).expand_as(mean))

    def policy_parameters(self) -> list[nn.Parameter]:
        spread = [] if self.log_std is None else [self.log_std]
        memory = self.recurrence.parameters() if self.recurrence else ()
        return [*spread, *self.policy_body.parameters(), *memory, *self.policy_head.parameters()]

    def value_parameters(self) -> list[nn.Parameter]:
        """Without a shared trunk's."""
        return [*self.value_head.parameters(), *(() if self.value_body is None else self.value_body.parameters())]

    def sampling(self) -> Behaviour:
        if self.log_std is not None:
            return Behaviour(self._acting_network(), rules.sample_gaussian, self.log_std, self._bounds)
        rule = rules.sample_categorical if self._spaces.discrete else rules.sample_one_variance
        return Behaviour(self._acting_network(), rule, bounds=self._bounds)

    def greedy(self) -> Behaviour:
        rule = rules.take_best if self._spaces.discrete else rules.take_output
        return Behaviour(self._acting_network(), rule, bounds=self._bounds)

    def _acting_network(self) -> nn.Module:
        return nn.Sequential(self.normalizer, self.policy_body, self.recurrence or nn.Identity(), self.policy_head)
