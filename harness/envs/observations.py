"""The parts of an observation space: where each lies in the flat vector, and which of them are images."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from harness.registry.errors import InputError

_SMALLEST_STORED_IMAGE = 32


class Part(NamedTuple):
    """A vector or an image within the flat observation."""

    name: str
    """Its key in a `Dict` or its place in a `Tuple`, with `/` between levels. A whole observation has no name."""
    start: int
    stop: int
    shape: tuple[int, ...]
    """The shape in which a network gets it: (n,) or (channels, height, width)."""
    channels_last: bool = False
    """Whether the environment gives the image as (height, width, channels)."""
    scale: float = 1.0
    """What its numbers are multiplied by, which brings pixels into [0, 1]."""

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


def split(space: gym.Space[Any], name: str = "", start: int = 0) -> Iterator[Part]:
    """Yields the parts in the order of Gymnasium's `flatten`. A `Tuple` of vectors is one vector."""
    stop, place = start + gym.spaces.flatdim(space), start
    inner: list[Part] = []
    for key, child in _children(space):
        inner += split(child, f"{name}/{key}" if name else str(key), place)
        place += gym.spaces.flatdim(child)
    if isinstance(space, gym.spaces.Dict) or any(part.is_image for part in inner):
        yield from inner
    elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) and len(space.shape) in (2, 3):
        large = large_image_shape(space)
        shape = large or _channels_first(space.shape)
        is_bytes = isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
        channels_last = len(space.shape) == 3 and (shape != space.shape or (not large and len(set(shape)) == 1))
        yield Part(name, start, stop, shape, channels_last, 1 / 255 if large or is_bytes else 1.0)
    else:
        yield Part(name, start, stop, (stop - start,))


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The channels are the axis beside a square, and failing that the shorter of the first and the last."""
    if len(shape) == 2:
        return 1, *shape
    first, middle, last = shape
    return (last, first, middle) if first == middle or (middle != last and last < first) else shape


def large_image_shape(space: gym.Space[Any]) -> tuple[int, ...] | None:
    """Returns the channels, height and width of a uint8 image of 32 by 32 or more."""
    if not (isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)):
        return None
    shape = (*space.shape, 1)[:3]
    shape = (shape[2], *shape[:2]) if shape[2] < shape[0] else shape
    return shape if min(shape[1:]) >= _SMALLEST_STORED_IMAGE else None


def require_fixed_size(space: gym.Space[Any], path: str = "") -> None:
    """Refuses a space with a part that cannot be flattened, and names that part."""
    for key, child in _children(space):
        require_fixed_size(child, f"{path}[{key!r}]")
    try:
        gym.spaces.flatdim(space)
    except (NotImplementedError, ValueError):
        which = f"the part {path} of its observation, a {type(space).__name__}," if path else None
        raise InputError(
            f"{which or f'its observation space {space}'} has no fixed size as numbers. Drop or encode "
            "it with Env(..., wrapper=...), as Gymnasium's FilterObservation and TransformObservation do."
        ) from None


def check_shapes(space: gym.Space[Any], observation: Any, path: str = "") -> None:
    """NumPy would broadcast or rearrange another shape in silence. A flat one and axes of length 1 do no harm."""
    for key, child in _children(space):
        check_shapes(child, observation[key], f"{path}[{key!r}]")
    if space.shape is not None and (shape := np.shape(observation)) != space.shape:
        given, declared = ([size for size in one if size != 1] for one in (shape, space.shape))
        if math.prod(given) != math.prod(declared) or (given != declared and min(len(given), len(declared)) > 1):
            raise InputError(
                f"it returned an observation{path} of size {math.prod(given)} and shape {shape}, "
                f"but its space is {space}."
            )


def _children(space: gym.Space[Any]) -> list[tuple[Any, gym.Space[Any]]]:
    if isinstance(space, gym.spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, gym.spaces.Tuple) else []
