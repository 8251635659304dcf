"""V-PPO (pocokhc, 2025). The defaults are the best found here; the preset `vppo-post` is the original."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness import (
    AddedLater,
    Agent,
    Algorithm,
    Bounds,
    Count,
    Discount,
    Fraction,
    LearningRate,
    Policy,
    Positive,
    Range,
    Rollout,
    Run,
    Spaces,
    evaluation_mode,
)
from harness.buffers import Memory, ReplayBuffer, Transitions
from harness.losses import Alignment, Loss, next_values, penalty
from harness.nn import MLP, Distribution, Gaussian, GradientMethod, Network, discrete_distribution, log_tanh_slope

_GREATEST_LOG_STD = math.log(10)


class Networks(Agent):
    """A softmax or a Gaussian whose standard deviation depends on the state, and V(s)."""

    def __init__(self, spaces: Spaces, vppo: "VPPO") -> None:
        super().__init__()
        self.spaces, self.bounds, self._least_log_std = spaces, Bounds(squash=vppo.squash), math.log(vppo.least_std)
        network, outputs = vppo.network, spaces.action_size * (2 if spaces.continuous else 1)
        self.trunk, width = network.feature_extractor(spaces)
        self.policy_head = network.mlp_head(width, outputs, gain=0.01, hidden=vppo.policy_layers)
        self.value_head = network.mlp_head(width, 1, hidden=vppo.value_layers)
        self.value_trunk = self.trunk if vppo.shared_network else network.feature_extractor(spaces)[0]

    def value(self, observation: Tensor) -> Tensor:
        value: Tensor = self.value_head(self.value_trunk(observation)).squeeze(-1)
        return value

    def policy(self, observation: Tensor) -> Distribution:
        """Returns the distribution before squashing, whose correction is the same for every policy and so cancels."""
        output = self.policy_head(self.trunk(observation))
        if not self.spaces.continuous:
            return discrete_distribution(self.spaces, output, observation)
        mean, log_std = output.chunk(2, -1)
        return Gaussian(mean, log_std.clamp(self._least_log_std, _GREATEST_LOG_STD))

    def random_policy(self, observation: Tensor, std: float) -> Distribution:
        zeros = torch.zeros(len(observation), self.spaces.action_size)
        if not self.spaces.continuous:
            return discrete_distribution(self.spaces, zeros, observation)
        return Gaussian(zeros, (zeros + std).log())

    def greedy(self) -> Policy:
        return Policy(self._take_mode, bounds=self.bounds)

    def _take_mode(self, observation: Tensor, noise: Tensor) -> Tensor:
        return self.policy(observation).mode()


class VPPO(Algorithm, GradientMethod):
    """V-PPO is PPO's clipped objective on a replay buffer, with the advantage computed anew (pocokhc, 2025)."""

    revision = 1
    supports = ("discrete", "continuous", "multi-discrete", "multi-binary")

    clip: Annotated[Positive, Range(0.05, 0.4, log=True)] = 0.1
    """How far the probability ratio ρ may move from 1 before the objective is clipped."""
    advantage_from: Literal["current", "collection"] = "current"
    """Which V the advantage is computed from: the present one, or that of when the step was taken."""
    importance_weight: Literal["target", "error"] | None = None
    """What ρ multiplies in the value terms. On the error, it is truncated at 1."""
    alignment: Alignment | None = Alignment(weight=0.2)
    """A term that holds V near the returns that followed."""
    loss: Loss = "huber"
    """The loss on the TD error."""
    joint_ratio: bool = False
    """Whether ρ is that of the whole action, or there is one for each axis."""
    stop_gradients: bool = True
    """Whether gradients are stopped through V(s'), the advantage, and ρ in the value terms."""
    probability_floor: Positive | None = 1e-6
    """The least probability, or density after squashing, that the behaviour policy counts as having given an action."""

    epsilon: Annotated[Fraction, Range(0.01, 0.5, log=True)] = 0.1
    """The share of actions that are random: uniform if discrete, and otherwise Gaussian about 0."""
    random_std: Positive = 1.0
    """The standard deviation of a random continuous action, before squashing."""
    squash: bool = True
    """Whether continuous actions pass through tanh, or are clipped."""
    least_std: Positive = 1e-10
    """The least standard deviation of the policy. The greatest is 10."""

    memory: Memory = Memory(size=100_000, batch=64)
    """The replay buffer."""
    gradient_steps: Annotated[Count, AddedLater(1)] = 1
    """The updates after each environment step."""
    n_step: Annotated[Count, AddedLater(1)] = 1
    """The rewards in the target q, before it bootstraps."""
    network: Network = MLP(activation="relu", init="he")
    """The trunk of the policy and of the value function."""
    shared_network: bool = True
    """Whether the policy and the value function share one trunk."""
    policy_layers: tuple[Count, ...] = (64,)
    """The widths of the policy's hidden layers after the trunk."""
    value_layers: tuple[Count, ...] = (64,)
    """The widths of the value function's hidden layers after the trunk."""
    gamma: Discount = 0.95
    """The discount factor."""
    learning_rate: LearningRate = 2e-4
    """The optimiser's learning rate."""
    max_grad_norm: Positive | None = 10.0
    """The norm to which the gradient is clipped."""

    @model_validator(mode="after")
    def _later_rewards_are_known(self) -> Self:
        if self.n_step > 1 and self.advantage_from == "collection":
            raise ValueError("n_step needs advantage_from='current', since later rewards are unknown at collection.")
        return self

    def agent(self, spaces: Spaces) -> Networks:
        return Networks(spaces, self)

    def train(self, agent: Networks, run: Run) -> None:
        optimizer = self.make_optimizer(agent.parameters(), self.learning_rate, self.max_grad_norm)
        returns = self.alignment.needs() if self.alignment else {"returns_to_go": True}
        buffer = ReplayBuffer(run, self.memory, gamma=self.gamma, n_step=self.n_step, **returns)
        run.keep(optimizer, buffer)

        def act(observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
            return self.explore(agent, observation, noise)

        @run.compile
        def advantage_at_collection(step: Rollout) -> Tensor:
            with torch.no_grad(), evaluation_mode(agent):
                next_value = next_values(step, agent.value(step.next_observation))
                return step.reward + self.gamma * next_value - agent.value(step.observation)

        @run.compile
        def update(batch: Transitions) -> Tensor:
            policy_loss, value_loss, ratio = self.losses(agent, batch, squashed=self.squash and run.spaces.continuous)
            optimizer.minimize(policy_loss + value_loss)
            return torch.stack([value_loss, ((ratio - 1).abs() > self.clip).float().mean(), ratio.max()]).detach()

        unused = torch.zeros(1)
        for step in run.rollouts(Policy(act, bounds=agent.bounds, log_prob_by_axis=True), 1):
            advantage = advantage_at_collection(step) if self.advantage_from == "collection" else unused
            buffer.add(step, step.log_prob, advantage)
            for _ in range(self.gradient_steps if buffer.ready else 0):
                value_loss, share_clipped, largest_ratio = update(buffer.sample()).tolist()
                run.log(value_loss=value_loss, share_clipped=share_clipped, largest_ratio=largest_ratio)

    def explore(self, agent: Networks, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a random action with probability ε, else the policy's, and log μ of each axis in the branch taken."""
        is_random = torch.rand(len(observation), 1) < self.epsilon
        random, learned = agent.random_policy(observation, self.random_std), agent.policy(observation)
        action = torch.where(is_random, random.sample(noise), learned.sample(noise))
        return action, torch.where(is_random, random.log_prob_by_axis(action), learned.log_prob_by_axis(action))

    def losses(self, agent: Networks, batch: Transitions, *, squashed: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns -min(ρ A, clip(ρ) A) and (ρ q - V)² + weight (ρ G - V)², each averaged over ρ's axes too; and ρ."""
        fixed = torch.detach if self.stop_gradients else torch.clone
        old_log_prob, old_advantage = batch.extra
        if self.probability_floor is not None:
            floor = torch.as_tensor(self.probability_floor).log()
            old_log_prob = old_log_prob.maximum(floor + log_tanh_slope(batch.action)[:, None] if squashed else floor)
        log_ratio = agent.policy(batch.observation).log_prob_by_axis(batch.action) - old_log_prob
        ratio = (log_ratio.sum(-1, keepdim=True) if self.joint_ratio else log_ratio).exp()

        value = agent.value(batch.observation)[:, None]
        q = fixed(batch.reward + batch.discount * agent.value(batch.next_observation))[:, None]
        advantage = fixed(q - value) if self.advantage_from == "current" else old_advantage[:, None]
        surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage)

        on_target = fixed(ratio) if self.importance_weight == "target" else 1
        on_error = fixed(ratio).clamp(max=1) if self.importance_weight == "error" else 1
        errors = penalty(self.loss, on_target * q - value)
        if self.alignment:
            returns = self.alignment.returns(batch, agent.value)[:, None]
            errors = errors + self.alignment.weight * (on_target * returns - value) ** 2
        return -surrogate.mean(), (on_error * errors).mean(), ratio
