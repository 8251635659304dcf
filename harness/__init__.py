"""Fast, seeded benchmarks and ablations of reinforcement-learning algorithms.

`__init__.pyi` lists the public names. Each is imported on first use, so that reporting never loads torch.
"""

import os

import lazy_loader

if not hasattr(os, "fork"):
    raise ImportError(
        "rl-harness forks a process for each trial, which this system cannot do. On Windows, install and run it in "
        "WSL: https://learn.microsoft.com/windows/wsl/install"
    )

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `from harness import *` must not put our `nn` in the place of torch's.
__all__ = [name for name in __all__ if name not in ("buffers", "losses", "nn")]
