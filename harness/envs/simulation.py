"""What a native step works on, and the form that each one has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from harness.envs.spaces import Floats

Doubles = NDArray[np.float64]


class Simulation(NamedTuple):
    """One environment's state. For MuJoCo these are views of the Gymnasium environment's own memory."""

    qpos: Doubles
    """Positions; for classic control, the whole state."""
    qvel: Doubles = np.zeros(0)
    ctrl: Doubles = np.zeros(0)
    constraint_force: Doubles = np.zeros(0)
    bodies: Doubles = np.zeros((0, 3))
    sites: Doubles = np.zeros((0, 3))
    model: int = 0
    data: int = 0
    substeps: int = 0
    dt: float = 0.0


NativeStep = Callable[[Simulation, Floats, Floats], tuple[float, bool]]
"""Takes an action, writes the next observation, and returns the reward and whether the episode terminated."""

SIMULATION: Any = numba.typeof(Simulation(np.zeros(0)))
NATIVE_STEP: Any = numba.types.Tuple((numba.float64, numba.boolean))(SIMULATION, numba.float32[::1], numba.float32[::1])
