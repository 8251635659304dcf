"""Reward scaling, as Engstrom et al. (2020) describe it."""

import numpy as np
import torch
from torch import Tensor

from harness.engine.actor import Rollout
from harness.engine.normalizer import Moments
from harness.envs.jit import kernel
from harness.envs.simulation import Doubles
from harness.envs.spaces import Floats


class RewardScaler:
    """Divides rewards by the standard deviation of their running discounted sum. No mean is taken off."""

    def __init__(self, gamma: float, actors: int) -> None:
        self._gamma, self._running, self._moments = gamma, np.zeros(actors), Moments()

    def __call__(self, rollout: Rollout) -> Tensor:
        ended = rollout.terminated + rollout.truncated
        sums = _sum_forwards(rollout.reward.numpy(), ended.numpy(), self._running, self._gamma)
        self._moments.update(torch.from_numpy(sums))
        return rollout.reward * float((self._moments.variance + 1e-8).rsqrt())


@kernel
def _sum_forwards(rewards: Floats, ended: Floats, running: Doubles, gamma: float) -> Doubles:
    sums = np.empty(len(rewards))
    for row in range(len(rewards)):
        actor = row * len(running) // len(rewards)
        sums[row] = gamma * running[actor] + rewards[row]
        running[actor] = 0.0 if ended[row] else sums[row]
    return sums
