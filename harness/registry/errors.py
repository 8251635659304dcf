"""The error for anything that the user can fix."""

import difflib
import signal
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

# These include the packages of another virtual environment that is on the path.
_SITE_PACKAGES = [place for place in sys.path if Path(place).name in ("site-packages", "dist-packages")]
INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), *_SITE_PACKAGES)
_NOT_USERS = (*INSTALLED, f"{Path(__file__).parents[1]}/", "<")


class InputError(Exception):
    """The harness raises this error for bad input. The message is all that the user sees, so it names the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns the error for a name that does not exist, with the nearest one that does."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nested = [path for path in by_folded if path.endswith(f".{name.casefold()}")]
    nearest = nested or difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        hint = f" Did you mean {by_folded[nearest[0]]!r}?"
    elif 0 < len(by_folded) <= 40:
        separator = "; " if any("," in name for name in by_folded) else ", "
        hint = f" Choose from: {separator.join(by_folded.values())}."
    else:
        hint = ""
    return InputError(f"Unknown {kind} {name!r}.{hint}")


def explain(error: BaseException) -> str:
    """Returns the error in one line, after the last place in the user's own code that it passed."""
    cause = " ".join(str(error).split())
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    if not isinstance(error, InputError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_NOT_USERS)]
    return f"{frames[-1].filename}, line {frames[-1].lineno}: {cause}" if frames else cause


def explain_exit(status: int) -> str:
    if status >= 0:
        return f"its process ended with status {status} before it had a result"
    hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
    return f"its process was ended by {signal.Signals(-status).name}{hint}"
