"""What the harness asks of someone else's training code."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from harness.envs.spaces import ActionKind, Spaces
from harness.registry.config import Config
from harness.registry.errors import InputError

if TYPE_CHECKING:
    from harness.trainers.run import TrainerRun

PolicyFunction = Callable[..., Any]


class Trainer(Config):
    """A trainer is any library's training as a variant. Subclass it, annotate its hyperparameters and define `train`.

    It runs in the trial's process. The environments that it is given count its steps and record its episodes.
    """

    supports: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous", "multi-discrete", "multi-binary")
    """The kinds of actions that it takes, so that any other environment is refused before a trial starts."""
    cores: ClassVar[int] = 1
    """How many cores it keeps busy. They are reserved for it, and its libraries get so many threads."""
    packages: ClassVar[tuple[str, ...]] = ()
    """Modules that it needs and does not import by name. Their versions are in a trial's key, like the others'."""
    seconds_per_step: ClassVar[float] = 1e-3
    """What a step of training takes, roughly. Only estimates of time use it."""

    @abstractmethod
    def train(self, run: "TrainerRun") -> PolicyFunction | None:
        """Trains for `run.budget` steps of `run.make_env()`.

        It returns a function from one observation to an action, which is then evaluated, or None for no evaluation.
        """

    def check(self, spaces: Spaces) -> None:
        """Raises `InputError` if it cannot train on these spaces. This is called before any trial starts."""
        if spaces.kind not in self.supports:
            kinds = " or ".join(self.supports)
            raise InputError(f"{type(self).__name__} needs {kinds} actions, not {spaces.action_space}.")
