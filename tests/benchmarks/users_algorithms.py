"""A network as a user would write it, from public names alone."""

from torch import nn

from harness import LSTM, Network


class Block(nn.Sequential):
    def forward(self, features):
        return features + super().forward(features)


class Residual(Network):
    """It has the matrices of the stock 64-64 network, so it adds no arithmetic but its LayerNorms."""

    width: int = 64

    def build(self, shape):
        block = Block(nn.LayerNorm(self.width), nn.Linear(self.width, self.width), nn.ReLU())
        return nn.Sequential(nn.Linear(shape[0], self.width), block, nn.LayerNorm(self.width))


class GRU(LSTM):
    def build(self, inputs):
        return nn.GRU(inputs, self.cells)
