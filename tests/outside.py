"""Running the trials of outside trainers, all in one pool, and reading what they leave."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from harness.executor.jobs.context import Context
from harness.executor.local.pool import Pool
from harness.executor.plan import make_plan
from harness.executor.work import Work
from harness.store.results import Results


def planned(file, results="results", *, save=True):
    work = Work(make_plan(file.load(), file.name, file), Results(results))
    if save:
        Results(results).save_manifest(work.current.manifest)
    return work


def run_trials(file, results="results"):
    """Returns each label's summary, episodes and folder. It measures no random policy and writes no report."""
    work, store = planned(file, results), Results(results)
    with Pool(Context.capture(file), store, 1) as pool:
        list(pool.run(job for job in work.missing if not job.is_anchor))
    trials = {}
    for entry in work.current.manifest.entries:
        summary, folder = store.summary(entry.key), store.trial_folder(entry.key)
        episodes = None if summary.status == "crashed" else np.load(folder / "history.npz")["episodes"]
        log = (folder / "log.txt").read_text()
        trials[entry.variant] = SimpleNamespace(
            **vars(summary), episode_rows=episodes, folder=folder, log=log, note=" ".join(summary.notes)
        )
    return trials


def borrowing_venv(folder, *, lend=True):
    """Makes a virtual environment with our packages, but for the harness, whose editable install needs a .pth file."""
    venv.create(folder, symlinks=True)
    packages = next(Path(folder).glob("lib/*/site-packages"))
    for path in Path(sysconfig.get_path("purelib")).iterdir() if lend else ():
        if path.suffix != ".pth" and "harness" not in path.name:
            (packages / path.name).symlink_to(path)
    python = Path(folder, "bin/python").absolute()
    assert subprocess.run([python, "-I", "-c", "import harness"], capture_output=True).returncode
    assert python != Path(sys.executable)
    return packages
