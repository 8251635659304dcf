"""ACER's trust region: Wang et al. (2017), section 3.3."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.nn.distributions import Categorical, Distribution, Gaussian
from harness.registry.config import Config, Fraction, Positive


class TrustRegion(Config):
    """Keeps each row's step from moving the policy far from a running average of past policies."""

    decay: Fraction = 0.99
    delta: Positive = 1.0

    def __call__(
        self, objective: Callable[[Distribution], Tensor], policy: Distribution, average: Distribution
    ) -> Tensor:
        """A surrogate whose gradient in the policy's statistics is z = g - max(0, (k·g - δ) / |k|²) k (Eq. 12).

        g is the objective's gradient there, and k that of KL(average ‖ policy).
        """
        statistics = policy.log_probs.exp() if isinstance(policy, Categorical) else torch.cat(policy, -1)
        free = statistics.detach().requires_grad_()

        def slope(function: Callable[..., Tensor]) -> Tensor:
            rebuilt = (
                Categorical((free + 1e-6).log()) if isinstance(policy, Categorical) else Gaussian(*free.chunk(2, -1))
            )
            return torch.autograd.grad(function(rebuilt).sum(), free)[0]

        g, k = slope(objective), slope(average.kl)
        excess = ((k * g).sum(-1, keepdim=True) - self.delta).clamp(min=0)
        z = g - excess / (k.square().sum(-1, keepdim=True) + 1e-12) * k
        return (z * statistics).sum(-1)
