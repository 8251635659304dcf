"""Taking a `VectorEnv`'s batched `info` apart, for metrics."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from harness.envs.episode_metrics import as_number
from harness.registry.errors import InputError

_OF_THE_VECTOR = ("final_obs", "final_info")


class VectorMetrics:
    def __init__(self, core: VectorEnv[Any, Any, Any], keys: Collection[str]) -> None:
        self._keys, self._size, self._add_info = keys, core.num_envs, core._add_info
        core._add_info = self._add_info_exactly  # type: ignore[method-assign]

    def _add_info_exactly(self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> dict[str, Any]:
        """Gymnasium gives a key's array the type of its first value, so that a cost of 0.5 after one of 0 is lost."""
        for key in self._keys:
            array = vector_infos.get(key)
            if isinstance(array, np.ndarray) and key in env_info and _dtype(env_info[key]) != array.dtype:
                vector_infos[key] = array.astype(np.result_type(array.dtype, _dtype(env_info[key])))
        return self._add_info(vector_infos, env_info, env_num)

    def split(self, info: Any, has_reset: Iterable[bool]) -> list[dict[str, float | None]]:
        """Returns the `info` of each sub-environment's step. Keys that are no metric's are there, with None.

        Where a sub-environment has reset within the step, its own is in `final_info`.
        """
        return [
            self._final(info, number) if reset else self._own(info, number) for number, reset in enumerate(has_reset)
        ]

    def _final(self, info: Any, number: int) -> dict[str, float | None]:
        final = self._own(info.get("final_info", {}), number)
        # Outside `final_info`, a key may be of the last step or of the reset.
        if "final_info" not in info or any(_has(info, key, number) and key not in final for key in self._keys):
            raise InputError(
                'with same-step autoreset, the metrics of an episode\'s last step must be in `info["final_info"]`. '
                "Put them there, or choose another autoreset mode."
            )
        return final

    def _own(self, info: Any, number: int) -> dict[str, float | None]:
        if isinstance(info, dict):
            keys = [key for key in info if _has(info, key, number)]
            own = {key: self._element(key, info[key], number) if key in self._keys else None for key in keys}
        else:  # a sequence, with an `info` for each
            own = {key: value if key in self._keys else None for key, value in (info[number] or {}).items()}
        return {key: None if value is None else as_number(key, value) for key, value in own.items()}

    def _element(self, key: str, values: Any, number: int) -> Any:
        try:
            if not isinstance(values, dict | str) and len(values) == self._size:
                return values[number]
        except TypeError:
            pass
        raise InputError(f"a metric has one value for each sub-environment, but info[{key!r}] is {values!r:.60}.")


def _dtype(value: Any) -> np.dtype[Any]:
    return np.asarray(value).dtype if isinstance(value, int | float | np.generic | np.ndarray) else np.dtype(object)


def _has(info: dict[Any, Any], key: Any, number: int) -> bool:
    is_mask = str(key).startswith("_") and str(key)[1:] in info
    return (
        key in info and key not in _OF_THE_VECTOR and not is_mask and (f"_{key}" not in info or info[f"_{key}"][number])
    )
