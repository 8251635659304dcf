"""Recognising where `torch.distributions` reads a value only to raise an error if it is false."""

import sys
from types import FrameType

from torch.distributions import Distribution

from harness.compiler.lines import is_compilers, users_line
from harness.compiler.lowering.statements import Error


def validation_error() -> Error | None:
    """The error that guards the value now being read, if a distribution is validating its parameters or a sample."""
    frame: FrameType | None = sys._getframe()
    while frame and is_compilers(frame):
        frame = frame.f_back
    if not frame or frame.f_code not in (Distribution.__init__.__code__, Distribution._validate_sample.__code__):
        return None
    name, parameter = type(frame.f_locals["self"]).__name__, frame.f_locals.get("param")
    subject = f"The parameter `{parameter}` of a {name}" if parameter else f"A value given to a {name}"
    line = users_line(frame)
    return ValueError, f"{subject} is invalid ({line})" if line else f"{subject} is invalid"
