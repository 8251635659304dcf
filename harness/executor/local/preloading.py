"""Loading what every trial needs, once, in the process that trials are forked from."""

import gc

from harness.rollout import native_loop


def warm_up() -> None:
    native_loop.load_kernels()
    # Or each fork's first collection would walk, and so copy, all the libraries' objects.
    gc.freeze()
