"""Finding the line of the user's code that a note is about."""

import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from harness.registry.fingerprint import is_users


def traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the function. On the stack, this marks where the compiler's frames end and the function's begin."""
    return function(*args, **kwargs)


def passed_on(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a call that the compiler had intercepted. On the stack, this marks where the function's frames go on."""
    return function(*args, **kwargs)


def is_compilers(frame: FrameType) -> bool:
    """Whether the frame runs the compiler's own code. A `Program` that another calls is part of that one's function."""
    module = str(frame.f_globals.get("__name__"))
    return module.startswith(f"{__package__}.") and module != f"{__package__}.program"


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line of the user's from this frame outwards, within the traced function."""
    while frame and frame.f_code is not traced.__code__:
        if line := _line(frame, frame.f_lineno):
            return line
        frame = frame.f_back
    return None


def users_line_in(error: BaseException) -> str | None:
    """The last line of the user's that the error passed."""
    lines = [_line(frame, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    return next(filter(None, reversed(lines)), None)


def first_line(function: Any) -> str | None:
    """Where the function is defined, if it is the user's."""
    code = getattr(function, "__code__", None)
    return _spell(code.co_filename, code.co_firstlineno) if code and is_users(function.__module__) else None


def _line(frame: FrameType, number: int) -> str | None:
    filename = frame.f_code.co_filename
    return _spell(filename, number) if filename != "<string>" and is_users(frame.f_globals.get("__name__")) else None


def _spell(filename: str, number: int) -> str:
    # Without the folder, so that a record is the same wherever its trial ran.
    return f"{Path(filename).name}, line {number}"
