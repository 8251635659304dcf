"""Networks: descriptions of the layers between an observation and an agent's heads."""

from harness.nn.networks.base import Network
from harness.nn.networks.lstm import LSTM
from harness.nn.networks.stock import CNN, MLP

__all__ = ["CNN", "LSTM", "MLP", "Network"]
