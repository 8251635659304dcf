"""The order of jobs, their room, and their claims, with no process started."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from studies import files, runs, write

from harness.executor.jobs.context import Context
from harness.executor.local.runner import Message
from harness.executor.scheduler import Resources, Scheduler
from harness.store.files import WriteError
from harness.store.results import Results, save


@dataclass(frozen=True)
class Chore:
    key: str
    seconds: float = 1
    cores: int = 1
    memory: int = 1
    is_anchor: bool = False
    steps = 1

    def log_path(self, results):
        return results.folder / f"{self.key}.log"

    def is_done(self, results):
        return self.log_path(results).exists()

    def conclude(self, results, cause):
        pass


class OneAtATime(Scheduler):
    """Each time that it listens, the oldest job ends."""

    cores = 2

    def __init__(self, losses=0):
        super().__init__(Context.capture(None), Results("results"))
        self.running, self.started, self.losses = [], [], losses

    def _has_room(self, job):
        return Resources(cores=2, memory=10).can_fit(job, self.running)

    def _start(self, job):
        self.running.append(job)
        self.started.append("".join(one.key for one in self.running))

    def _listen(self):
        if self.running and (job := self.running.pop(0)):
            self.losses -= 1
            if self.losses < 0:
                save(job.log_path(self._results), "")
            yield job, Message("ended" if self.losses < 0 else "lost", "its worker went")

    def _prepare(self, jobs):
        pass

    def _stop(self):
        pass


def test_the_longest_start_first_and_only_where_cores_and_memory_allow():
    jobs = [Chore("a", 1), Chore("b", 9, memory=6), Chore("c", 8, memory=6), Chore("w", cores=2), Chore("d", 2)]
    with OneAtATime() as scheduler:
        list(scheduler.run(jobs))
    assert scheduler.started == ["w", "b", "c", "cd", "da"]


def test_an_anchor_starts_before_longer_and_wider_trials():
    with OneAtATime() as scheduler:
        list(scheduler.run([Chore("t", 9, cores=2), Chore("a", 1, is_anchor=True)]))
    assert scheduler.started == ["a", "t"]


def test_a_job_that_another_command_holds_is_awaited_and_not_run():
    jobs = [Chore("a", 2, cores=2), Chore("b", cores=2)]
    with OneAtATime() as first, OneAtATime() as second:
        next(firsts := first.run(jobs))
        assert "Another command" in next(event for event in second.run(jobs) if event.kind == "remark").text
        list(firsts)
    assert (first.started, second.started) == (["a"], ["b"])


@pytest.fixture
def _no_flock(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr("harness.process.locks.LEASE_SECONDS", 1)


class Impatient(OneAtATime):
    """It gives up where another would wait for ever."""

    def __init__(self, looks):
        super().__init__()
        self.looks = iter(range(looks))

    def _listen(self):
        if next(self.looks, None) is None:
            raise TimeoutError
        time.sleep(0.05)
        return super()._listen()


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_a_dead_hosts_claim_expires():
    dies_on_another_host = """
import errno, fcntl, os, pathlib, socket
from harness.process import locks

def refuse(*arguments):
    raise OSError(errno.ENOSYS, "")

fcntl.flock, socket.gethostname, locks.LEASE_SECONDS = refuse, lambda: "another-host", 1
(lock := locks.file_lock(pathlib.Path("results/a.lock"))).acquire()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", dies_on_another_host], check=True)
    with Impatient(looks=400) as scheduler:
        assert [event.kind for event in scheduler.run([Chore("a")])] == ["remark", "progress", "done"]


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_a_live_claim_is_kept():
    with OneAtATime() as first, Impatient(looks=50) as second:
        next(first.run([Chore("a")]))
        with pytest.raises(TimeoutError):
            list(second.run([Chore("a")]))
    assert (first.started, second.started) == (["a"], [])


@pytest.mark.parametrize(("losses", "ending"), [(2, "done"), (3, "crashed")])
def test_a_lost_job_gets_three_tries(losses, ending):
    with OneAtATime(losses) as scheduler:
        *_, last = scheduler.run([Chore("a")])
    assert (scheduler.started, last.kind) == (["a"] * 3, ending)


def test_a_full_disk_stops_the_command_and_loses_no_finished_trial(harness):
    write("""
import resource

class FillsTheDisk(Clip):
    def __call__(self, step):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return super().__call__(step)

experiment = study(first=TINY.replace(epochs=9), second=TINY.replace(objective=FillsTheDisk()))
""")
    done = harness("run", "study.py", "--no-mlflow", "--jobs", 1)
    assert (done.returncode, "policy.safetensors: File too large" in done.stderr) == (2, True)
    assert not list(Path().glob("results/_trials/*/.*"))
    assert len(files("results", "summary.json")) == 1
    harness("report", "study")
    assert runs()["variant"].tolist() == ["first"]


def test_a_checkpoint_that_outlived_its_trial_is_cleared(harness):
    write("experiment = study(one=TINY)")
    harness("run", "study.py", "--no-mlflow")
    (summary,) = Path().glob("results/_trials/*/summary.json")
    (leftover := summary.with_name("checkpoint.zip")).touch()
    assert "0 trials to run" in harness("run", "study.py", "--no-mlflow").stderr
    assert not leftover.exists()


def test_a_read_only_folder_is_named(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "mkdir", refuse)  # since permissions do not bind root
    with pytest.raises(WriteError, match=r"results: Read-only file system"), OneAtATime() as scheduler:
        list(scheduler.run([Chore("a")]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ppo CartPole-v1 --seeds 1000000000", "at most 100,000"),
        ("ppo CartPole-v1 --set horizon=1000000000000 --steps 1e13", "the limit is 256.0 GB"),
        ("dqn CartPole-v1 --set memory.size=1000000000000 --steps 1e13", "the limit is 256.0 GB"),
        ("ppo CartPole-v1 --set network.hidden=100000,100000", "200,000,000 weights"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_anything_is_made(harness, arguments, cause):
    done = harness("train", *arguments.split())
    assert (done.returncode, cause in done.stderr, Path("results").exists()) == (2, True, False)
