"""The weights that torch's hooks for spectral norm, weight norm and pruning compute before each forward pass.

A hook assigns a new tensor to its layer's attribute, which compiled code cannot do. So the attribute is given one
lasting tensor, into which every compiled call copies what the hook computed last.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from harness.compiler.guards.kinds import Guard, ItemGuard

_LASTING = weakref.WeakKeyDictionary[nn.Module, dict[Any, Tensor]]()
"""They are kept by layer, so that acting and learning agree on them."""


def is_hooked_weight(owner: Any, name: str) -> bool:
    if not isinstance(owner, nn.Module) or not isinstance(vars(owner).get(name), Tensor):
        return False
    return any(
        (isinstance(hook, SpectralNorm | WeightNorm) and hook.name == name)
        or (isinstance(hook, BasePruningMethod) and hook._tensor_name == name)
        for hook in owner._forward_pre_hooks.values()
    )


class HookedWeightGuard(ItemGuard):
    """It holds whatever tensor is there, since an eager forward pass may come between two compiled calls."""

    def __init__(self, layer: nn.Module, name: str) -> None:
        super().__init__(vars(layer), name)
        self._layer = layer

    def holds(self) -> bool:
        latest = self._items.get(self._key)
        return isinstance(latest, Tensor) and (latest.shape, latest.dtype) == (self._value.shape, self._value.dtype)

    def row(self) -> tuple[int, int, int, int]:
        self.settle()
        return super().row()

    def undo(self) -> None:
        """Goes back to the weight from before the call that made this guard."""
        before = self._value
        with torch.inference_mode(False):
            room = torch.empty(before.shape, dtype=before.dtype)
        self._value = _LASTING.setdefault(self._layer, {}).setdefault((self._key, before.shape, before.dtype), room)
        self._items[self._key] = before
        self.settle()

    def settle(self) -> None:
        """Moves the latest weight into the lasting tensor."""
        if (latest := self._items[self._key]) is not self._value:
            self._items[self._key] = self._value.copy_(latest.detach())


def with_lasting_weights(function: Callable[..., Any], guards: Sequence[Guard]) -> Callable[..., Any]:
    """The function as it is to be compiled. Its call that made these guards is taken to have been undone."""
    hooked = [guard for guard in guards if isinstance(guard, HookedWeightGuard)]
    for guard in hooked:
        guard.undo()

    def settling(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        for guard in hooked:
            guard.settle()
        return result

    return settling if hooked else function
