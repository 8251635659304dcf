"""What is done where a system, a compiler or a file system lacks something. Each lack is simulated."""

import errno
import os
import platform
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from studies import survivors

from harness.compiler.guards import kinds
from harness.compiler.program import Program
from harness.executor.jobs.provenance import name_of_cpu
from harness.registry.settings import find_compiler
from harness.store.results import save


def test_a_system_that_cannot_fork_is_told_so_at_once():
    done = subprocess.run(
        [sys.executable, "-c", "import os; del os.fork; import harness"], capture_output=True, text=True
    )
    assert "On Windows, install and run it in WSL" in done.stderr.splitlines()[-1]


def test_a_compiler_that_cannot_tell_the_cpu_still_builds(monkeypatch):
    refusing = 'case "$*" in *=native*) echo "error: unsupported argument" >&2; exit 1;; esac'
    (compiler := Path("c++").absolute()).write_text(f'#!/bin/sh\n{refusing}\nexec "{find_compiler()}" "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    program = Program(lambda x: x @ x, pytest.fail)
    assert [program(torch.full((2, 2), size)).sum() for size in (1.0, 2.0, 3.0)] == [8, 32, 72]


def test_a_torch_that_exports_other_names_runs_eagerly(monkeypatch):
    monkeypatch.setattr(kinds, "_FROM_TORCH", ["no_such_function"])
    monkeypatch.setattr(kinds, "_library", kinds._library.__wrapped__)
    weights, reasons = torch.ones(1), []
    program = Program(lambda x: x + weights, reasons.append)
    assert [program(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert ["lacks a function" in reason for reason in reasons] == [True]


AS_ON_MACOS = """
import pathlib, sys, psutil
from harness.process import supervisor

def noting(processes, find=supervisor._with_descendants):
    if len(found := find(processes)) == 3:
        pathlib.Path("seen").touch()
    return found

sys.platform, supervisor._with_descendants = "darwin", noting
supervisor._supervise(0, [sys.executable, "-c", sys.argv[1]])
"""
LEAVES_AN_ORPHAN = """
import os, time
if not os.fork():
    os.setsid()
    print(os.getpid(), flush=True)
    time.sleep(100)
while not (os.path.exists("seen") and os.path.exists("noted")):
    time.sleep(0.05)
"""


def test_without_linux_a_programs_orphans_are_ended_too():
    command = [sys.executable, "-c", AS_ON_MACOS, LEAVES_AN_ORPHAN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
        orphan = psutil.Process(int(supervisor.stdout.readline()))
        Path("noted").touch()
        assert (supervisor.wait(), survivors([orphan])) == (0, [])


def test_an_arm_core_is_named_by_its_numbers():
    arm = "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n\n"
    assert name_of_cpu(arm * 2) == f"{platform.machine()}, implementer 0x41, part 0xd0c"
    assert name_of_cpu("model\t\t: 85\nmodel name\t: Some CPU @ 2GHz\n") == "Some CPU @ 2GHz"


def test_a_file_system_that_cannot_sync_a_folder_is_written_to(monkeypatch):
    def only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", only_files)
    save(path := Path("results/file"), "whole")
    assert path.read_text() == "whole"
