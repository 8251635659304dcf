"""Optimisers: the hyperparameter that names one, those that compile, and the adapter of `torch.optim`'s others."""

from harness.nn.optimizers.adam import Adam
from harness.nn.optimizers.base import BaseOptimizer
from harness.nn.optimizers.config import Optimizer
from harness.nn.optimizers.flat import flat_gradient, flatten_weights
from harness.nn.optimizers.gradient_method import GradientMethod, OptimizerOrName

__all__ = [
    "Adam",
    "BaseOptimizer",
    "GradientMethod",
    "Optimizer",
    "OptimizerOrName",
    "flat_gradient",
    "flatten_weights",
]
