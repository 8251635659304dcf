"""Running statistics, and the layer that standardises observations by them."""

import math

import torch
from torch import Tensor, nn


class Moments(nn.Module):
    """The mean and variance of all rows seen so far (Chan, Golub and LeVeque, 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        # A sliver of a unit Gaussian to start from, so that a constant input has a variance.
        self.register_buffer("count", torch.tensor(1e-2, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        mean = rows.mean(0)
        shift, share = mean - self.mean, len(rows) / self.count.add_(len(rows))
        self.variance.lerp_((rows - mean).square().mean(0), share).add_(share * (1 - share) * shift.square())
        self.mean.add_(share * shift)


class Normalizer(nn.Module):
    """A network's first layer, so that a stored policy takes raw observations. Until updated, it only clips."""

    shift: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, size: int, clip: float | None = None) -> None:
        super().__init__()
        self.moments = Moments(size)
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("limit", torch.tensor(math.inf if clip is None else float(clip)))

    def update(self, observations: Tensor, variance_floor: float = 1e-8) -> None:
        self.moments.update(observations)
        self.shift.copy_(self.moments.mean)
        self.scale.copy_(self.moments.variance.clamp(min=variance_floor).rsqrt())

    def forward(self, observation: Tensor) -> Tensor:
        return ((observation - self.shift) * self.scale).clamp(-self.limit, self.limit)
