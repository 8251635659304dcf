"""Trust Region Policy Optimization: Schulman, Levine, Moritz, Jordan and Abbeel (2015), appendix C."""

import functools
from collections.abc import Callable
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from harness.algorithms.fitted_critic import FittedCritic, PolicyBatch
from harness.envs.spaces import Spaces
from harness.losses.objectives import Step
from harness.nn.agents.actor_critic import ActorCritic
from harness.nn.distributions import mapped
from harness.nn.networks import MLP, Network
from harness.nn.optimizers import flat_gradient, flatten_weights
from harness.registry.config import Count, NonNegative, Positive
from harness.registry.search import Discount, Range
from harness.training.algorithm import Algorithm, Footprint
from harness.training.run import Run


class TRPO(Algorithm):
    revision: ClassVar[int] = 1

    max_kl: Annotated[Positive, Range(1e-3, 0.1, log=True)] = 0.01
    cg_steps: Count = 10
    damping: NonNegative = 0.1
    fisher_stride: Count = 5
    """The Fisher matrix is estimated on every so many rows."""
    line_search_steps: Count = 10

    critic: FittedCritic = FittedCritic()
    network: Network = MLP()
    horizon: Count = 1024
    gamma: Discount = 0.99
    normalize_observations: bool = True

    def agent(self, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, self.network, observation_clip=10)

    def train(self, agent: ActorCritic, run: Run) -> None:
        parameters = agent.policy_parameters()
        weights = flatten_weights(parameters)
        run.keep()  # the agent is all that one update leaves to the next

        @run.compile
        def assess(batch: PolicyBatch) -> tuple[Tensor, Tensor]:
            with torch.no_grad():
                return self.surrogate_and_kl(agent, batch)

        @run.compile
        def gradient(batch: PolicyBatch) -> Tensor:
            return flat_gradient(self.surrogate_and_kl(agent, batch)[0], parameters)

        @run.compile
        def curvature(trpo: TRPO, observation: Tensor, vector: Tensor) -> Tensor:
            return trpo.fisher_product(agent, observation, vector)

        normalize = self.normalize_observations
        for batch in self.critic.batches(agent, run, self.horizon, self.gamma, normalize_observations=normalize):
            fisher = functools.partial(curvature, self, batch.observation[:: self.fisher_stride].contiguous())
            direction = conjugate_gradient(fisher, gradient(batch), self.cg_steps)
            # The longest step that the quadratic model of the KL divergence allows, then halves of it.
            step = direction * (2 * self.max_kl / (direction @ fisher(direction))).sqrt()
            start, before = weights.clone(), assess(batch)[0]
            for halvings in range(self.line_search_steps):
                weights.copy_(start + 0.5**halvings * step)
                surrogate, kl = assess(batch)
                if surrogate > before and kl <= self.max_kl:
                    run.log(kl=kl, step_share=0.5**halvings, improvement=surrogate - before)
                    break
            else:
                weights.copy_(start)
                run.log(kl=0, step_share=0, improvement=0)

    def surrogate_and_kl(self, agent: ActorCritic, batch: PolicyBatch) -> tuple[Tensor, Tensor]:
        step = Step(agent.policy(batch.observation), batch.old_policy, batch.action, batch.advantage)
        return (step.ratio * step.advantage).mean(), step.kl.mean()

    def fisher_product(self, agent: ActorCritic, observation: Tensor, vector: Tensor) -> Tensor:
        """(F + damping I) v, where F is the Hessian of KL(π_old ‖ π) at π = π_old."""
        parameters, policy = agent.policy_parameters(), agent.policy(observation)
        kl = mapped(torch.detach, policy).kl(policy).mean()  # type: ignore[arg-type]
        slope = flat_gradient(kl, parameters, create_graph=True)
        return flat_gradient((slope * vector).sum(), parameters) + self.damping * vector

    def footprint(self, steps: int) -> Footprint:
        return Footprint(batch=min(self.horizon, steps))

    def workload(self) -> tuple[float, float]:
        return self.critic.epochs / self.critic.minibatch, self.critic.minibatch


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """Approaches the x for which `product(x)` is the target."""
    solution, residual, direction = torch.zeros_like(target), target, target
    for _ in range(steps):
        curved, size = product(direction), residual @ residual
        rate = size / (direction @ curved)
        solution, residual = solution + rate * direction, residual - rate * curved
        if residual @ residual < 1e-10:
            break
        direction = residual + (residual @ residual) / size * direction
    return solution
