"""A command's template: its words, and the placeholders in them."""

import os
import re
import shlex
import string
from collections.abc import Iterator, Mapping
from typing import Any

from harness.registry.errors import InputError

_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|[12&]?>>?(&\d)?|<")
_FORMATTER = string.Formatter()


def split(template: str) -> list[str]:
    """Returns the words as a shell would split them. They are filled in afterwards, so a value stays one word."""
    try:
        words = shlex.split(template.replace("\\\n", " "))
        names = [name for word in words for name in placeholders(word)]
    except ValueError as error:
        raise InputError(f"its command cannot be read: {error}. Write {{{{ and }}}} for plain braces.") from None
    if not words:
        raise InputError("its command is empty.")
    if "" in names:
        raise InputError("its command has {} with no name in it. Write {{ and }} for plain braces.")
    for word in filter(_SHELL_OPERATOR.fullmatch, template.split()):
        if word in words:
            raise InputError(f"its command has {word}, but runs without a shell. Put those steps in a script.")
    words = [os.path.expanduser(word) for word in words]  # noqa: PTH111 (a word need not be a path)
    return ["env", *words] if re.match(r"[A-Za-z_]\w*=", words[0]) else words


def placeholders(word: str) -> list[str]:
    """Returns the names in a word. That of `{network.width}` is "network"."""
    return [re.split(r"[.\[]", field)[0] for _, field, _, _ in _FORMATTER.parse(word) if field is not None]


def filled(word: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Yields the word with its values. A tuple that is a whole word gives a word for each item, or none."""
    try:
        if whole := re.fullmatch(r"\{([\w.]+)\}", word):
            value = _FORMATTER.get_field(whole[1], (), values)[0]
            yield from map(str, value if isinstance(value, tuple | list) else [value])
        else:
            yield word.format_map(values)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{word} in its command cannot be filled in: {error}.") from None
