import os
import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from harness.cli.main import main

os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-presets", action="store_true", help="also run the tests that are marked `matrix`")
    parser.addoption("--kills", type=int, help="the long form of the fault test, with at least so many kills")
    parser.addoption("--update-golden", action="store_true", help="record golden runs of a new revision or numerics")


def pytest_runtest_setup(item):
    if item.get_closest_marker("matrix") and not item.config.option.all_presets:
        pytest.skip("runs in `nox -s matrix`")


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    """Any change of a variable calls for a new fork server, which takes seconds, and pytest changes this one."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    pytest_fixture_setup()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def harness(capfd):
    """Runs a command in this process, and returns its status, output and errors."""

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return call


@pytest.fixture
def without_curves(monkeypatch):
    """Reports leave out the figures that all have, which take most of their time. Those of other sections stay."""
    from harness.reporter.figures import files

    common = {"curves", "curves-by-seconds", "intervals", "verdicts", "profiles", "diagnostics"}
    every = files._figures
    monkeypatch.setattr(files, "_figures", lambda findings: (one for one in every(findings) if one[0] not in common))


@pytest.fixture
def start():
    """Starts a command in a process of its own."""
    started = []

    def call(*arguments, **environment):
        command = [sys.executable, "-m", "harness", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, **pipes, text=True, env=os.environ | environment))
        return started[-1]

    yield call
    for process in started:
        process.terminate()
        process.communicate()
