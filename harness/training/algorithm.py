"""What the engine asks of an algorithm."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

from harness.envs.spaces import ActionKind, Spaces
from harness.registry.config import Config
from harness.registry.errors import InputError
from harness.rollout.behaviour import Behaviour
from harness.rollout.inference import bounds_of, networks_of
from harness.rollout.policy import Policy

if TYPE_CHECKING:
    from harness.training.run import Run


class Agent(nn.Module, ABC):
    """All that is learned. Its `state_dict` is the stored policy."""

    @abstractmethod
    def greedy(self) -> Policy | Behaviour:
        """Returns how it acts when it is evaluated."""


class Algorithm(Config):
    """A learning method and its hyperparameters. Subclass it and define `agent` and `train`."""

    supports: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous")
    """The kinds of actions that it takes, of `discrete`, `continuous`, `multi-discrete` and `multi-binary`."""
    speed_settings: ClassVar[tuple[str, ...]] = ()
    """Fields that change how fast it runs, and nothing that it learns."""

    @property
    def cores(self) -> int:
        """How many processes it keeps busy."""
        return 1

    @abstractmethod
    def agent(self, spaces: Spaces) -> Agent:
        """Returns a new agent. torch's generator has been seeded. Raise `InputError` to refuse the spaces."""

    @abstractmethod
    def train(self, agent: Any, run: "Run") -> None:
        """Improves the agent until the run's rollouts end."""

    def measure(self, agent: Any, run: "Run", step: int) -> None:
        """Runs after each evaluation, off the clock and in evaluation mode, for whatever it passes to `run.measure`."""

    def checked_agent(self, spaces: Spaces) -> Agent:
        """Returns a new agent, or raises `InputError` if the algorithm cannot take these spaces."""
        if spaces.kind not in self.supports:
            kinds = " or ".join(self.supports)
            raise InputError(f"{type(self).__name__} needs {kinds} actions, not {spaces.action_space}.")
        agent = self.agent(spaces)
        networks_of(greedy := agent.greedy(), agent)
        if bounds_of(greedy, spaces).squash:
            spaces.require_bounds()
        return agent
