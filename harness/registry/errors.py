"""The error for anything that the user can mend."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message is all that the user sees, so it names the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        hint = f" Did you mean {by_folded[nearest[0]]!r}?"
    elif 0 < len(by_folded) <= 40:
        hint = f" Choose from: {', '.join(by_folded.values())}."
    else:
        hint = ""
    return InputError(f"Unknown {kind} {name!r}.{hint}")
