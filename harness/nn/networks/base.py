"""What every network is: a description of the layers between an observation and an agent's heads."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import nn

from harness.envs.observations import Part
from harness.envs.spaces import Spaces
from harness.nn.networks.layers import (
    OnConcatenation,
    OnStateAndAction,
    SplitObservation,
    feature_width,
    initialized,
    unpacked,
)
from harness.nn.networks.vision import Vision
from harness.registry.config import Config
from harness.registry.errors import InputError, explain

Shape = tuple[int, ...] | dict[str, tuple[int, ...]]


class Network(Config):
    """The layers that turn observations into feature vectors. Subclass it and write `build`; agents add the heads."""

    flatten: ClassVar[bool] = False
    """Whether `build` is always given the shape (n,), with images and the parts of a `Dict` in one flat vector."""
    _users_write_build: ClassVar[bool] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        for name in sorted(cls.model_fields.keys() & vars(Network).keys()):
            raise InputError(f"The field {cls.__name__}.{name} would hide Network.{name}. Give it another name.")

    @abstractmethod
    def build(self, shape: Any) -> nn.Module:
        """Returns a new module from a batch of inputs to a batch of feature vectors.

        `shape` is that of one input: (n,), (channels, height, width), or a dict of those. Inputs are float32.
        """

    def feature_extractor(self, spaces: Spaces) -> tuple[nn.Module, int]:
        """Returns a new module from stored observations to feature vectors, and the width of those."""
        module, dtype = self._trunk(spaces), torch.uint8 if spaces.image else torch.float32
        return module, self._feature_width(module, self._input_shape(spaces), spaces.observation_shape, dtype)

    def with_head(self, spaces: Spaces, outputs: int, gain: float = 1) -> nn.Sequential:
        """Returns a new module from stored observations to `outputs` numbers: the features and a linear layer."""
        module, width = self.feature_extractor(spaces)
        return nn.Sequential(*unpacked(module), self.linear_head(width, outputs, gain))

    def with_action(
        self, spaces: Spaces, action_size: int, outputs: int = 1, *, features: int | None = None
    ) -> nn.Module:
        """Returns a new module that is called with stored observations and action vectors, as a critic is.

        An action joins a vector observation at the input. It joins an image or a dict after the features, and an MLP
        follows. With `features`, the module takes feature vectors of that width in place of observations.
        """
        if features is not None:
            return OnConcatenation(*self.mlp_head(features + action_size, outputs))
        shape = self._input_shape(spaces)
        if spaces.image or isinstance(shape, dict) or len(shape) > 1:
            module, width = self.feature_extractor(spaces)
            return OnStateAndAction(module, self.with_action(spaces, action_size, outputs, features=width))
        module = self._build(joint := (shape[0] + action_size,))
        head = self.linear_head(self._feature_width(module, joint, joint, torch.float32), outputs)
        layers = OnConcatenation(*unpacked(module), head)
        layers.mask_size = spaces.mask_size
        return layers

    def linear_head(self, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
        """Returns an output layer for feature vectors. It is orthogonal, or follows a stock network's `init`."""
        return initialized(nn.Linear(inputs, outputs), "orthogonal", gain)

    def mlp_head(
        self, inputs: int, outputs: int, gain: float = 1, *, hidden: tuple[int, ...] | None = None
    ) -> nn.Sequential:
        """Returns hidden layers and an output layer for feature vectors.

        A stock network makes them like its own hidden layers. For any other they have ReLUs, and 256 units by default.
        """
        layers = nn.Sequential()
        for size in (256,) if hidden is None else hidden:
            layers.extend([initialized(nn.Linear(inputs, size), "orthogonal", math.sqrt(2)), nn.ReLU()])
            inputs = size
        return layers.append(self.linear_head(inputs, outputs, gain))

    def without_last_layer(self) -> tuple["Network", tuple[int, ...]]:
        """Returns a trunk, and the `hidden` of an `mlp_head` that makes it whole. Only stock networks come apart."""
        return self, ()

    def input_parts(self, spaces: Spaces) -> tuple[Part, ...]:
        """Returns the vectors and images that this network is given, each with its columns in the flat observation."""
        size = spaces.observation_size - spaces.mask_size
        return (Part("", 0, size, (size,)),) if self.flatten else spaces.parts

    def _input_shape(self, spaces: Spaces) -> Shape:
        parts = self.input_parts(spaces)
        return {part.name: part.shape for part in parts} if parts[0].name else parts[0].shape

    def _trunk(self, spaces: Spaces) -> nn.Module:
        shape = self._input_shape(spaces)
        module = self._build(shape)
        if spaces.image:
            return Vision(*([nn.Flatten()] if self.flatten else []), *unpacked(module))
        if shape == spaces.observation_shape:
            return module
        return nn.Sequential(SplitObservation(self.input_parts(spaces)), *unpacked(module))

    def _build(self, shape: Shape) -> nn.Module:
        try:
            module = self.build(shape)
        except InputError:
            raise
        except Exception as error:
            raise self._unfit(shape, f"failed: {explain(error)}") from error
        if not isinstance(module, nn.Module):
            raise self._unfit(shape, f"returned a {type(module).__name__}, and not a torch module")
        return module

    def _feature_width(self, module: nn.Module, shape: Shape, stored: tuple[int, ...], dtype: torch.dtype) -> int:
        try:
            return feature_width(module, stored, dtype)
        except Exception as error:
            raise self._unfit(shape, f"gave a module that failed on a batch of zeros: {explain(error)}") from error

    def _unfit(self, shape: Shape, fault: str) -> InputError:
        is_vector = isinstance(shape, tuple) and len(shape) == 1
        hint = "" if is_vector else " A network of flat vectors sets the class variable `flatten = True`."
        return InputError(f"{type(self).__name__}.build({shape}) {fault.rstrip('.')}.{hint}")
