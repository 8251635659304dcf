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
_CPU_INFO = Path("/proc/cpuinfo")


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
    if platform.system() == "Darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or platform.machine()
    return name_of_cpu(_CPU_INFO.read_text() if _CPU_INFO.exists() else "")


def name_of_cpu(info: str) -> str:
    """Returns its name from Linux's /proc/cpuinfo, where an ARM core has only its maker's number and its own."""
    fields = dict(re.findall(r"^(model name|CPU implementer|CPU part)\s*: (.*)", info, re.M))
    numbers = [f"{name.removeprefix('CPU ')} {value}" for name, value in fields.items()]
    return str(fields.get("model name") or ", ".join([platform.machine(), *numbers]))
