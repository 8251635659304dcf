"""What the commands do, for a script or a notebook.

Each function imports what it needs, or `from harness import *` would bring pandas into every trial.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness.registry.experiment import Experiment
from harness.registry.loading import find_experiment, load_experiment
from harness.store.results import Results

if TYPE_CHECKING:
    import pandas as pd

    from harness.executor.policies import TrainedPolicy
    from harness.reporter.report import Report


@dataclass(frozen=True)
class Frames:
    """An experiment's results. All but `curves` are as in the CSV files of those names."""

    runs: pd.DataFrame
    table: pd.DataFrame
    anchors: pd.DataFrame
    verdicts: pd.DataFrame
    curves: pd.DataFrame
    notes: list[str]


def run_experiment(
    experiment: Experiment | Path | str,
    name: str | None = None,
    *,
    results: Path | str = "results",
    jobs: int | None = None,
    engine: Literal["auto", "compiled", "eager"] = "auto",
    device: str = "cpu",
    mlflow: bool = True,
    cluster: str | None = None,
    fresh: bool = False,
) -> Frames:
    """As `harness run`. A trial that crashes raises nothing: it is in `runs` and `notes`, with its cause."""
    from harness.execution import execute
    from harness.executor.plan import make_plan

    file = None
    if not isinstance(experiment, Experiment):
        file = find_experiment(str(experiment))
        experiment = file.load()
    plan = make_plan(experiment, name or (file.name if file else "experiment"), file, engine, device=device)
    return _frames(execute(plan, Results(results), jobs, cluster, mlflow=mlflow, fresh=fresh)[0])


def load_results(name: str, *, results: Path | str = "results") -> Frames:
    """It writes nothing."""
    from harness.reporter.report import build_report
    from harness.reporter.runs import Runs

    folder = Results(results)
    return _frames(build_report(folder, Runs.load(folder, name)))


def load_policy(
    name: str,
    variant: str | None = None,
    env: str | None = None,
    seed: int | None = None,
    *,
    results: Path | str = "results",
    experiment: Experiment | Path | str | None = None,
) -> TrainedPolicy:
    """By default the baseline's first. `experiment` is needed where the trial used your own code or options."""
    import harness.algorithms.presets  # noqa: F401 (defines the classes that records name)
    from harness.executor.policies import stored_policy

    defined = load_experiment(experiment) if isinstance(experiment, Path | str) else experiment
    return stored_policy(Results(results), name, variant, env, seed, defined)


def _frames(report: Report) -> Frames:
    import pandas as pd

    tables = report.tables()
    verdicts = tables.get("verdicts", pd.DataFrame())
    return Frames(tables["runs"], tables["table"], tables["anchors"], verdicts, report.curves, report.notes)
