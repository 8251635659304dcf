"""A sign of life from a trial, or from any process that it has forked, for the one that watches over it."""

import mmap

_beats = memoryview(mmap.mmap(-1, 1))


def separate() -> None:
    """Parts this process's heartbeat, and that of its forks to come, from its parent's."""
    global _beats
    _beats = memoryview(mmap.mmap(-1, 1))


def beat() -> None:
    _beats[0] = 1


def has_beaten() -> bool:
    """Returns whether there has been a heartbeat since the last call."""
    answer, _beats[0] = _beats[0], 0
    return bool(answer)
