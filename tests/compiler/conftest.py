import subprocess
from pathlib import Path

import pytest

from harness.compiler import builds


@pytest.fixture(autouse=True)
def _checked_for_arm(monkeypatch):
    """Clang knows every CPU, so under it each source that is built must also be one that compiles for ARM."""
    build = builds._build

    def checking(compiler, source, library):
        if "clang" in Path(compiler).name and "#include <algorithm>" not in source:  # ARM's library is not here
            options = ["--target=aarch64-linux-gnu", "-ffreestanding", "-std=c++17", "-fopenmp-simd", "-fsyntax-only"]
            done = subprocess.run(
                [compiler, *options, "-w", "-xc++", "-"], input=source, capture_output=True, text=True
            )
            if done.returncode:
                pytest.fail(done.stderr[-3000:])
        build(compiler, source, library)

    monkeypatch.setattr(builds, "_build", checking)
