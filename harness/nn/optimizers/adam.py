"""Adam, AdamW and RAdam, each of which equals its namesake in `torch.optim` step for step."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from harness.nn.optimizers.base import scalar
from harness.nn.optimizers.flat import FlatOptimizer, Span, moving_average, unless_zero, with_l2


class Adam(FlatOptimizer):
    """Adam (Kingma and Ba, 2015), or with `decoupled_weight_decay`, AdamW (Loshchilov and Hutter, 2019).

    `rate` is the learning rate, `epsilon` is torch's `eps`, and `max_norm` clips the gradient's norm.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        *,
        epsilon: float = 1e-8,
        max_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        amsgrad: bool = False,
    ) -> None:
        if not (all(0 <= beta < 1 for beta in betas) and weight_decay >= 0):
            raise ValueError(
                f"Adam's betas are in [0, 1) and its weight decay 0 or more, not {betas} and {weight_decay}."
            )
        super().__init__(parameters, rate, max_norm)
        self._eps, self._one_minus_betas = scalar(epsilon), (scalar(1 - betas[0]), scalar(1 - betas[1]))
        self._l2 = None if decoupled_weight_decay else unless_zero(weight_decay)
        self._decoupled_decay = unless_zero(weight_decay) if decoupled_weight_decay else None
        self._longest_step = _longest_step(*betas)
        averages = "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad
        self.state = {name: self._for_each_weight() for name in averages}
        self.state |= {name: self._for_each_parameter() for name in ("bias_correction1", "bias_correction2")}

    def _update(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient, (first, second) = with_l2(gradient, weights, self._l2), self._one_minus_betas
        mean = moving_average(self.state["exp_avg"][span.weights], gradient, first)
        square = moving_average(self.state["exp_avg_sq"][span.weights], gradient.square(), second)
        if "max_exp_avg_sq" in self.state:
            highest = self.state["max_exp_avg_sq"][span.weights]
            square = highest.copy_(highest.maximum(square))
        # The bias corrections 1 - beta^t are the same moving averages, of a constant 1.
        mean_bias = moving_average(self.state["bias_correction1"][span.parameters], 1, first)[0]
        square_bias = moving_average(self.state["bias_correction2"][span.parameters], 1, second)[0]
        update = self._scaled(mean, square, mean_bias, square_bias, span)
        return update if self._decoupled_decay is None else update + (self._rate * self._decoupled_decay) * weights

    def _scaled(self, mean: Tensor, square: Tensor, mean_bias: Tensor, square_bias: Tensor, span: Span) -> Tensor:
        denominator = (square * (1 / square_bias)).sqrt() + self._eps
        return (self._rate / mean_bias) * mean / self._safe_from_races(denominator, mean, mean_bias)

    def _safe_from_races(self, denominator: Tensor, mean: Tensor, mean_bias: Tensor) -> Tensor:
        """Limits the step of workers that share the averages, since a race can lose an update of the square."""
        if self._longest_step and mean.is_shared():
            return denominator.maximum(mean.abs() * (1 / (self._longest_step * mean_bias)))
        return denominator


def _longest_step(beta1: float, beta2: float) -> int | None:
    """Returns a bound on a step in learning rates, by the Cauchy-Schwarz inequality: 8 with the usual betas."""
    if beta1**2 >= beta2:
        return None
    return math.ceil((1 - beta1) / math.sqrt((1 - beta2) * (1 - beta1**2 / beta2)))


class RAdam(Adam):
    """Rectified Adam (Liu et al., 2020), which takes plain momentum steps until the variance can be estimated."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, *, betas: tuple[float, float] = (0.9, 0.999), **options: Any
    ) -> None:
        super().__init__(parameters, rate, betas=betas, **options)
        # In double precision, since the length of the moving average is a small difference of large numbers.
        self._beta2 = torch.tensor(betas[1], dtype=torch.float64)
        self.state["step"] = self._for_each_parameter(torch.float64)

    def _scaled(self, mean: Tensor, square: Tensor, mean_bias: Tensor, square_bias: Tensor, span: Span) -> Tensor:
        step = self.state["step"][span.parameters].add_(1)[0]
        rho_inf, decayed = 2 / (1 - self._beta2) - 1, self._beta2**step
        rho = rho_inf - 2 * step * decayed / (1 - decayed)
        rectifier = ((rho - 4) * (rho - 2) * rho_inf / ((rho_inf - 4) * (rho_inf - 2) * rho)).sqrt()
        denominator = self._safe_from_races((square.sqrt() + self._eps) * square_bias.rsqrt(), mean, mean_bias)
        return (self._rate / mean_bias) * mean * torch.where(rho > 5, rectifier.float() / denominator, 1.0)
