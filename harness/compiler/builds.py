"""Compiling generated C++, once for each user and machine."""

import ctypes
import errno
import functools
import hashlib
import logging
import os
import platform
import re
import subprocess
from pathlib import Path

from harness.compiler.ir import UncompilableError
from harness.process.locks import file_lock
from harness.registry.fingerprint import digest
from harness.registry.settings import cache_folder, find_compiler

_IS_X86 = platform.machine() in ("x86_64", "amd64")
_TUNING = ["-march=native", "-mprefer-vector-width=512"] if _IS_X86 else ["-mcpu=native"]
# No -ffast-math: a NaN has to survive for divergence to show. Integers wrap around, as torch's do.
_ARITHMETIC = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fwrapv"]
_FLAGS = ["-std=c++17", "-O2", "-fopenmp-simd", *_ARITHMETIC, *_TUNING]
_ACCIDENTS = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EISDIR, errno.EFBIG, errno.EIO)),
    *map(os.strerror, (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ESTALE)),
    *("Killed", "Terminated", "out of memory", "memory exhausted", "File size limit exceeded"),
)


@functools.cache
def _toolchain(compiler: str) -> list[str]:
    """The compiler's macros name its version and the CPU's instructions, so a shared home folder is safe."""
    return sorted(_compile(compiler, "", "-dM", "-E").splitlines())


@functools.cache
def _refused_flags(compiler: str) -> list[str]:
    """A compiler that cannot tell what the CPU is, as some for ARM cannot, builds for any of its kind."""
    try:
        _run(compiler, "", *_TUNING, "-E")
    except UncompilableError:
        return _TUNING
    return []


def _compile(compiler: str, source: str, *options: str) -> str:
    return _run(compiler, source, *(flag for flag in _FLAGS if flag not in _refused_flags(compiler)), *options)


def _run(compiler: str, source: str, *options: str) -> str:
    command = [compiler, *options, "-x", "c++", "-"]
    english = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False, env=english)
    if not done.returncode:
        return done.stdout
    lines = done.stderr.splitlines()
    # An accident such as a full disk is not to choose the engine, and so the result.
    accidents = [line for line in lines if any(sign in line for sign in _ACCIDENTS)]
    if accidents or done.returncode < 0:
        cause = accidents[0] if accidents else f"it was ended by signal {-done.returncode}"
        raise OSError(f"Cannot build in {cache_folder() / 'builds'} (HARNESS_CACHE): {compiler} failed: {cause}")
    # The linker gives the cause without the word "error", which is in the summary that follows.
    causes = [line for line in lines if re.search("error|cannot|undefined", line)] or lines
    raise UncompilableError(f"{compiler} failed: {causes[0] if causes else f'exit status {done.returncode}'}")


def build(source: str) -> ctypes.CDLL:
    compiler = find_compiler()
    if compiler is None:
        raise UncompilableError("there is no C++ compiler")
    library = cache_folder() / "builds" / f"{digest([source, _FLAGS, _toolchain(compiler)])}.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    checksum = library.with_suffix(".sha256")
    with file_lock(library.with_suffix(".lock")):
        is_cached = checksum.exists() and library.exists()
        if is_cached and checksum.read_bytes() != _hash(library):
            logging.getLogger("harness").warning(f"{library} is damaged, so it is built again.")
            is_cached = False
        if not is_cached:
            _build(compiler, source, library)
            checksum.write_bytes(_hash(library))
        return _load(library)


def _build(compiler: str, source: str, library: Path) -> None:
    unfinished = library.with_suffix(".part")
    _compile(compiler, source, "-shared", "-fPIC", "-o", str(unfinished))
    unfinished.replace(library)


def _load(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        cause = str(error).replace(str(library), "the build")
        if re.search("undefined symbol|not found|No such file|wrong ELF", cause):
            raise UncompilableError(f"what the C++ compiler built cannot be loaded: {cause}") from None
        raise OSError(f"Cannot load a build from {library.parent} (HARNESS_CACHE): {cause}") from None


def _hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
