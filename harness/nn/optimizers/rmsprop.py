"""RMSProp (Tieleman and Hinton, 2012), in torch's form and in TensorFlow's."""

from collections.abc import Iterable

from torch import Tensor

from harness.nn.optimizers.base import scalar
from harness.nn.optimizers.flat import FlatOptimizer, Span, moving_average, unless_zero, with_l2


class RMSprop(FlatOptimizer):
    """It equals `torch.optim.RMSprop` step for step: epsilon is outside the root, and the average starts at 0."""

    _first_square = 0.0

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        *,
        alpha: float = 0.99,
        epsilon: float = 1e-8,
        max_norm: float | None = None,
        momentum: float = 0.0,
        centered: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._one_minus_alpha, self._eps = scalar(1 - alpha), scalar(epsilon)
        self._momentum, self._l2 = unless_zero(momentum), unless_zero(weight_decay)
        self.state = {"square_avg": self._for_each_weight(self._first_square)}
        if centered:
            self.state["grad_avg"] = self._for_each_weight()
        if momentum:
            self.state["momentum_buffer"] = self._for_each_weight()

    def _update(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient, share = with_l2(gradient, weights, self._l2), self._one_minus_alpha
        square = moving_average(self.state["square_avg"][span.weights], gradient.square(), share)
        if "grad_avg" in self.state:
            square = square - moving_average(self.state["grad_avg"][span.weights], gradient, share).square()
        if self._momentum is None:
            return self._rate * gradient / self._denominator(square)
        buffer = self.state["momentum_buffer"][span.weights]
        return self._rate * buffer.mul_(self._momentum).add_(gradient / self._denominator(square))

    def _denominator(self, square: Tensor) -> Tensor:
        return square.sqrt() + self._eps


class RMSpropTF(RMSprop):
    """As in TensorFlow and Mnih et al. (2016), epsilon is under the root and the average starts at 1."""

    _first_square = 1.0

    def _denominator(self, square: Tensor) -> Tensor:
        return (square + self._eps).sqrt()
