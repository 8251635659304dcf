"""The optimisers that compile. All but the last two equal their namesakes in `torch.optim`, step for step."""

from collections.abc import Iterable

import torch
from torch import Tensor

from harness.nn.optimizers.base import scalar
from harness.nn.optimizers.flat import FlatOptimizer, Span


def _average(average: Tensor, value: Tensor | float, share: Tensor | float) -> Tensor:
    """Moves an exponential moving average towards the value, in place."""
    return average.add_(share * (value - average))


def _unless_zero(value: float) -> Tensor | None:
    return scalar(value) if value else None


def _with_l2(gradient: Tensor, weights: Tensor, weight_decay: Tensor | None) -> Tensor:
    return gradient if weight_decay is None else gradient + weight_decay * weights


class Adam(FlatOptimizer):
    """Adam (Kingma and Ba, 2015), or with `decoupled_weight_decay`, AdamW (Loshchilov and Hutter, 2019).

    `rate` is the learning rate, and `max_norm` the norm to which the gradient is clipped.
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
        super().__init__(parameters, rate, max_norm)
        self._epsilon, self._shares = scalar(epsilon), (scalar(1 - betas[0]), scalar(1 - betas[1]))
        self._l2 = None if decoupled_weight_decay else _unless_zero(weight_decay)
        self._decoupled_decay = _unless_zero(weight_decay) if decoupled_weight_decay else None
        # With the usual betas no step exceeds 7.3 times the rate, unless a race has lost an update of the square.
        ratio = betas[0] ** 2 / betas[1] if betas[1] else 1
        self._longest_step = 1 + 1 / ((1 - betas[1]) * (1 - ratio)) ** 0.5 if ratio < 1 else None
        self._longest_step = 8 if tuple(betas) == (0.9, 0.999) else self._longest_step
        self.state = {name: self._for_each_weight() for name in ("mean", "square", *["max_square"] * amsgrad)}
        self.state |= {"mean_bias": self._for_each_parameter(), "square_bias": self._for_each_parameter()}

    def _change(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient, (first, second) = _with_l2(gradient, weights, self._l2), self._shares
        mean = _average(self.state["mean"][span.weights], gradient, first)
        square = _average(self.state["square"][span.weights], gradient.square(), second)
        if "max_square" in self.state:
            highest = self.state["max_square"][span.weights]
            square = highest.copy_(highest.maximum(square))
        # The bias corrections 1 - beta^t are the same moving averages, of a constant 1.
        mean_bias = _average(self.state["mean_bias"][span.parameters], 1, first)[0]
        square_bias = _average(self.state["square_bias"][span.parameters], 1, second)[0]
        change = self._scaled(mean, square, mean_bias, square_bias, span)
        return change if self._decoupled_decay is None else change + (self._rate * self._decoupled_decay) * weights

    def _scaled(self, mean: Tensor, square: Tensor, mean_bias: Tensor, square_bias: Tensor, span: Span) -> Tensor:
        root = (square * (1 / square_bias)).sqrt() + self._epsilon
        return (self._rate / mean_bias) * mean / self._safe_from_races(root, mean, mean_bias)

    def _safe_from_races(self, root: Tensor, mean: Tensor, mean_bias: Tensor) -> Tensor:
        if self._longest_step and mean.is_shared():
            return root.maximum(mean.abs() * (1 / (self._longest_step * mean_bias)))
        return root


class RAdam(Adam):
    """Rectified Adam (Liu et al., 2020), which takes plain momentum steps until the variance can be estimated."""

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
    ) -> None:
        super().__init__(
            parameters,
            rate,
            epsilon=epsilon,
            max_norm=max_norm,
            betas=betas,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
        )
        # In double precision, since the length of the moving average is a small difference of large numbers.
        self._beta = torch.tensor(betas[1], dtype=torch.float64)
        self.state["steps"] = self._for_each_parameter(torch.float64)

    def _scaled(self, mean: Tensor, square: Tensor, mean_bias: Tensor, square_bias: Tensor, span: Span) -> Tensor:
        steps = self.state["steps"][span.parameters].add_(1)[0]
        longest, decayed = 2 / (1 - self._beta) - 1, self._beta**steps
        length = longest - 2 * steps * decayed / (1 - decayed)
        rectifier = ((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)).sqrt()
        root = self._safe_from_races((square.sqrt() + self._epsilon) * square_bias.rsqrt(), mean, mean_bias)
        return (self._rate / mean_bias) * mean * torch.where(length > 5, rectifier.float() / root, 1.0)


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
        self._momentum, self._dampening = _unless_zero(momentum), scalar(dampening)
        self._nesterov, self._l2 = nesterov, _unless_zero(weight_decay)
        if momentum:
            self.state = {"velocity": self._for_each_weight(), "has_stepped": self._for_each_parameter()}

    def _change(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient = _with_l2(gradient, weights, self._l2)
        if self._momentum is not None:
            velocity, has_stepped = self.state["velocity"][span.weights], self.state["has_stepped"][span.parameters]
            velocity.mul_(self._momentum).add_((1 - self._dampening * has_stepped[0]) * gradient)
            has_stepped.fill_(1)
            gradient = gradient + self._momentum * velocity if self._nesterov else velocity
        return self._rate * gradient


class TorchRMSProp(FlatOptimizer):
    """RMSProp (Tieleman and Hinton, 2012) as torch has it: epsilon is outside the root, and the average starts at 0."""

    _first_square = 0.0

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        *,
        decay: float = 0.99,
        epsilon: float = 1e-5,
        max_norm: float | None = None,
        momentum: float = 0.0,
        centered: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._share, self._epsilon = scalar(1 - decay), scalar(epsilon)
        self._momentum, self._l2 = _unless_zero(momentum), _unless_zero(weight_decay)
        self.state = {"square": self._for_each_weight(self._first_square)}
        self.state |= {name: self._for_each_weight() for name in ["mean"] * centered + ["velocity"] * bool(momentum)}

    def _change(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        gradient = _with_l2(gradient, weights, self._l2)
        square = _average(self.state["square"][span.weights], gradient.square(), self._share)
        if "mean" in self.state:
            square = square - _average(self.state["mean"][span.weights], gradient, self._share).square()
        if self._momentum is None:
            return self._rate * gradient / self._root(square)
        velocity = self.state["velocity"][span.weights]
        return self._rate * velocity.mul_(self._momentum).add_(gradient / self._root(square))

    def _root(self, square: Tensor) -> Tensor:
        return square.sqrt() + self._epsilon


class RMSProp(TorchRMSProp):
    """RMSProp as in TensorFlow and Mnih et al. (2016): epsilon is under the root, and the average starts at 1."""

    _first_square = 1.0

    def _root(self, square: Tensor) -> Tensor:
        return (square + self._epsilon).sqrt()


class Momentum(FlatOptimizer):
    """Steps down a moving average of the gradient, as in Mnih et al. (2016), who do not give its decay."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, *, max_norm: float | None = None, momentum: float = 0.9
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self._share, self.state = scalar(1 - momentum), {"mean": self._for_each_weight()}

    def _change(self, weights: Tensor, gradient: Tensor, span: Span) -> Tensor:
        return self._rate * _average(self.state["mean"][span.weights], gradient, self._share)
