"""V-PPO (pocokhc, 2025): PPO's clipped objective on replayed steps, with the advantage computed anew from the present
value function. The defaults are the best found here; the preset `vppo-post` is the original."""

import math
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from harness.buffers.replay import Memory, ReplayBuffer, Transitions
from harness.envs.spaces import Spaces
from harness.losses.value_losses import Alignment, Loss, penalty
from harness.nn.agents import rules
from harness.nn.distributions import Categorical, Gaussian, log_tanh_slope
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import Adam
from harness.registry.config import Count, Fraction, Positive
from harness.registry.search import Discount, LearningRate, Range
from harness.rollout.behaviour import Behaviour
from harness.rollout.policy import Bounds
from harness.rollout.transitions import Rollout
from harness.training.algorithm import Agent, Algorithm, Footprint
from harness.training.run import Run

_GREATEST_LOG_STD = math.log(10)


class Networks(Agent):
    """A softmax or a Gaussian whose spread depends on the state, and V(s)."""

    def __init__(self, spaces: Spaces, vppo: "VPPO") -> None:
        super().__init__()
        self._spaces, self._bounds, self._least_log_std = spaces, Bounds(squash=vppo.squash), math.log(vppo.least_std)
        network, outputs = vppo.network, spaces.action_size * (1 if spaces.discrete else 2)
        self.trunk, width = network.feature_extractor(spaces)
        self.policy_head = network.mlp_head(width, outputs, gain=0.01, hidden=vppo.policy_layers)
        self.value_head = network.mlp_head(width, 1, hidden=vppo.value_layers)
        self.value_trunk = self.trunk if vppo.shared_network else network.feature_extractor(spaces)[0]

    def value(self, observation: Tensor) -> Tensor:
        value: Tensor = self.value_head(self.value_trunk(observation)).squeeze(-1)
        return value

    def log_prob_by_axis(self, observation: Tensor, action: Tensor) -> Tensor:
        """Before squashing, whose correction is the same for every policy and so cancels in a ratio."""
        output = self.policy_head(self.trunk(observation))
        if self._spaces.discrete:
            return Categorical.of(output).log_prob(action)[:, None]
        mean, log_std = output.chunk(2, -1)
        return Gaussian(mean, log_std.clamp(self._least_log_std, _GREATEST_LOG_STD)).log_prob_by_axis(action)

    def exploring(self, epsilon: float, std: float) -> Behaviour:
        rule = rules.epsilon_categorical if self._spaces.discrete else rules.epsilon_gaussian
        settings = [epsilon, std, self._least_log_std, _GREATEST_LOG_STD, *[0.0] * self._spaces.action_width]
        return Behaviour(nn.Sequential(self.trunk, self.policy_head), rule, torch.tensor(settings), self._bounds)

    def greedy(self) -> Behaviour:
        rule = rules.take_best if self._spaces.discrete else rules.take_output
        return Behaviour(nn.Sequential(self.trunk, self.policy_head), rule, bounds=self._bounds)


