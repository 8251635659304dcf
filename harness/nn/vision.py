"""The layers that see images, which are the ones worth a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_ROWS_IN_CACHE = 64


class Vision(nn.Sequential):
    """Layers that take uint8 images, channels first.

    On another device it sends its weights there for each batch. So the one copy of them stays in the CPU's memory,
    where optimisers, actors and other workers find it.
    """

    device = "cpu"

    def learn_on(self, device: str) -> None:
        """Has training batches run on that device. A trial calls this on each of its agent's modules that has it."""
        torch.backends.cudnn.deterministic = True
        self.device = device

    def forward(self, images: Tensor) -> Tensor:
        is_acting = len(images) < _ROWS_IN_CACHE and not torch.is_grad_enabled()
        if self.device == "cpu" or is_acting:
            layers: Callable[[Tensor], Tensor] = super().forward
            return torch.cat([layers(_floats(some)) for some in images.split(_ROWS_IN_CACHE)])
        features = _floats(images.to(self.device))
        for layer in self:
            weights = {name: weight.to(self.device) for name, weight in layer.named_parameters()}
            features = torch.func.functional_call(layer, weights, features)
        return features.cpu()


def _floats(images: Tensor) -> Tensor:
    # Convolutions are faster with the channels last in memory.
    return images.to(torch.float32, memory_format=torch.channels_last).mul_(1 / 255)
