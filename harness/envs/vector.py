"""A user's Gymnasium `VectorEnv`, with the differences between its autoreset modes taken out."""

import copy
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from harness.envs.vector_metrics import VectorMetrics
from harness.envs.wrapper_statistics import layers
from harness.registry.errors import InputError

Vector = VectorEnv[Any, Any, Any]
Observed = tuple[Any, dict[str, Any]]
"""One sub-environment's observation, and an info that holds its action mask and its metrics, if it has any."""
_MODES = (
    'Set `metadata["autoreset_mode"]` to `AutoresetMode.SAME_STEP` if the step that ends an episode also resets, as '
    'in Stable-Baselines3, and give the last observation in `info["final_obs"]`; to `NEXT_STEP` if the step after it '
    'does nothing but reset; or to `DISABLED` if `reset` takes `options={"reset_mask": ...}`.'
)


class SubStep(NamedTuple):
    """What one step of the vector was for one of its sub-environments."""

    reached: Observed | None
    """Where its action led. It is None if the step was spent on a reset, and the action ignored."""
    reward: float
    terminated: bool
    truncated: bool
    restart: Observed | None
    """The start of a new episode, if one has begun."""


class SubEnvs:
    def __init__(self, vector: Vector, metric_keys: Collection[str] = ()) -> None:
        self.vector, self._core = vector, vector.unwrapped
        self._metrics = VectorMetrics(self._core, metric_keys) if metric_keys else None
        mode = getattr(self._core, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        if mode is None:
            raise InputError(f"it is a VectorEnv that does not say how it resets. {_MODES}")
        self._mode, self._is_stock = AutoresetMode(mode), type(self._core) in (SyncVectorEnv, AsyncVectorEnv)
        # Others may ignore `reset_mask`, and reset every sub-environment.
        resets_at_once = self._is_stock and vector is self._core and self._mode == AutoresetMode.NEXT_STEP
        self._resets_by_mask = self._mode == AutoresetMode.DISABLED or resets_at_once
        self._is_resetting = np.zeros(vector.num_envs, bool)
        self._has_mask_method = hasattr(self._core, "action_masks") or self._sub_envs_have("action_masks")
        if self._has_mask_method and self._mode == AutoresetMode.SAME_STEP:
            raise InputError(
                "with same-step autoreset, `action_masks()` cannot give the mask of an episode's last observation. "
                'Choose another autoreset mode, or put the mask in `info["action_mask"]`.'
            )
        if self._sub_envs_have("obs_rms") or any(hasattr(layer, "obs_rms") for layer in vector_layers(vector)):
            raise InputError(
                "the statistics of NormalizeObservation cannot be carried from a VectorEnv to evaluation. "
                "Leave it out, and set the algorithm's `normalize_observations`."
            )

    def _sub_envs_have(self, attribute: str) -> bool:
        return self._is_stock and any(self._core.call("has_wrapper_attr", attribute))  # type: ignore[attr-defined]

    def reset(self, seeds: Sequence[int] | None) -> list[Observed]:
        """Only Gymnasium's own vectors are known to take a seed for each sub-environment. Others get the first."""
        seed: Any = seeds and (list(seeds) if self._is_stock else seeds[0])
        self._is_resetting[:] = False
        return self._split(*self.vector.reset(seed=seed))

    def step(self, actions: Sequence[Any]) -> list[SubStep]:
        vector, space = self.vector, self.vector.single_action_space
        room: Any = create_empty_array(space, vector.num_envs)
        batch = concatenate(space, actions, room)
        observations, rewards, terminated, truncated, info = vector.step(batch)
        reached: list[Any] = self._split(observations, info)
        ended, restarts = np.logical_or(terminated, truncated), list[Any]([None] * vector.num_envs)
        # Read before any reset, which may write into the same arrays.
        metrics = self._metrics.split(info, ended & (self._mode == AutoresetMode.SAME_STEP)) if self._metrics else []
        if self._mode == AutoresetMode.SAME_STEP:
            for number in np.flatnonzero(ended).tolist():
                last = self._last_observation(info, number), _mask_in(info.get("final_info", {}), number)
                reached[number], restarts[number] = last, reached[number]
        elif not self._resets_by_mask:
            # A wrapper may have added to the rewards.
            is_paid = np.ravel(rewards) != 0 if vector is self._core else False
            if (self._is_resetting & (ended | is_paid)).any():
                raise InputError(f"it declares next-step autoreset, but that step gave a reward or an end. {_MODES}")
            for number in np.flatnonzero(self._is_resetting).tolist():
                reached[number], restarts[number] = None, reached[number]
            self._is_resetting = ended
        elif ended.any():
            starts = self._split(*vector.reset(options={"reset_mask": ended.copy()}))
            restarts = [start if has_ended else None for start, has_ended in zip(starts, ended, strict=True)]
        for number, own in enumerate(metrics):
            reached[number] = reached[number] and (reached[number][0], own | reached[number][1])
        flags = (np.asarray(one, bool).tolist() for one in (terminated, truncated))
        return list(map(SubStep, reached, np.asarray(rewards, float).reshape(len(reached)).tolist(), *flags, restarts))

    def _last_observation(self, info: dict[str, Any], number: int) -> Any:
        if "final_obs" not in info:
            raise InputError('with same-step autoreset, a VectorEnv gives the last observation in `info["final_obs"]`.')
        return info["final_obs"][number]

    def _split(self, observations: Any, info: dict[str, Any]) -> list[Observed]:
        core: Any = self._core
        if self._has_mask_method:
            info = {"action_mask": core.call("action_masks") if self._is_stock else core.action_masks()}
        # Copied, since a vector may write the next ones into the same arrays.
        rows = copy.deepcopy(list(iterate(self.vector.observation_space, observations)))
        return [(observation, _mask_in(info, number)) for number, observation in enumerate(rows)]


class FirstSubEnv(gym.Env[Any, Any]):
    """A vector's first sub-environment, for evaluation and whatever else needs one. The others take its actions."""

    def __init__(self, vector: Vector) -> None:
        self.vector, self.metadata, self.render_mode = vector, vector.metadata, vector.render_mode
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space
        self.metric_keys: Collection[str] = ()
        """The keys of `info` whose values its steps pass on."""

    @functools.cached_property
    def sub_envs(self) -> SubEnvs:
        return SubEnvs(self.vector, self.metric_keys)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Observed:
        return self.sub_envs.reset(None if seed is None else [seed] * self.vector.num_envs)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reached, reward, terminated, truncated, _ = self.sub_envs.step([action] * self.vector.num_envs)[0]
        assert reached is not None, "an episode that has ended is followed by a reset"
        return reached[0], reward, terminated, truncated, reached[1]

    def render(self) -> Any:
        frames = self.vector.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self.vector.close()


def vector_layers(vector: Vector) -> list[Vector]:
    return [vector, *vector_layers(vector.env)] if isinstance(vector, VectorWrapper) else [vector]


def all_layers(env: gym.Env[Any, Any]) -> list[Any]:
    """Returns the wrappers and the environment. For a vector, they are its own and those of a sub-environment."""
    if not isinstance(env, FirstSubEnv):
        return layers(env)
    found: list[Any] = vector_layers(env.vector)
    if isinstance(core := env.vector.unwrapped, SyncVectorEnv):
        found += layers(core.envs[0])
    elif isinstance(core, AsyncVectorEnv):
        with core.env_fns[0]() as example:
            found += layers(example)
    return found


def _mask_in(info: dict[str, Any], number: int) -> dict[str, Any]:
    is_given = "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][number])
    return {"action_mask": copy.copy(info["action_mask"][number])} if is_given else {}
