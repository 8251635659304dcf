"""A torch network as the rollout loop reads it: a table of layers that points at the live weights."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from harness.nn.normalizer import Normalizer
from harness.rollout import native_loop

_ACTIVATIONS = {nn.Tanh: native_loop.TANH, nn.ReLU: native_loop.RELU}


class LayerTable:
    """`complete` says whether the loop knows every layer. If not, the network acts through torch."""

    def __init__(self, network: nn.Module, inputs: int) -> None:
        rows: list[list[int]] = []
        widest = inputs
        self._tensors: list[Tensor] = []
        self._cells: list[tuple[int, int]] = []
        self.complete = True
        for layer in _layers(network):
            kind, outputs, tensors = _read(layer, inputs)
            self.complete &= kind is not None and all(map(_is_plain, tensors))
            self._tensors += tensors
            self._cells += [(len(rows), 3 + column) for column in range(len(tensors))]
            rows.append([kind or 0, inputs, outputs, 0, 0, 0])
            inputs, widest = outputs, max(widest, outputs)
        self.rows = np.array(rows, np.int64).reshape(-1, 6)
        self.scratch = np.zeros((2, widest), np.float32)
        self._addresses: list[int] = []

    def refresh(self) -> None:
        """Follows weights that have moved, as they do when an optimiser takes them."""
        addresses = [tensor.data_ptr() for tensor in self._tensors]
        if addresses != self._addresses:
            self._addresses = addresses
            for cell, address in zip(self._cells, addresses, strict=True):
                self.rows[cell] = address


def _layers(network: nn.Module) -> Iterator[nn.Module]:
    if _has_hooks(network):
        yield network
    elif type(network) is nn.Sequential:
        for layer in network:
            yield from _layers(layer)
    elif type(network) is not nn.Identity:
        yield network


def _read(layer: nn.Module, inputs: int) -> tuple[int | None, int, list[Tensor]]:
    if _has_hooks(layer):
        return None, inputs, []
    # By exact type, since a subclass may compute anything.
    if type(layer) is nn.Linear and layer.bias is not None and layer.in_features == inputs:
        return native_loop.LINEAR, layer.out_features, [layer.weight, layer.bias]
    if type(layer) is Normalizer and len(layer.shift) == inputs:
        return native_loop.NORMALIZE, inputs, [layer.shift, layer.scale, layer.limit]
    return _ACTIVATIONS.get(type(layer)), inputs, []


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous()
