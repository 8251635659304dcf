"""What the asynchronous methods of Mnih et al. (2016) have in common: shared weights, and a replica in each worker."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from harness.nn.optimizers import BaseOptimizer, GradientMethod, Optimizer, OptimizerOrName
from harness.nn.optimizers.base import Gradients, gradients_of
from harness.nn.optimizers.config import COMPILED, SHARED
from harness.nn.targets import copy_buffers, copy_network
from harness.registry.config import AddedLater, Config, Count, Decay, Positive, Workers
from harness.registry.search import Discount, Range
from harness.training.algorithm import Algorithm
from harness.training.hogwild import Mode, Worker, run_workers
from harness.training.run import Run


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


class Replica:
    """A worker's own copy of the network. A gradient of the copy moves the shared weights, which it then takes over.

    Buffers, such as batch normalisation's statistics, are shared: every worker updates them, without a lock.
    """

    def __init__(self, network: nn.Module, shared: BaseOptimizer, rate: Callable[[], float]) -> None:
        self.network: Any = copy_network(network, share_buffers=True)
        self.parameters: list[Tensor] = list(self.network.parameters())
        self._shared_network, self._shared, self._current_rate = network, shared, rate

    def anneal(self) -> None:
        """Sets the learning rate that the schedule gives for now."""
        self._shared.set_rate(self._current_rate())

    def minimize(self, loss: Tensor) -> Tensor:
        """Takes one step down a loss of the copy, and returns the gradient's norm before clipping."""
        return self.step(gradients_of(loss, self.parameters))

    @torch.no_grad()
    def step(self, gradients: Gradients) -> Tensor:
        """Takes one step down a gradient for each parameter, and returns their norm before clipping."""
        norm = self._shared.step(gradients)
        for ours, shared in zip(self.parameters, self._shared.parameters, strict=True):
            ours.copy_(shared)
        copy_buffers(self.network, self._shared_network)  # those that a layer has replaced, and so no longer shares
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Returns the state of the copy, and of this worker's optimiser."""
        return {"network": self.network.state_dict(), "optimizer": self._shared.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copies the state into the tensors that it has."""
        self.network.load_state_dict(state["network"])
        self._shared.load_state_dict(state["optimizer"])


class Asynchronous(Algorithm, GradientMethod):
    """The hyperparameters and the workers of an asynchronous method."""

    tensorflow_rmsprop: ClassVar[bool] = True
    has_workers: ClassVar[bool] = True

    workers: Workers = 2
    """How many workers play and update at once."""
    mode: Mode = "processes"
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

    @model_validator(mode="after")
    def _averages_can_be_shared(self) -> Self:
        optimizer = self.optimizer_config()
        if optimizer.name.startswith(SHARED) and optimizer.kind not in COMPILED:
            raise ValueError(f"workers can share the averages of {', '.join(COMPILED)} only. Leave out {SHARED!r}.")
        return self

    def optimizer_config(self) -> Optimizer:
        """Returns the optimiser with the options that the algorithm's own fields give it."""
        optimizer = super().optimizer_config()
        return optimizer.replace(eps=0.1) if optimizer.kind == "rmsprop-tf" and optimizer.eps is None else optimizer

    @property
    def cores(self) -> int:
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
            own = optimizer.for_worker(share_averages=self.optimizer_config().name.startswith(SHARED))
            rate = optimizer.first_rate
            replica = Replica(agent, own, lambda: rate * worker.remaining if self.anneal_learning_rate else rate)
            worker._context.state.objects.append(replica)
            yield from work(worker, replica)

        run_workers(run, life, self.workers, self.mode)
