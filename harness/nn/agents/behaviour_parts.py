"""An actor-critic's policy in the parts of a `Behaviour`, from which a user's program may build its own."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.envs.spaces import Floats
from harness.rollout.policy import Policy


@dataclass(frozen=True, kw_only=True)
class PolicyWithParts(Policy):
    """It acts by `act` alone. So its parts cannot be replaced, which would have no effect."""

    agent: Any
    is_greedy: bool
    network: nn.Module = field(init=False)

    def __post_init__(self) -> None:
        agent = self.agent
        layers = agent.normalizer, agent.policy_body, agent.recurrence or nn.Identity(), agent.policy_head
        object.__setattr__(self, "network", nn.Sequential(*layers))

    @property
    def settings(self) -> Tensor:
        log_std: Tensor | None = None if self.is_greedy else self.agent.log_std
        return torch.zeros(1) if log_std is None else log_std

    def rule(self, output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
        spaces = self.agent._spaces
        log_std = None if self.agent.log_std is None else torch.tensor(settings)
        policy = self.agent._from_output(torch.tensor(output)[None], log_std, torch.ones(1, spaces.mask_size))
        noise = (rng.standard_normal if spaces.continuous else rng.random)((1, len(action)))
        chosen = policy.mode() if self.is_greedy else policy.sample(torch.tensor(noise, dtype=torch.float32))
        action[:] = chosen[0].numpy()
        return 0.0 if self.is_greedy else float(policy.log_prob(chosen))
