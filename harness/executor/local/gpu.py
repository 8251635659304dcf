"""Whether trials can use a GPU on this machine."""

import subprocess
import sys

from harness.registry.errors import InputError


def why_no_gpu(place: str) -> str:
    """Returns why there is no GPU, or "" if there is. `place` is "here" or "there", as the user sees this machine."""
    import torch

    if torch.cuda.is_available():
        return ""
    return f"torch finds none {place}" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"


def why_no_gpu_on_worker() -> str:
    """Asks a process like a trial's, so that a cluster's worker never holds torch in its own memory."""
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def no_gpu(reason: str) -> InputError:
    return InputError(f"--device cuda needs an NVIDIA GPU, and {reason}. Leave it out to use the CPU.")


if __name__ == "__main__":
    print(why_no_gpu("there"))
