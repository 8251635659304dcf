"""torch operations written as simpler ones, where torch's decompositions do not lead to ours or are slow to import.

A rewrite takes the operation's arguments by the names in its schema.
"""

from collections.abc import Callable
from typing import Any

from harness.compiler.lowering.rewrites import indexing, layers, pooling, reductions, sampling

REWRITES: dict[str, Callable[..., Any]] = (
    indexing.REWRITES | layers.REWRITES | pooling.REWRITES | reductions.REWRITES | sampling.REWRITES
)
