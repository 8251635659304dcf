"""The global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from harness.registry.trial import derive_seed


class GlobalGenerators:
    """Users' code and compiled functions may draw from these."""

    def state_dict(self) -> dict[str, Any]:
        return {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])


@contextmanager
def global_generators(seed: int, purpose: str) -> Iterator[None]:
    """Seeds them, and afterwards puts them back as they were."""
    before = GlobalGenerators().state_dict()
    random.seed(derive_seed(seed, purpose, "python"))
    np.random.seed(derive_seed(seed, purpose, "numpy"))
    torch.default_generator.manual_seed(derive_seed(seed, purpose, "torch"))
    try:
        yield
    finally:
        GlobalGenerators().load_state_dict(before)
