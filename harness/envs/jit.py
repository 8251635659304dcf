"""numba's decorator with the project's settings, and with the types that numba's own lacks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles on first use and keeps the result on disk.

    numba notices edits to the function's own file only, so a kernel calls those of other files by pointer.
    """
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def vectorized_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums. NaN and infinity still behave, so divergence shows."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})(function))
