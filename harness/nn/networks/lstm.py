"""The description of an LSTM layer, which can follow any network."""

from harness.nn.recurrence import Recurrence
from harness.registry.config import Config, Count


class LSTM(Config):
    """An LSTM layer after the network. Its hidden state starts each episode as zeros."""

    cells: Count = 64
    """The size of its hidden state."""
    span: Count = 16
    """The most steps that gradients go back through."""

    def layer(self, inputs: int) -> Recurrence:
        """Returns a new layer for feature vectors of this width."""
        return Recurrence(inputs, self.cells, self.span)
