"""The rollout loop in numba: a network's forward pass, the choice of an action, a step, and the record of it."""

import functools
from typing import Any, cast

import numba
import numpy as np
from numba.experimental import structref
from numpy.typing import NDArray

from harness.envs.jit import cached, floats_at, kernel, vectorized_kernel
from harness.envs.simulation import NATIVE_STEP, SIMULATION, Simulation
from harness.envs.spaces import Floats

f32 = np.float32

# A row of a network's table is its kind, its input and output sizes, and the addresses of up to three tensors.
NORMALIZE, LINEAR, TANH, RELU = range(4)
# How a call ends.
GOING_ON, EPISODE_ENDED, BAD_ACTION, BAD_STEP = range(4)

_types: Any = numba.types
_VECTOR, _MATRIX = _types.float32[::1], _types.float32[:, ::1]
_RNG = _types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_RULE, _STEP = _types.FunctionType(_types.float64(_VECTOR, _VECTOR, _RNG, _VECTOR)), _types.FunctionType(NATIVE_STEP)
_FIELDS = {
    "layers": _types.int64[:, ::1],
    "scratch": _MATRIX,
    "settings": _VECTOR,
    "rng": _RNG,
    "squash": _types.boolean,
    "ranges": _types.float64[:, ::1],  # for each axis of the action: centre, half-width, lowest, highest
    "sim": SIMULATION,
    "time_limit": _types.int64,
    "current": _VECTOR,  # the observation to act on
    "outgoing": _VECTOR,  # the action as the environment gets it
    "episode": _types.float64[::1],  # its return and length so far
    "rows": _types.Tuple((_MATRIX, _MATRIX, _VECTOR, _MATRIX, _VECTOR, _VECTOR, _VECTOR, _VECTOR)),
}


@structref.register
class _StateType(_types.StructRef):  # type: ignore[misc]
    pass


class State(structref.StructRefProxy):
    """One actor's memory, as a single object, since numba takes microseconds to unpack each argument."""


structref.define_boxing(_StateType, State)
_STATE = _StateType([("rule", _RULE), ("step", _STEP), *_FIELDS.items()])


def new_state(rule: Any, step: Any, **fields: Any) -> State:
    state: State = _constructor()(rule, step, tuple(fields[name] for name in _FIELDS))
    return state


def load_kernels() -> None:
    """Compiles the loop, or loads it from numba's cache, ahead of its first use."""
    _constructor()
    for function, arguments in ((play, (_types.int64,) * 2), (decide, (_types.int64,))):
        cast(Any, function).compile((_STATE, *arguments))


@functools.cache
def _constructor() -> Any:
    # By its signature, which is what turns the two functions into pointers.
    construct = cached(_construct)
    construct.compile(_STATE(_RULE, _STEP, _types.Tuple(tuple(_FIELDS.values()))))
    construct.disable_compile()
    return construct


def _construct(rule: Any, step: Any, values: Any) -> Any:
    s: Any = structref.new(_STATE)  # type: ignore[call-arg]
    s.rule, s.step = rule, step
    s.layers, s.scratch, s.settings, s.rng, s.squash, s.ranges = values[:6]
    s.sim, s.time_limit, s.current, s.outgoing, s.episode, s.rows = values[6:]
    return s


@kernel
def no_rule(output: Floats, settings: Floats, rng: np.random.Generator, action: Floats) -> float:
    """Fills the field of an actor whose rule runs in Python."""
    return np.nan


@kernel
def no_step(sim: Simulation, action: Floats, observation: Floats) -> tuple[float, bool]:
    """Fills the field of an actor whose environment runs in Python."""
    return np.nan, True


@vectorized_kernel
def _tanh(x: np.float32) -> np.float32:
    """The same rational function as in compiled updates; unlike libm's, it vectorises."""
    h = f32(0.5) * (f32(9) if x > 9 else f32(-9) if x < -9 else x)
    s = h * h
    p = h * (f32(1) + s * (f32(2 / 15) + s * (f32(2 / 585) + s * f32(4 / 225225))))
    q = f32(1) + s * (f32(7 / 15) + s * (f32(1 / 39) + s * (f32(2 / 6435) + s * f32(1 / 2027025))))
    return f32(2) * p * q / (p * p + q * q)


@vectorized_kernel
def forward(layers: NDArray[np.int64], scratch: Floats, observation: Floats) -> Floats:
    x: Floats = scratch[0]
    y, size = scratch[1], len(observation)
    for i in range(size):
        x[i] = observation[i]
    for layer in range(len(layers)):
        kind, inputs, size = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        first, second = floats_at(layers[layer, 3]), floats_at(layers[layer, 4])
        if kind == LINEAR:
            for i in range(size):
                total = second[i]
                for j in range(inputs):
                    total += first[i * inputs + j] * x[j]
                y[i] = total
            x, y = y, x
        elif kind == TANH:
            for i in range(size):
                x[i] = _tanh(x[i])
        elif kind == RELU:
            for i in range(size):
                x[i] = f32(0) if x[i] < 0 else x[i]
        else:
            limit = floats_at(layers[layer, 5])[0]
            for i in range(size):
                value = (x[i] - first[i]) * second[i]
                x[i] = limit if value > limit else -limit if value < -limit else value
    return x[:size]


@kernel
def _finite(values: Floats) -> bool:
    finite = True
    for i in range(len(values)):
        finite &= np.isfinite(values[i])
    return finite


@kernel
def send(state: Any, row: int) -> int:
    """Fits the row's action to the environment's bounds."""
    action, ranges, outgoing = state.rows[1][row], state.ranges, state.outgoing
    for i in range(len(action)):
        value = np.float64(action[i])
        value = ranges[i, 0] + ranges[i, 1] * (np.tanh(value) if state.squash else value)
        outgoing[i] = min(max(value, ranges[i, 2]), ranges[i, 3])
    return GOING_ON if _finite(action) else BAD_ACTION


@kernel
def decide(state: Any, row: int) -> int:
    output = forward(state.layers, state.scratch, state.current)
    if not _finite(output):
        return BAD_ACTION
    state.rows[7][row] = state.rule(output, state.settings, state.rng, state.rows[1][row])
    return send(state, row)


@kernel
def record(state: Any, row: int, reward: float, terminated: bool, truncated: bool) -> int:
    """Completes a row whose action and next observation are in place."""
    observation, _, rewards, next_observation, terminations, truncations, cuts, _ = state.rows
    current = state.current
    for i in range(len(current)):
        observation[row, i], current[i] = current[i], next_observation[row, i]
    rewards[row], terminations[row], truncations[row] = reward, terminated, truncated and not terminated
    cuts[row] = terminated or truncated
    if not (np.isfinite(rewards[row]) and _finite(current)):
        return BAD_STEP
    state.episode[0] += reward
    state.episode[1] += 1
    return EPISODE_ENDED if terminated or truncated else GOING_ON


@kernel
def play(state: Any, row: int, stop: int) -> tuple[int, int]:
    """Fills rows until `stop` or the episode's end. Returns the next row and how the last one ended."""
    outcome = GOING_ON
    while row < stop and outcome == GOING_ON:
        outcome = decide(state, row)
        if outcome == GOING_ON:
            reward, terminated = state.step(state.sim, state.outgoing, state.rows[3][row])
            outcome = record(state, row, reward, terminated, state.episode[1] + 1 >= state.time_limit)
        row += 1
    return row, outcome
