"""Reading an episode's metrics from the `info` of its steps.

It imports only the standard library, so that a script in another virtual environment can read them in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

EARLIER_INFOS = "earlier_infos"
"""Where an action was repeated, this key of `info` has that of each step before the last."""


class NotANumberError(TypeError):
    pass


class Reading(NamedTuple):
    """The metrics of one episode."""

    values: tuple[float, ...]
    """A value for each metric, or NaN where the episode gave no finite one."""
    info_keys: tuple[str, ...]
    """The keys that its steps' `info` had."""


class EpisodeMetrics:
    """The metrics of the episode in progress. Each is a key, with "last" or "sum"."""

    def __init__(self, metrics: Sequence[tuple[str, str]]) -> None:
        self._metrics = [(key, reduce == "sum") for key, reduce in metrics]
        self.reset()

    def reset(self) -> None:
        self._values: list[float | None] = [None] * len(self._metrics)
        self._info_keys: set[Any] = set()

    def add(self, info: Mapping[str, Any] | None) -> None:
        """Takes one step's `info`. A step that lacks a key, or has None for it, leaves that metric as it was."""
        if not info:
            return
        for earlier in info.get(EARLIER_INFOS, ()):
            self.add(earlier)
        self._info_keys.update(info)
        self._info_keys.discard(EARLIER_INFOS)
        for place, (key, is_sum) in enumerate(self._metrics):
            if (given := info.get(key)) is not None:
                value, before = as_number(key, given), self._values[place]
                self._values[place] = before + value if is_sum and before is not None else value

    def reading(self) -> Reading:
        values = (value if value is not None and math.isfinite(value) else math.nan for value in self._values)
        return Reading(tuple(values), tuple(sorted(map(str, self._info_keys))))

    def state_dict(self) -> dict[str, Any]:
        return {"values": list(self._values), "info_keys": list(self.reading().info_keys)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._values, self._info_keys = list(state["values"]), set(state["info_keys"])


def as_number(key: str, given: Any) -> float:
    """Returns a boolean, a number, or an array or tensor of one element, as a float."""
    with suppress(TypeError, ValueError, RuntimeError):
        value = given.item() if hasattr(given, "item") else given
        if not isinstance(value, (str, bytes)):  # `float` would parse those
            return float(value)
    shown = " ".join(repr(given).split())[:60]
    raise NotANumberError(f"a metric is one number or boolean, but info[{key!r}] is {shown}.")
