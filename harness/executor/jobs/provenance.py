"""The software and hardware that a trial ran on."""

import functools
import hashlib
import importlib.metadata
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from harness.executor.local.machine import available_cores
from harness.registry.settings import find_compiler

_PACKAGES = ("rl-harness", "torch", "numpy", "numba", "gymnasium", "mujoco")


@functools.cache
def provenance() -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version()} | {p: importlib.metadata.version(p) for p in _PACKAGES},
        "commit": _commit(),
        "hardware": {"cpu": _cpu(), "cores": available_cores(), "system": f"{platform.system()} {platform.machine()}"},
        "compiler": _compiler(),
    }


def source_digest() -> str:
    """Returns a hash of rl-harness's own code, since two checkouts have one version number."""
    root = Path(__file__).parents[2]
    files = sorted(path for path in root.rglob("*") if path.suffix in (".py", ".h"))
    code = b"".join(path.read_bytes() for path in files if not path.is_relative_to(root / "experiments"))
    return hashlib.sha256(code).hexdigest()[:8]


def _commit() -> str | None:
    """Returns the commit of rl-harness itself, where it runs from a checkout or was installed from one's URL."""
    root = Path(__file__).parents[3]
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    origin = importlib.metadata.distribution("rl-harness").read_text("direct_url.json") or ""
    return next(iter(re.findall(r'"commit_id": "(\w+)"', origin)), None)


def _compiler() -> str | None:
    if not (compiler := find_compiler()):
        return None
    return subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False).stdout.split("\n")[0]


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return str(names[0]) if names else platform.processor()
