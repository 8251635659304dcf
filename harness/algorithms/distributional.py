"""DQN that learns the distribution of the return: as the probabilities of fixed atoms in C51 (Bellemare, Dabney and
Munos, 2017), or as quantiles in QR-DQN (Dabney, Rowland, Bellemare and Munos, 2018)."""

from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness import Config, Count, Range, Run, Spaces
from harness.algorithms.dqn import DQN
from harness.buffers import Transitions
from harness.losses import measure_overestimation, quantile_huber
from harness.nn import Network, QNetwork, masked


class Atoms(Config):
    """C51's distribution is a softmax over evenly spaced returns z."""

    count: Annotated[int, Field(ge=2), Range(11, 201, log=True)] = 101
    """The number of atoms."""
    low: float = -100.0
    """The lowest discounted return that it can hold."""
    high: float = 100.0
    """The highest discounted return that it can hold."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low, {self.low:g}, must be below high, {self.high:g}.")
        return self

    @property
    def spacing(self) -> float:
        """The distance Δz between two atoms."""
        return (self.high - self.low) / (self.count - 1)

    @property
    def support(self) -> Tensor:
        """The atoms z."""
        return self.low + self.spacing * torch.arange(float(self.count))

    def mean(self, logits: Tensor) -> Tensor:
        """Returns Q = Σ z p(z)."""
        return (logits.softmax(-1) * self.support).sum(-1)

    def loss(self, logits: Tensor, reward: Tensor, discount: Tensor, next_logits: Tensor) -> Tensor:
        """Returns the cross-entropy with the distribution of r + γ z, projected on the atoms (Algorithm 1)."""
        position = ((reward + discount * self.support - self.low) / self.spacing).clamp(0, self.count - 1)
        below = position.floor().clamp(max=self.count - 2)
        mass, upper_share = next_logits.softmax(-1), position - below
        target = torch.zeros_like(mass).scatter_add(-1, below.long(), mass * (1 - upper_share))
        target = target.scatter_add(-1, below.long() + 1, mass * upper_share)
        return -(target * logits.log_softmax(-1)).sum(-1)


class Quantiles(Config):
    """QR-DQN's distribution is equal masses at learned returns θ, which are its quantiles."""

    count: Annotated[Count, Range(5, 200, log=True)] = 25
    """The number of quantiles."""

    def mean(self, quantiles: Tensor) -> Tensor:
        """Returns Q, the mean of θ."""
        return quantiles.mean(-1)

    def loss(self, quantiles: Tensor, reward: Tensor, discount: Tensor, next_quantiles: Tensor) -> Tensor:
        """Returns the quantile Huber loss against r + γ θ', summed over the quantiles (Algorithm 1)."""
        return quantile_huber(quantiles, reward + discount * next_quantiles).sum(-1)


class DistributionalQNetwork(QNetwork):
    """It has the parameters of a distribution for each action, whose mean is Q. With None it is a plain `QNetwork`."""

    def __init__(
        self, spaces: Spaces, network: Network, distribution: Atoms | Quantiles | None, *, dueling: bool
    ) -> None:
        super().__init__(spaces, network, dueling=dueling, outputs=distribution.count if distribution else 1)
        self.spaces, self.distribution = spaces, distribution

    def action_values(self, features: Tensor) -> Tensor:
        return self.distribution.mean(self._outputs(features)) if self.distribution else super().action_values(features)

    def outputs(self, observation: Tensor) -> Tensor:
        """Returns the logits or the quantiles, of shape (batch, actions, count)."""
        return self._outputs(self.trunk(observation))

    def _outputs(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.actions(features).unflatten(-1, (self.spaces.action_size, -1))
        if self.state is not None:
            outputs = self.state(features).unsqueeze(-2) + outputs - outputs.mean(-2, keepdim=True)
        return outputs


class DistributionalDQN(DQN):
    """Distributional DQN fits the distribution of the return, and acts by its mean."""

    revision = 1

    distribution: Atoms | Quantiles | None = Atoms()
    """How the distribution is held. With None only its mean is learned, as in DQN."""

    @model_validator(mode="after")
    def _has_its_own_loss(self) -> Self:
        if self.distribution and (
            self.loss != "squared" or self.alignment or (self.dueling and self.dueling.value_share)
        ):
            raise ValueError("loss, alignment and dueling.value_share are for a TD error, and need distribution=None.")
        return self

    def agent(self, spaces: Spaces) -> DistributionalQNetwork:
        return DistributionalQNetwork(spaces, self.network, self.distribution, dueling=self.dueling is not None)

    def losses(self, agent: Any, target: Any, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Returns each transition's loss twice, since with a distribution that is its priority too."""
        if self.distribution is None:
            return super().losses(agent, target, batch)
        with torch.no_grad():
            next_outputs = target.outputs(batch.next_observation)
            next_q = agent(batch.next_observation) if self.double else self.distribution.mean(next_outputs)
            best = masked(next_q, agent.spaces.allowed_actions(batch.next_observation)).argmax(-1, keepdim=True)
        outputs, next_outputs = _of(batch.action, agent.outputs(batch.observation)), _of(best, next_outputs)
        losses = self.distribution.loss(outputs, batch.reward[:, None], batch.discount[:, None], next_outputs)
        return losses, losses.detach()

    def measure(self, agent: QNetwork, run: Run, step: int) -> None:
        if run.spaces.image or self.reward_clip:  # whole games would not fit in memory, or be on Q's scale
            return
        returns = measure_overestimation(run, step, agent.greedy(), agent.q, self.gamma)
        atoms = self.distribution
        if isinstance(atoms, Atoms) and not (atoms.low - atoms.spacing < returns.mean() < atoms.high + atoms.spacing):
            run.note(
                f"The mean discounted return was beyond the atoms, which go from {atoms.low:g} to {atoms.high:g}, "
                "so the agent cannot tell such returns apart. Set distribution.low and distribution.high."
            )


def _of(action: Tensor, outputs: Tensor) -> Tensor:
    """Returns the outputs of one action in each state."""
    return outputs.gather(1, action.long()[..., None].expand(-1, 1, outputs.shape[-1])).squeeze(1)
