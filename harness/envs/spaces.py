"""How an environment's spaces look to a learner: a flat vector or an image in, and an index or a flat vector out."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from harness.registry.errors import InputError

Floats = NDArray[np.float32]
ActionKind = Literal["discrete", "continuous"]
_SMALLEST_IMAGE = 32
_NO_BOUND = 1e30


@dataclass(frozen=True)
class Spaces:
    observation_space: gym.Space[Any]
    action_space: gym.spaces.Discrete[Any] | gym.spaces.Box

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> "Spaces":
        observations, actions = env.observation_space, env.action_space
        for path, part in _parts(observations):
            if not _has_fixed_size(part):
                which = f"the part {path} of its observation, a {type(part).__name__}," if path else None
                raise InputError(
                    f"{which or f'its observation space {observations}'} has no fixed size as numbers. Drop or encode "
                    "it with Env(..., wrapper=...), as Gymnasium's FilterObservation and TransformObservation do."
                )
        if _has_images(observations) and not _image_shape(observations):
            raise InputError(f"its observation space {observations} holds images. Give one image of uint8 alone.")
        if isinstance(actions, gym.spaces.Discrete) or (
            isinstance(actions, gym.spaces.Box) and np.issubdtype(actions.dtype, np.floating)
        ):
            return cls(observations, actions)
        raise InputError(f"its action space {actions} is not supported: use Discrete, or a Box of floats.")

    @property
    def observation_size(self) -> int:
        return gym.spaces.flatdim(self.observation_space)

    @functools.cached_property
    def image(self) -> tuple[int, ...] | None:
        """Channels, height and width, if the observation is an image."""
        return _image_shape(self.observation_space)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.image or (self.observation_size,)

    @property
    def observation_type(self) -> type[np.generic]:
        return np.uint8 if self.image else np.float32

    @property
    def kind(self) -> ActionKind:
        return "discrete" if self.discrete else "continuous"

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)

    @property
    def continuous(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Box)

    @property
    def action_size(self) -> int:
        """The number of choices, or of continuous dimensions."""
        return gym.spaces.flatdim(self.action_space)

    @property
    def action_width(self) -> int:
        """How many numbers one action is stored as."""
        return 1 if self.discrete else self.action_size

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest action on each axis. Discrete actions count from 0, whatever their `start`."""
        if isinstance(self.action_space, gym.spaces.Discrete):
            return np.zeros(1, np.float32), np.full(1, self.action_size - 1, np.float32)
        return self.action_space.low.astype(np.float32).ravel(), self.action_space.high.astype(np.float32).ravel()

    @property
    def bounded_axes(self) -> NDArray[np.bool_]:
        """Which axes of the action have two real bounds. Some environments write float32's largest for none."""
        return np.asarray(np.abs(self.bounds).max(axis=0) < _NO_BOUND)

    @property
    def has_huge_bounds(self) -> bool:
        """Whether a bound is finite and yet stands for none."""
        space = self.action_space
        return isinstance(space, gym.spaces.Box) and any(
            (np.isfinite(bound) & (np.abs(bound.astype(np.float64)) >= _NO_BOUND)).any()
            for bound in (space.low, space.high)
        )

    def random_actions(self, env: gym.Env[Any, Any], seed: int) -> gym.Space[Any]:
        """Returns a space to sample from. Gymnasium draws from a unit distribution where a bound is infinite."""
        space = env.action_space
        if isinstance(space, gym.spaces.Box) and self.has_huge_bounds:
            low, high = (
                np.where(np.abs(one) < _NO_BOUND, one, np.copysign(np.inf, one)) for one in (space.low, space.high)
            )
            space = gym.spaces.Box(low, high, dtype=space.dtype.type)
        space.seed(seed)
        return space

    def require_bounds(self) -> None:
        if not self.bounded_axes.all():
            raise InputError(f"a squashed policy needs finite bounds, not {self.action_space}.")

    def action_mask(self, env: gym.Env[Any, Any], info: dict[str, Any]) -> Any:
        """Returns the mask that goes with the observation which the environment has just given, or None."""
        return None

    def encode(self, observation: Any, action_mask: Any = None) -> Any:
        """An observation as a vector, with discrete parts one-hot, or as an image with its channels first."""
        space = self.observation_space
        if self.image:
            image = np.asarray(observation)
            if image.shape not in (self.image, space.shape):
                _check_shapes(space, image)
                image = image.reshape(space.shape or ())
            return image if image.shape == self.image else np.atleast_3d(image).transpose(2, 0, 1)
        if type(space) is gym.spaces.Box:
            if getattr(observation, "shape", None) != space.shape:
                _check_shapes(space, observation)
            return np.ravel(observation)
        _check_shapes(space, observation)
        return gym.spaces.flatten(space, observation)

    def decode(self, action: Floats) -> Any:
        """A stored action as the environment takes it."""
        space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return int(action[0]) + int(space.start)
        decoded = action.astype(space.dtype).reshape(space.shape)
        if space.dtype != np.float32:
            # A float64 bound rounds to a float32 just outside it.
            low, high = (bound.reshape(space.shape) for bound in self.bounds)
            decoded = np.where(decoded == low, space.low, np.where(decoded == high, space.high, decoded))
        return decoded


def _parts(space: gym.Space[Any], path: str = "") -> Iterator[tuple[str, gym.Space[Any]]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, part in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from _parts(part, f"{path}[{key!r}]")
    else:
        yield path, space


def _has_fixed_size(space: gym.Space[Any]) -> bool:
    try:
        gym.spaces.flatdim(space)
    except (NotImplementedError, ValueError):
        return False
    return True


def _check_shapes(space: gym.Space[Any], observation: Any, path: str = "") -> None:
    """NumPy would broadcast or rearrange another shape in silence. A flat one and axes of length 1 do no harm."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, part in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            _check_shapes(part, observation[key], f"{path}[{key!r}]")
    elif space.shape is not None and (shape := np.shape(observation)) != space.shape:
        given, declared = ([size for size in one if size != 1] for one in (shape, space.shape))
        if math.prod(given) != math.prod(declared) or (given != declared and min(len(given), len(declared)) > 1):
            raise InputError(
                f"it returned an observation{path} of size {math.prod(given)} and shape {shape}, "
                f"but its space is {space}."
            )


def _image_shape(space: gym.Space[Any]) -> tuple[int, ...] | None:
    if not (isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)):
        return None
    shape = (*space.shape, 1)[:3]
    shape = (shape[2], *shape[:2]) if shape[2] < shape[0] else shape
    return shape if min(shape[1:]) >= _SMALLEST_IMAGE else None


def _has_images(space: gym.Space[Any]) -> bool:
    boxes = (part for _, part in _parts(space) if isinstance(part, gym.spaces.Box))
    return any(len(box.shape) > 1 and gym.spaces.flatdim(box) >= 64 * 64 for box in boxes)
