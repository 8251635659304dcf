"""ACER's trust region: Wang et al. (2017), section 3.3."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.nn.distributions import Distribution, Gaussian
from harness.registry.config import Config, Fraction, Positive


class TrustRegion(Config):
    """Keeps each transition's step from moving the policy far from a running average of past policies."""

    decay: Fraction = 0.99
    """The share of the average policy's weights that is kept at each update."""
    delta: Positive = 1.0
    """The δ that bounds the step along the gradient of the KL divergence."""

    def __call__(
        self, objective: Callable[[Distribution], Tensor], policy: Distribution, average: Distribution
    ) -> Tensor:
        """Returns a surrogate whose gradient in the policy's statistics is z = g - max(0, (k·g - δ) / |k|²) k (Eq. 12).

        g is the objective's gradient there, and k that of KL(average ‖ policy).
        """
        statistics = torch.cat(policy, -1) if isinstance(policy, Gaussian) else policy.log_probs.exp().flatten(1)
        free = statistics.detach().requires_grad_()

        def slope(function: Callable[..., Tensor]) -> Tensor:
            if isinstance(policy, Gaussian):
                rebuilt: Distribution = Gaussian(*free.chunk(2, -1))
            else:
                rebuilt = type(policy)((free + 1e-6).log().view_as(policy.log_probs))
            return torch.autograd.grad(function(rebuilt).sum(), free)[0]

        g, k = slope(objective), slope(average.kl)
        excess = ((k * g).sum(-1, keepdim=True) - self.delta).clamp(min=0)
        z = g - excess / (k.square().sum(-1, keepdim=True) + 1e-12) * k
        return (z * statistics).sum(-1)
