"""What the asynchronous methods of Mnih et al. (2016) have in common: shared weights, and a replica in each worker."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from harness.nn.optimizers import Adam, Momentum, Optimizer, RMSProp
from harness.registry.config import AddedLater, Config, Count, Decay, Positive, Workers
from harness.registry.search import Discount, Range
from harness.training.algorithm import Algorithm
from harness.training.hogwild import Mode, Worker, run_workers
from harness.training.run import Run


class LogUniform(Config):
    """A value that each seed draws for itself."""

    low: Positive = 1e-4
    high: Positive = 1e-2

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high.")
        return self

    def draw(self, run: Run, name: str) -> float:
        value = math.exp(run.rng(name).uniform(math.log(self.low), math.log(self.high)))
        run.record_draw(name, value)
        return value


class Replica(Optimizer):
    """A worker's own copy of the network. A gradient of the copy moves the shared weights, which it then takes over."""

    kept_attributes = ("weights", "_shared")

    def __init__(self, network: nn.Module, shared: Optimizer, rate: Callable[[], float]) -> None:
        self.network: Any = copy.deepcopy(network, {id(buffer): buffer for buffer in network.buffers()})
        super().__init__(self.network.parameters(), 0.0, None)
        self._shared, self._current_rate = shared, rate

    def anneal(self) -> None:
        self._shared.set_rate(self._current_rate())

    def descend(self, gradient: Tensor) -> Tensor:
        norm = self._shared.descend(gradient)
        self.weights.copy_(self._shared.weights)
        return norm

    def _step(self, gradient: Tensor) -> Tensor:
        raise NotImplementedError("the shared optimiser makes the step")


class Asynchronous(Algorithm):
    workers: Workers = 2
    mode: Mode = "processes"

    optimizer: Literal["shared-rmsprop", "rmsprop", "momentum", "shared-adam"] = "shared-rmsprop"
    """Where it is not shared, each worker has its own running averages."""
    optimizer_epsilon: Annotated[Positive | None, AddedLater(None)] = None
    """None is 0.1 for RMSProp, where it stands under the root, and 1e-8 for Adam."""
    rmsprop_decay: Annotated[Decay, AddedLater(0.99)] = 0.99
    """The share of RMSProp's average of squared gradients that is kept at each update."""
    learning_rate: Annotated[Positive | LogUniform, Range(1e-5, 1e-2, log=True)] = 7e-4
    anneal_learning_rate: bool = True
    max_grad_norm: Positive | None = 40.0
    gamma: Discount = 0.99
    reward_clip: Positive | None = None
    t_max: Count | None = 5
    """The steps over which a worker sums gradients before it applies them."""

    @model_validator(mode="after")
    def _fits_the_optimizer(self) -> Self:
        if not self.optimizer.endswith("rmsprop") and self.rmsprop_decay != 0.99:
            raise ValueError(f"rmsprop_decay means nothing to the optimizer {self.optimizer!r}.")
        if self.optimizer == "momentum" and self.optimizer_epsilon is not None:
            raise ValueError("optimizer_epsilon means nothing to the optimizer 'momentum'.")
        return self

    @property
    def cores(self) -> int:
        return self.workers if self.mode == "processes" else 1

    def share(self, agent: nn.Module, run: Run) -> Optimizer:
        """Moves the agent, and a new optimiser of it, into shared memory."""
        rate = self.learning_rate
        rate = rate.draw(run, "learning_rate") if isinstance(rate, LogUniform) else rate
        parameters, epsilon, max_norm = agent.parameters(), self.optimizer_epsilon, self.max_grad_norm
        optimizer: Optimizer
        if self.optimizer.endswith("rmsprop"):
            optimizer = RMSProp(parameters, rate, decay=self.rmsprop_decay, epsilon=epsilon or 0.1, max_norm=max_norm)
        elif self.optimizer == "momentum":
            optimizer = Momentum(parameters, rate, max_norm=max_norm)
        else:
            optimizer = Adam(parameters, rate, epsilon=epsilon or 1e-8, max_norm=max_norm)
        agent.share_memory()
        return optimizer.share_memory()

    def in_workers(
        self, agent: nn.Module, optimizer: Optimizer, run: Run, work: Callable[[Worker, Replica], Iterator[None]]
    ) -> None:
        def life(worker: Worker) -> Iterator[None]:
            own = optimizer.for_worker(share_averages=self.optimizer.startswith("shared"))
            rate = optimizer.first_rate
            replica = Replica(agent, own, lambda: rate * worker.remaining if self.anneal_learning_rate else rate)
            worker._context.state.objects.append(replica)
            yield from work(worker, replica)

        run_workers(run, life, self.workers, self.mode)
