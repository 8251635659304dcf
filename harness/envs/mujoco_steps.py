"""Native steps for the PPO paper's seven MuJoCo tasks: physics by `mj_step`, the rest as Gymnasium documents it."""

from math import cos, sin, sqrt
from pathlib import Path
from typing import Any

import llvmlite.binding
import mujoco
import numba
import numpy as np

from harness.envs.jit import kernel
from harness.envs.simulation import Doubles, NativeStep, Simulation
from harness.envs.spaces import Floats

f32 = np.float32
_mj_step: Any = numba.types.ExternalFunction("mj_step", numba.void(numba.intp, numba.intp))


def link_mujoco() -> bool:
    """Lets kernels call the very library that the `mujoco` package has loaded. False if it is not to be found."""
    libraries = sorted(Path(mujoco.__file__).parent.glob("libmujoco.*"))
    if libraries:
        llvmlite.binding.load_library_permanently(str(libraries[0]))
    return bool(libraries)


def view_of(env: Any) -> Simulation:
    data = env.data
    arrays = data.qpos, data.qvel, data.ctrl, data.qfrc_constraint, data.xpos, data.site_xpos
    return Simulation(*arrays, env.model._address, data._address, env.frame_skip, env.dt)


@kernel
def _simulate(sim: Simulation, action: Floats) -> tuple[float, np.float32]:
    """Returns the forward speed and the sum of the squared actions."""
    start, effort = sim.qpos[0], f32(0)
    for i in range(len(action)):
        sim.ctrl[i] = action[i]
        effort += action[i] * action[i]
    for _ in range(sim.substeps):
        _mj_step(sim.model, sim.data)
    return (sim.qpos[0] - start) / sim.dt, effort


@kernel
def _observe(positions: Doubles, velocities: Doubles, top_speed: float, observation: Floats) -> None:
    for i in range(len(positions)):
        observation[i] = positions[i]
    for i in range(len(velocities)):
        observation[len(positions) + i] = min(max(velocities[i], -top_speed), top_speed)


@kernel
def half_cheetah(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    speed, effort = _simulate(sim, action)
    _observe(sim.qpos[1:], sim.qvel, np.inf, observation)
    return speed - float(f32(0.1) * effort), False


@kernel
def swimmer(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    speed, effort = _simulate(sim, action)
    _observe(sim.qpos[2:], sim.qvel, np.inf, observation)
    return speed - float(f32(1e-4) * effort), False


@kernel
def hopper(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    speed, effort = _simulate(sim, action)
    _observe(sim.qpos[1:], sim.qvel, 10.0, observation)
    healthy = sim.qpos[1] > 0.7 and abs(sim.qpos[2]) < 0.2
    for values in (sim.qpos[2:], sim.qvel):
        for value in values:
            healthy &= abs(value) < 100
    return speed + healthy - float(f32(1e-3) * effort), not healthy


@kernel
def walker(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    speed, effort = _simulate(sim, action)
    _observe(sim.qpos[1:], sim.qvel, 10.0, observation)
    healthy = 0.8 < sim.qpos[1] < 2 and abs(sim.qpos[2]) < 1
    return speed + healthy - float(f32(1e-3) * effort), not healthy


@kernel
def reacher(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    _, effort = _simulate(sim, action)
    fingertip, target = sim.bodies[3], sim.bodies[4]
    for i in range(2):
        observation[i], observation[2 + i] = cos(sim.qpos[i]), sin(sim.qpos[i])
        observation[4 + i], observation[6 + i] = sim.qpos[2 + i], sim.qvel[i]
        observation[8 + i] = fingertip[i] - target[i]
    distance = sqrt((fingertip[0] - target[0]) ** 2 + (fingertip[1] - target[1]) ** 2 + (fingertip[2] - target[2]) ** 2)
    return -distance - float(effort), False


@kernel
def inverted_pendulum(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    _simulate(sim, action)
    _observe(sim.qpos, sim.qvel, np.inf, observation)
    upright = abs(sim.qpos[1]) <= 0.2
    return 1.0 * upright, not upright


@kernel
def inverted_double_pendulum(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    _simulate(sim, action)
    _observe(sim.qpos[:1], sim.qvel, 10.0, observation[4:])
    observation[0], observation[8] = sim.qpos[0], min(max(sim.constraint_force[0], -10), 10)
    for i in (1, 2):
        observation[i], observation[2 + i] = sin(sim.qpos[i]), cos(sim.qpos[i])
    x, _, height = sim.sites[0]
    fallen = height <= 1
    distance_cost = 0.01 * x**2 + (height - 2) ** 2
    speed_cost = 1e-3 * sim.qvel[1] ** 2 + 5e-3 * sim.qvel[2] ** 2
    return (0.0 if fallen else 10.0) - distance_cost - speed_cost, fallen


MUJOCO_STEPS: dict[str, NativeStep] = {
    "HalfCheetah-v5": half_cheetah,
    "Hopper-v5": hopper,
    "InvertedDoublePendulum-v5": inverted_double_pendulum,
    "InvertedPendulum-v5": inverted_pendulum,
    "Reacher-v5": reacher,
    "Swimmer-v5": swimmer,
    "Walker2d-v5": walker,
}
