"""SGD, which equals its namesake in `torch.optim` step for step, and the momentum of Mnih et al. (2016)."""

from collections.abc import Iterable

from torch import Tensor

from harness.nn.optimizers.base import scalar
from harness.nn.optimizers.flat import FlatOptimizer, Span, moving_average, unless_zero, with_l2


class SGD(FlatOptimizer):
    """Stochastic gradient descent, with classical or Nesterov momentum (Sutskever et al., 2013)."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        *,
        max_norm: float | None = None,
        momentum: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._momentum, self._dampening = unless_zero(momentum), scalar(dampening)
        self._nesterov, self._l2 = nesterov, unless_zero(weight_decay)
        if momentum:
            self.state = {"momentum_buffer": self._for_each_weight(), "has_stepped": self._for_each_parameter()}

    def _update(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient = with_l2(gradient, weights, self._l2)
        if self._momentum is None:
            return self._rate * gradient
        buffer, has_stepped = self.state["momentum_buffer"][span.weights], self.state["has_stepped"][span.parameters]
        buffer.mul_(self._momentum).add_((1 - self._dampening * has_stepped[0]) * gradient)  # the first is not damped
        has_stepped.fill_(1)
        return self._rate * (gradient + self._momentum * buffer if self._nesterov else buffer)


class MomentumSGD(FlatOptimizer):
    """Steps down a moving average of the gradient, as in Mnih et al. (2016), who do not give its decay."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, *, max_norm: float | None = None, momentum: float = 0.9
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._one_minus_momentum, self.state = scalar(1 - momentum), {"exp_avg": self._for_each_weight()}

    def _update(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        return self._rate * moving_average(self.state["exp_avg"][span.weights], gradient, self._one_minus_momentum)
