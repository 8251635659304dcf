"""numba's decorator with the project's settings, and with the types that numba's own lacks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles on first use and keeps the result on disk.

    numba notices edits to the function's own file only, so a kernel calls those of other files by pointer.
    """
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def vectorized_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums. NaN and infinity still behave, so divergence shows."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})(function))


def _floats_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float32)(address), generate


floats_at = cast(Callable[[int], Any], intrinsic(_floats_at))
"""Within a kernel, the float32 memory at an address, such as a tensor's."""
