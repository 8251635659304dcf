"""The agent of the value-based methods: a value for each discrete action."""

from typing import Any

from torch import Tensor, nn

from harness.envs.spaces import Spaces
from harness.nn.agents import rules
from harness.nn.networks import CNN, LSTM, MLP
from harness.rollout.behaviour import Behaviour
from harness.training.algorithm import Agent


class QNetwork(Agent):
    """If dueling, the last hidden layer is doubled, for V(s) and for A(s, ·). An LSTM follows the last hidden layer."""

    def __init__(self, spaces: Spaces, network: MLP | CNN, *, dueling: bool = False, lstm: LSTM | None = None) -> None:
        super().__init__()
        split = len(network.hidden) if lstm else -1
        trunk, stream = network.replace(hidden=network.hidden[:split]), network.replace(hidden=network.hidden[split:])
        self.trunk, width = trunk.trunk(spaces), trunk.width(trunk.inputs(spaces))
        self.recurrence = lstm.layer(width) if lstm else None
        width = lstm.cells if lstm else width
        self.actions = stream.whole(width, spaces.action_size)
        self.state = stream.whole(width, 1) if dueling else None

    def forward(self, observation: Any) -> Tensor:
        if self.recurrence:
            features = self.recurrence.unroll(self.trunk(observation.seen), observation)
        else:
            features = self.trunk(observation)
        q: Tensor = self.actions(features)
        return q if self.state is None else self.state(features) + q - q.mean(-1, keepdim=True)

    def q(self, observation: Any, action: Tensor) -> Tensor:
        return self.forward(observation).gather(-1, action.long()).squeeze(-1)

    def greedy(self) -> Behaviour:
        return Behaviour(nn.Sequential(self.trunk, self.recurrence or nn.Identity(), self.actions), rules.take_best)
