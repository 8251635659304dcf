"""The one process that loads the libraries, and when another has to take its place."""

import json
import os
from pathlib import Path

import psutil
from studies import write

from harness.executor.local import fork_server
from harness.executor.local.runner import Runner


def server_of_a_runner():
    runner = Runner()
    try:
        return psutil.Process(runner._id).parent()
    finally:
        runner.stop()


def test_a_trial_has_the_present_folder_and_variables_and_only_others_variables_need_a_new_server(harness, monkeypatch):
    write("""
class Tells(Objective):
    def __call__(self, step):
        Path("seen").write_text(__import__("json").dumps(dict(os.environ)))
        return step.ratio * step.advantage

experiment = study([Env(MatchTheSign, anchors=(0, 1))], a=TINY.replace(objective=Tells()))
""")
    first = server_of_a_runner()
    monkeypatch.setenv("HARNESS_STALL_SECONDS", "77")
    assert harness("run", "study.py", "--no-mlflow").returncode == 0
    assert json.loads(Path("seen").read_text())["HARNESS_STALL_SECONDS"] == "77"
    assert server_of_a_runner() == first
    held = Runner()
    monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
    assert server_of_a_runner().environ()["MKL_CBWR"] == "COMPATIBLE"
    assert first.is_running()  # as long as it has a runner
    held.stop()
    assert not first.is_running()


def test_a_server_is_out_of_date_once_a_new_process_would_inherit_something_else():
    server_of_a_runner()
    server, umask = fork_server._servers[os.getpid()], os.umask(0o057)
    try:
        assert not server.is_current()
    finally:
        os.umask(umask)
    assert server.is_current()


def test_the_death_of_a_runner_is_explained_and_a_dead_server_is_replaced():
    runner = Runner()
    server = (process := psutil.Process(runner._id)).parent()
    process.terminate()
    assert runner.receive() == ("ended", "its process was ended by SIGTERM")
    server.kill()
    assert server_of_a_runner() != server
