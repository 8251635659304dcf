"""Noticing choices that make a trial learn or run slowly, and that would otherwise pass in silence."""

from types import SimpleNamespace

import torch

from harness.envs.spaces import Spaces
from harness.registry.config import Config
from harness.training.algorithm import Agent
from harness.training.context import Context

_SMALLEST_GRID = 5
NEVER_COMPILED = (
    "Its updates ran in plain torch, which on small networks is ten or more times slower, because `train` gives no "
    "function to `run.compile`."
)


def note_if_never_compiled(context: Context) -> None:
    if context.trial.engine == "compiled" and not context.has_compiled_update and takes_gradients(context):
        context.history.note(NEVER_COMPILED)


def takes_gradients(context: Context) -> bool:
    """Whether the algorithm has kept an optimiser or left a gradient, in this process or in a worker's."""
    kept = [one for held in context.state.objects if isinstance(held, SimpleNamespace) for one in vars(held).values()]
    kept += [one for things in kept if isinstance(things, tuple) for one in things]
    has_optimizer = any(isinstance(one, torch.optim.Optimizer) or hasattr(one, "minimize") for one in kept)
    has_gradients = any(weights.grad is not None for weights in context.agent.parameters())
    return has_optimizer or has_gradients or context.workers_take_gradients


def note_if_images_are_flattened(context: Context) -> None:
    spaces, note = context.task.spaces, context.history.note
    if spaces.image and _has_only_dense_layers(context.agent):
        note("Its network flattens a large image, and will learn slowly. Try network=CNN().")
    if _flattens_a_grid(context.trial.algorithm, spaces):
        note("Its network flattens a small image, on which papers use convolutions. Try network=CNN.small().")


def _has_only_dense_layers(agent: Agent) -> bool:
    """Whether a linear layer takes the image, with no convolution or attention anywhere."""
    kinds = {type(layer) for layer in agent.modules()}
    spatial = torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d, torch.nn.MultiheadAttention
    return {torch.nn.Flatten, torch.nn.Linear} <= kinds and not any(issubclass(kind, spatial) for kind in kinds)


def _flattens_a_grid(algorithm: Config, spaces: Spaces) -> bool:
    """Whether an `MLP` is given a small image of several channels. With one, it may well be a table."""
    grids = (part.shape for part in spaces.parts if part.is_image and not spaces.image)
    is_grid = any(channels > 1 and min(sides) >= _SMALLEST_GRID for channels, *sides in grids)
    return is_grid and getattr(getattr(algorithm, "network", None), "flatten", False)
