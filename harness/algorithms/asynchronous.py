"""What the asynchronous methods of Mnih et al. (2016) have in common: shared weights, and a replica in each worker."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from harness import (
    AddedLater,
    Algorithm,
    Config,
    Count,
    Decay,
    Discount,
    Optimizer,
    Positive,
    Range,
    Run,
    Worker,
    run_workers,
)
from harness.nn import BaseOptimizer, GradientMethod, OptimizerOrName, Replica


class LogUniform(Config):
    """A value that each seed draws for itself, uniformly on a logarithmic scale."""

    low: Positive = 1e-4
    """The lowest value that can be drawn."""
    high: Positive = 1e-2
    """The highest value that can be drawn."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high.")
        return self

    def draw(self, run: Run, name: str) -> float:
        """Draws this run's value, and records it under the name."""
        value = math.exp(run.rng(name).uniform(math.log(self.low), math.log(self.high)))
        run.record_draw(name, value)
        return value


class Asynchronous(Algorithm, GradientMethod):
    """The hyperparameters and the workers of an asynchronous method."""

    tensorflow_rmsprop = True
    has_workers = True

    workers: Annotated[int, Field(ge=1, le=256)] = 2
    """How many workers play and update at once."""
    mode: Literal["processes", "interleaved"] = "processes"
    """Whether each worker is a process, or they take turns in one, which is reproducible."""

    optimizer: OptimizerOrName = "shared-rmsprop"
    """Any optimiser, or "momentum". Each worker has its own running averages, unless the name starts with "shared-"."""
    optimizer_epsilon: Annotated[Positive | None, AddedLater(None)] = None
    """The epsilon of RMSProp and Adam. None is 0.1 for "rmsprop", where it is under the root, and else torch's."""
    rmsprop_decay: Annotated[Decay, AddedLater(0.99)] = 0.99
    """The share of RMSProp's average of squared gradients that is kept at each update."""
    learning_rate: Annotated[Positive | LogUniform, Range(1e-5, 1e-2, log=True)] = 7e-4
    """The optimiser's learning rate, or the range from which each seed draws one."""
    anneal_learning_rate: bool = True
    """Whether the learning rate falls linearly to 0 over the run."""
    max_grad_norm: Positive | None = 40.0
    """The norm to which the gradient is clipped."""
    gamma: Discount = 0.99
    """The discount factor."""
    reward_clip: Positive | None = None
    """The size to which rewards are clipped for learning."""
    t_max: Count | None = 5
    """The steps over which a worker sums gradients before it applies them."""

    def optimizer_config(self) -> Optimizer:
        """Returns the optimiser with the options that the algorithm's own fields give it."""
        optimizer = super().optimizer_config()
        return optimizer.replace(eps=0.1) if optimizer.kind == "rmsprop-tf" and optimizer.eps is None else optimizer

    @property
    def cores(self) -> int:
        """The number of processes that it keeps busy."""
        return self.workers if self.mode == "processes" else 1

    def share(self, agent: nn.Module, run: Run) -> BaseOptimizer:
        """Moves the agent, and a new optimiser of it, into shared memory."""
        rate = self.learning_rate
        rate = rate.draw(run, "learning_rate") if isinstance(rate, LogUniform) else rate
        optimizer = self.make_optimizer(agent.parameters(), rate, self.max_grad_norm)
        agent.share_memory()
        return optimizer.share_memory()

    def in_workers(
        self, agent: nn.Module, optimizer: BaseOptimizer, run: Run, work: Callable[[Worker, Replica], Iterator[None]]
    ) -> None:
        """Runs `work` in each worker, with a replica of the agent, until the budget is spent."""

        def life(worker: Worker) -> Iterator[None]:
            own = optimizer.for_worker(share_averages=self.optimizer_config().is_shared)
            rate = optimizer.first_rate
            replica = Replica(agent, own, lambda: rate * worker.remaining if self.anneal_learning_rate else rate)
            worker.keep(replica)
            yield from work(worker, replica)

        run_workers(run, life, self.workers, self.mode)
