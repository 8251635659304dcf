"""torch operations written as simpler ones, where torch's decompositions do not lead to ours or are slow to import."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from harness.compiler.ir import UncompilableError


def _addmm(self: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    return torch.add(self if beta == 1 else beta * self, mat1 @ mat2, alpha=alpha)


def _mean(self: Tensor, dtype: torch.dtype | None, dim: list[int] | None = None, keepdim: bool = False) -> Tensor:
    total = self.sum(dim, keepdim, dtype=dtype)
    return total / (self.numel() // total.numel())


def _var(self: Tensor, dim: list[int] | None, correction: float | None, keepdim: bool) -> Tensor:
    squares = (self - self.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return squares / (self.numel() // squares.numel() - (1 if correction is None else correction))


def _cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    sizes = [tensor.shape[dim] for tensor in tensors]
    shape, dtype = list(tensors[0].shape), tensors[0].dtype
    shape[dim] = sum(sizes)
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    joined = torch.empty(shape, dtype=dtype)
    for piece, tensor in zip(joined.split(sizes, dim), tensors, strict=True):
        piece.copy_(tensor)
    return joined


def _slice_backward(grad_output: Tensor, input_sizes: list[int], dim: int, start: int, end: int, step: int) -> Tensor:
    gradient = grad_output.new_zeros(input_sizes)
    torch.ops.aten.slice(gradient, dim, start, end, step).copy_(grad_output)
    return gradient


def _select_backward(grad_output: Tensor, input_sizes: list[int], dim: int, index: int) -> Tensor:
    gradient = grad_output.new_zeros(input_sizes)
    gradient.select(dim, index).copy_(grad_output)
    return gradient


def _extreme(locate: Callable[..., Tensor]) -> Callable[..., Any]:
    """`max` or `min`: of everything, or along one axis and with its index."""

    def rewrite(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return rewrite(self.reshape(-1), 0)[0]
        index = locate(self, dim, keepdim=True)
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


def _rows(self: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """For `self[i, j, ...]`: self as a matrix, the index that gathers those rows of it, and the result's shape."""
    row = torch.zeros((), dtype=torch.int64)
    for index, size in zip(indices, self.shape, strict=False):
        if index is None or index.dtype != torch.int64:
            raise UncompilableError("it indexes by a mask or after a slice; `torch.where` and `gather` compile")
        outside = (index < -size) | (index >= size)
        row = row * size + torch.where(outside, self.numel(), torch.where(index < 0, index + size, index))
    rest = self.shape[len(indices) :]
    matrix = self.reshape(-1, rest.numel())
    return matrix, row.reshape(-1, 1).expand(-1, rest.numel()), (*row.shape, *rest)


def _index(self: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    matrix, rows, shape = _rows(self, indices)
    return matrix.gather(0, rows).reshape(shape)


def _index_put(self: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    matrix, rows, shape = _rows(self, indices)
    source = values.expand(shape).reshape(rows.shape)
    return (matrix.scatter_add if accumulate else matrix.scatter)(0, rows, source).reshape(self.shape)


def _any(self: Tensor, dim: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    return (self != 0).sum(dim, keepdim) > 0


def _log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = self - self.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _log_softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return grad_output - output.exp() * grad_output.sum(dim, keepdim=True)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the indices in order to check them."""
    size = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    return tensor.new_zeros(*tensor.shape, size).scatter(-1, tensor[..., None], 1)


REWRITES: dict[str, Callable[..., Any]] = {
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "_softmax": lambda **arguments: _log_softmax(**arguments).exp(),
    "addmm": _addmm,
    "amax": _over_axes(_extreme(torch.argmax)),
    "amin": _over_axes(_extreme(torch.argmin)),
    "any": _any,
    "cat": _cat,
    "index": _index,
    "index_put": _index_put,
    "lift_fresh": lambda self: self.clone(),
    "max": _extreme(torch.argmax),
    "mean": _mean,
    "min": _extreme(torch.argmin),
    "select_backward": _select_backward,
    "slice_backward": _slice_backward,
    "var": _var,
}
