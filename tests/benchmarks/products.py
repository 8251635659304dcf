"""GFLOP/s of the compiler's matrix products beside the BLAS of torch and of NumPy, on one core.

Run it with OPENBLAS_NUM_THREADS=1.
"""

import time
from functools import partial

import numpy as np
import torch

from harness.compiler.program import Program

SHAPES = (256, 256, 256), (512, 1024, 1024), (256, 256, 2592), (32, 128, 1024)


def least_seconds(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return min(times)


def compare(name, left, right):
    out = torch.empty(len(left), right.shape[1])
    compiled = Program(lambda: (left @ right)[0, :1], print)
    calls = (
        compiled,
        partial(torch.mm, left, right, out=out),
        partial(np.matmul, left.numpy(), right.numpy(), out.numpy()),
    )
    work = 2 * left.numel() * right.shape[1]
    rates = (work / least_seconds(call, 5 + int(1e9 / work)) / 1e9 for call in calls)
    print(f"{name:<44}", *(f"{rate:8.0f}" for rate in rates), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"{'Batch, outputs, inputs':<44}", *(f"{side:>8}" for side in ("ours", "torch", "NumPy")))
    for batch, outputs, inputs in SHAPES:
        x, weights, gradient = torch.randn(batch, inputs), torch.randn(outputs, inputs), torch.randn(batch, outputs)
        compare(f"{batch}, {outputs}, {inputs}: forward", x, weights.T)
        compare("  gradient of the input", gradient, weights)
        compare("  gradient of the weights", gradient.T, x)
