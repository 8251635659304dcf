"""Reductions, softmax and order statistics."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _mean(self: Tensor, dtype: torch.dtype | None, dim: list[int] | None = None, keepdim: bool = False) -> Tensor:
    total = self.sum(dim, keepdim, dtype=dtype)
    return total / (self.numel() // total.numel())


def _var(self: Tensor, dim: list[int] | None, correction: float | None, keepdim: bool) -> Tensor:
    squares = (self - self.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return squares / (self.numel() // squares.numel() - (1 if correction is None else correction))


def _extreme(locate: Callable[..., Tensor]) -> Callable[..., Any]:
    """`max` or `min`: of everything, or along one axis and with its index."""

    def rewrite(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return rewrite(self.reshape(-1), 0)[0]
        index = locate(self.byte() if self.dtype == torch.bool else self, dim, keepdim=True)
        value = self.gather(dim, index)
        return (value, index) if keepdim else (value.squeeze(dim), index.squeeze(dim))

    return rewrite


def _over_axes(extreme: Callable[..., Any]) -> Callable[..., Tensor]:
    def rewrite(self: Tensor, dim: Sequence[int], keepdim: bool) -> Tensor:
        axes = tuple(dim or range(self.dim()))
        for axis in axes:
            self = extreme(self, axis, True)[0]
        return (self if keepdim else self.squeeze(axes)).clone()

    return rewrite


def _any(self: Tensor, dim: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    return (self != 0).sum(dim, keepdim) > 0


def _all(self: Tensor, dim: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    return (self == 0).sum(dim, keepdim) == 0


def _var_mean(self: Tensor, dim: list[int] | None, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _var(self, dim, correction, keepdim), self.mean(dim, keepdim)


def _logsumexp(self: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    self = self if self.is_floating_point() else self.float()
    largest = self.amax(dim, keepdim=True)
    largest = largest.masked_fill(largest.abs() == math.inf, 0)
    total = (self - largest).exp().sum(dim, keepdim)
    return total.log() + largest.reshape(total.shape)


def _softmax(self: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    weights = (self - self.amax(dim, keepdim=True)).exp()
    return weights * weights.sum(dim, keepdim=True).reciprocal()


def _safe_softmax(self: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    """It gives zeros where everything is masked."""
    return _softmax(self.to(dtype or self.dtype), dim).masked_fill(self.amax(dim, keepdim=True) == -math.inf, 0)


def _softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return output * (grad_output - (grad_output * output).sum(dim, keepdim=True))


def _log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = self - self.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _log_softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return grad_output - output.exp() * grad_output.sum(dim, keepdim=True)


def _over_everything(locate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, dim, keepdim: locate(self.reshape(-1), 0).reshape([1] * self.dim() if keepdim else [])


def _prod(self: Tensor, dtype: torch.dtype | None, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None or not self.dim():
        return self.reshape(-1).cumprod(0, dtype=dtype)[-1]
    product = self.cumprod(dim, dtype=dtype).narrow(dim, -1, 1)
    return product if keepdim else product.squeeze(dim)


def _median(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two middle values, or else the first NaN."""
    if dim is None:
        return _median(self.reshape(-1), 0)[0]
    middle = self.argsort(dim=dim, stable=True).narrow(dim, (self.shape[dim] - 1) // 2, 1)
    index = torch.where(self.isnan().any(dim, keepdim=True), self.argmax(dim, keepdim=True), middle)
    value = self.gather(dim, index)
    return (value, index) if keepdim else (value.squeeze(dim), index.squeeze(dim))


def _distances(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)
    return distances


def _distances_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Any:
    differences = x1[..., None, :] - x2[..., None, :, :]
    if p == 1:
        return (grad[..., None] * differences.sign()).sum(-2)
    return (torch.where(cdist == 0, 0, grad / cdist)[..., None] * differences).sum(-2) if p == 2 else NotImplemented


def _searchsorted(
    sorted_sequence: Tensor, self: Tensor, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    edges = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    edges, values = edges if edges.dim() == 1 else edges[..., None, :], torch.as_tensor(self)[..., None]
    is_after = edges > values if right or side == "right" else edges >= values
    return (~is_after).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


REWRITES: dict[str, Callable[..., Any]] = {
    "_cdist_backward": _distances_backward,
    "_cdist_forward": _distances,
    "_is_all_true": _all,
    "_is_any_true": _any,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "_safe_softmax": _safe_softmax,
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "all": _all,
    "amax": _over_axes(_extreme(torch.argmax)),
    "amin": _over_axes(_extreme(torch.argmin)),
    "any": _any,
    "argmax": _over_everything(torch.argmax),
    "argmin": _over_everything(torch.argmin),
    "bucketize": lambda boundaries, **rest: _searchsorted(boundaries, side=None, sorter=None, **rest),
    "logsumexp": _logsumexp,
    "max": _extreme(torch.argmax),
    "mean": _mean,
    "median": _median,
    "min": _extreme(torch.argmin),
    "prod": _prod,
    "searchsorted": _searchsorted,
    "std": lambda **arguments: _var(**arguments).sqrt(),
    "var": _var,
    "var_mean": _var_mean,
}