class VPPO(Algorithm):
    revision: ClassVar[int] = 1

    clip: Annotated[Positive, Range(0.05, 0.4, log=True)] = 0.1
    advantage_from: Literal["current", "collection"] = "current"
    """Which V the advantage is computed from: the present one, or that of when the step was taken."""
    importance_weight: Literal["target", "error"] | None = None
    """What ρ multiplies in the value terms. On the error, it is truncated at 1."""
    alignment: Alignment | None = Alignment(weight=0.2)
    loss: Loss = "huber"
    joint_ratio: bool = False
    """Whether ρ is that of the whole action, or there is one for each axis."""
    stop_gradients: bool = True
    """Through V(s'), the advantage, and ρ in the value terms."""
    probability_floor: Positive | None = 1e-6

    epsilon: Annotated[Fraction, Range(0.01, 0.5, log=True)] = 0.1
    """The share of actions that are random: uniform if discrete, and otherwise Gaussian about 0."""
    random_std: Positive = 1.0
    squash: bool = True
    least_std: Positive = 1e-10

    memory: Memory = Memory(size=100_000, batch=64)
    network: Network = MLP(activation="relu", init="he")
    shared_network: bool = True
    policy_layers: tuple[Count, ...] = (64,)
    value_layers: tuple[Count, ...] = (64,)
    gamma: Discount = 0.95
    learning_rate: LearningRate = 2e-4
    max_grad_norm: Positive | None = 10.0

    def agent(self, spaces: Spaces) -> Networks:
        return Networks(spaces, self)

    def train(self, agent: Networks, run: Run) -> None:
        optimizer = Adam(agent.parameters(), self.learning_rate, max_norm=self.max_grad_norm)
        options = self.alignment.needs() if self.alignment else {"returns_to_go": True}
        replay = ReplayBuffer(run, self.memory, gamma=self.gamma, **options)
        behaviour, advantage = agent.exploring(self.epsilon, self.random_std), torch.zeros(1)
        by_axis = behaviour.settings[None, 4:]
        run.keep(optimizer, replay)

        @run.compile
        def assess(vppo: VPPO, step: Rollout) -> Tensor:
            with torch.no_grad():
                return vppo.q(agent, step) - agent.value(step.observation)

        @run.compile
        def update(vppo: VPPO, batch: Transitions) -> Tensor:
            policy_loss, value_loss, ratio = vppo.losses(agent, batch, squashed=self.squash and not run.spaces.discrete)
            optimizer.minimize(policy_loss + value_loss)
            return torch.stack([value_loss, ((ratio - 1).abs() > vppo.clip).float().mean(), ratio.max()])

        for step in run.rollouts(behaviour, 1):
            if self.advantage_from == "collection":
                advantage = assess(self, step)
            replay.add(step, step.log_prob if run.spaces.discrete else by_axis, advantage)
            if replay.ready:
                value_loss, share_clipped, largest_ratio = update(self, replay.sample()).tolist()
                run.log(value_loss=value_loss, share_clipped=share_clipped, largest_ratio=largest_ratio)

    def q(self, agent: Networks, rows: Rollout | Transitions) -> Tensor:
        """r + γ V(s')."""
        return rows.reward + self.gamma * (1 - rows.terminated) * agent.value(rows.next_observation)

    def losses(self, agent: Networks, batch: Transitions, *, squashed: bool) -> tuple[Tensor, Tensor, Tensor]:
        """-min(ρ A, clip(ρ) A); then (ρ q - V)² + weight (ρ G - V)²; and ρ. Each is averaged over ρ's axes too."""
        fixed = torch.detach if self.stop_gradients else torch.clone
        old_log_prob, old_advantage = batch.extra
        if self.probability_floor is not None:
            floor = torch.as_tensor(self.probability_floor).log()
            old_log_prob = old_log_prob.maximum(floor + log_tanh_slope(batch.action)[:, None] if squashed else floor)
        log_ratio = agent.log_prob_by_axis(batch.observation, batch.action) - old_log_prob
        ratio = (log_ratio.sum(-1, keepdim=True) if self.joint_ratio else log_ratio).exp()

        value, q = agent.value(batch.observation)[:, None], fixed(self.q(agent, batch))[:, None]
        advantage = fixed(q - value) if self.advantage_from == "current" else old_advantage[:, None]
        surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage)

        on_target = fixed(ratio) if self.importance_weight == "target" else 1
        on_error = fixed(ratio).clamp(max=1) if self.importance_weight == "error" else 1
        errors = penalty(self.loss, on_target * q - value)
        if self.alignment:
            returns = self.alignment.returns(batch, agent.value)[:, None]
            errors = errors + self.alignment.weight * (on_target * returns - value) ** 2
        return -surrogate.mean(), (on_error * errors).mean(), ratio

    def footprint(self, steps: int) -> Footprint:
        return Footprint(batch=self.memory.batch, replay=min(self.memory.size, steps))

    def workload(self) -> tuple[float, float]:
        return 1.5, self.memory.batch
