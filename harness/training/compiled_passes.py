"""Compiling a network's passes over a whole rollout, within code that itself stays eager."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import nn

from harness.rollout.columns import columns
from harness.rollout.policy import evaluation_mode
from harness.training.run import Run

_MOST_MULTIPLICATIONS = 3e8
"""Beyond so many in a pass, torch's own kernels are about as fast, and a build would hold on to much memory."""


class CompiledPasses:
    """Calling it gives `evaluation_mode(network)`, in which the given methods are compiled for batches of `size`.

    The code around them may be a user's estimator with a loop over every step, which would take long to build.
    """

    def __init__(self, run: Run, network: nn.Module, methods: Iterable[tuple[nn.Module, str]], size: int) -> None:
        """Each method is given by its name and its module, which is the network or a part of it."""
        self._network = network
        # A single batch would not repay its build.
        is_small = size * sum(weights.numel() for weights in network.parameters()) <= _MOST_MULTIPLICATIONS
        self._methods = [
            (vars(module), name, _compiled(run, module, getattr(type(module), name), size))
            for module, name in methods
            if is_small and run.budget >= 2 * size and name not in vars(module)
        ]

    @contextmanager
    def __call__(self) -> Iterator[None]:
        for attributes, name, method in self._methods:
            attributes[name] = method
        try:
            with evaluation_mode(self._network):
                yield
        finally:
            for attributes, name, _ in self._methods:
                del attributes[name]


def _compiled(run: Run, network: nn.Module, method: Callable[..., Any], size: int) -> MethodType:
    def whole_pass(batch: Any) -> Any:
        return method(network, batch)

    # A network that cannot be compiled already has a note, from the update.
    program = run._context.compile(whole_pass, is_quiet=True)

    @functools.wraps(method)
    def choose(owner: nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_usual = owner is network and len(args) == 1 and not (kwargs or torch.is_grad_enabled())
        if is_usual and all(isinstance(one, torch.Tensor) and one.shape[:1] == (size,) for one in columns(args[0])):
            return program(args[0])
        return method(owner, *args, **kwargs)

    return MethodType(choose, network)  # so that a deep copy of the network runs its own weights
