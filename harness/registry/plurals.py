"""Numbers of things, in words."""


def count_of(count: int, noun: str) -> str:
    """Returns text like "1 trial" or "2 trials"."""
    return f"{count} {noun}{'s' * (count != 1)}"
