"""The `optimizer` hyperparameter of an algorithm, and how it combines with the algorithm's epsilon and decay fields."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, model_validator
from torch import Tensor

from harness.nn.optimizers.base import BaseOptimizer
from harness.nn.optimizers.config import COMPILED, SHARED, Optimizer
from harness.registry.config import AddedLater, Config, Shorthand

_ADAMS, _RMSPROPS = ("adam", "adamw", "radam", "nadam", "adamax"), ("rmsprop", "rmsprop-tf")
_OPTION_FIELDS = {
    "adam_epsilon": ("eps", _ADAMS),
    "optimizer_epsilon": ("eps", _ADAMS + _RMSPROPS),
    "rmsprop_decay": ("alpha", _RMSPROPS),
}
"""The fields of algorithms that stand for an option, each with that option and the optimisers that read it."""


def _as_config(given: Any) -> Optimizer:
    if not isinstance(given, Optimizer | str | type):
        raise ValueError('it should be a name, such as "adamw", or Optimizer("adamw", weight_decay=0.1)')
    return given if isinstance(given, Optimizer) else Optimizer(given)


def _shortest(given: Any) -> Optimizer | str:
    """An optimiser without options is held as its name, so that it has one key however it was written."""
    optimizer = _as_config(given)
    return optimizer.name if type(optimizer) is Optimizer and not optimizer.options else optimizer


def _implied_options(owner: Config, given: Any) -> dict[str, Any]:
    optimizer = _as_config(given)
    in_use = owner.optimizer_config() if isinstance(owner, GradientMethod) and given is owner.optimizer else optimizer
    return {"name": optimizer.name} | in_use.defaults | in_use.options


OptimizerOrName = Annotated[str | Optimizer, BeforeValidator(_shortest), Shorthand(_as_config, _implied_options)]
"""The type of an `optimizer` field."""


class GradientMethod(Config):
    """A base class, beside `Algorithm`, that adds the hyperparameter `optimizer` and the method `make_optimizer`."""

    tensorflow_rmsprop: ClassVar[bool] = False
    """Whether the name "rmsprop" means TensorFlow's form. "RMSprop" is torch's either way."""
    has_workers: ClassVar[bool] = False
    """Whether asynchronous workers could share the optimiser's averages."""

    optimizer: Annotated[OptimizerOrName, AddedLater("adam")] = "adam"
    """The name of a `torch.optim` class, such as "adamw"; or with options, `Optimizer("adamw", weight_decay=0.1)`."""

    @model_validator(mode="after")
    def _fits_the_optimizer(self) -> Self:
        fields = type(self).model_fields
        if not any(isinstance(mark, Shorthand) for mark in fields["optimizer"].metadata):
            return self  # a subclass has given the field a meaning of its own
        optimizer = _as_config(self.optimizer)
        if optimizer.is_shared and not self.has_workers:
            raise ValueError(f"the optimizer {optimizer.name!r} is for asynchronous workers. Leave out {SHARED!r}.")
        if optimizer.is_shared and optimizer.kind not in COMPILED:
            raise ValueError(f"workers can share the averages of {', '.join(COMPILED)} only. Leave out {SHARED!r}.")
        for field, value, option, is_read in self._option_fields(optimizer):
            if field in fields and value != (default := fields[field].default):
                if not is_read:
                    name = optimizer.name if optimizer.defaults else optimizer.kind
                    raise ValueError(f"{field} means nothing to the optimizer {name!r}. Leave it at {default}.")
                if option in optimizer.options:
                    raise ValueError(f"{field} and optimizer.{option} are the same. Leave {field} at {default}.")
        return self

    def _option_fields(self, optimizer: Optimizer) -> Iterator[tuple[str, float, str, bool]]:
        for field, (option, readers) in _OPTION_FIELDS.items():
            if (value := getattr(self, field, None)) is not None:
                yield field, value, option, optimizer.kind in readers

    def optimizer_config(self) -> Optimizer:
        """Returns the optimiser with the options that the algorithm's own fields give it, such as `adam_epsilon`."""
        optimizer = _as_config(self.optimizer)
        if self.tensorflow_rmsprop and optimizer.name.endswith("rmsprop"):
            optimizer = optimizer.replace(name=f"{optimizer.name}-tf")
        options = {option: value for _, value, option, is_read in self._option_fields(optimizer) if is_read}
        return optimizer.replace(options | optimizer.options)

    def make_optimizer(self, parameters: Iterable[Tensor], rate: float, max_norm: float | None = None) -> BaseOptimizer:
        """Makes the optimiser of these parameters, with this learning rate. `max_norm` clips the gradient's norm."""
        return self.optimizer_config().build(parameters, rate, max_norm=max_norm)
