"""Running a plan behind the progress display, with MLflow kept up to date."""

from collections.abc import Sequence
from contextlib import ExitStack

from harness.cli import output
from harness.cli.progress import follow
from harness.executor.context import Context
from harness.executor.plan import Plan
from harness.executor.pool import Job, Pool
from harness.executor.provenance import available_cores
from harness.reporter.report import Report, write_report
from harness.store.results import Results
from harness.tracking.mirror import Mirror, MirrorError


def execute(plan: Plan, results: Results, jobs: int | None, *, mlflow: bool) -> tuple[Report, int]:
    """The report, which it prints too, and the number of crashes."""
    name, trials = plan.manifest.name, plan.missing_trials(results)
    missing: list[Job] = [*trials, *plan.missing_anchors(results)]
    results.save_manifest(plan.manifest)
    for note in [*plan.notes, *(f"{path} is damaged, so it is made again." for path in sorted(results.damaged))]:
        output.remark(note)
    output.remark(f"{name}: {len(trials)} trials to run, {len(plan.trials) - len(trials)} already done.")
    with ExitStack() as stack:
        mirror = stack.enter_context(Mirror(results, [name])) if mlflow else None
        crashes = run_shown(missing, Context.capture(plan.file), results, jobs)
        output.report(report := write_report(results, name))
        try:
            if mirror:
                mirror.finish()
        except MirrorError as error:
            output.remark(f"{error}\nEvery result is stored, and `harness ui` will try again.")
    return report, crashes


def run_shown(missing: Sequence[Job], context: Context, results: Results, jobs: int | None) -> int:
    with Pool(context, results, jobs or available_cores()) as pool:
        return follow(pool.run(missing), missing, results)
