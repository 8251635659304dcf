"""Each command, which returns whether all went well. Each imports what it needs, so `report` never loads torch."""

import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from harness.cli import output
from harness.cli.arguments import split
from harness.registry.experiment import Experiment
from harness.registry.loading import ExperimentFile, built_in_experiments, find_experiment
from harness.registry.notation import parse_settings
from harness.store.results import Results
from harness.tracking import settings, ui
from harness.tracking.mirror import Mirror, MirrorError

if TYPE_CHECKING:
    from harness.executor.plan import Plan


def _list(args: Namespace) -> bool:
    from harness.algorithms.presets import PRESETS

    output.listing("Experiments", {name: find_experiment(name).question for name in built_in_experiments()})
    output.listing("Presets", {name: preset.summary for name, preset in PRESETS.items()})
    return True


def _show(args: Namespace) -> bool:
    from harness.executor.estimates import wall_seconds

    plan, results = _plan_file(args), Results(args.results)
    missing = plan.missing_trials(results)
    seconds = [job.seconds for job in missing] + [job.seconds for job in plan.missing_anchors(results)]
    output.plan(plan, {job.key for job in missing}, wall_seconds(seconds, _jobs(args)), _jobs(args))
    return True


def _run(args: Namespace) -> bool:
    return _execute(_plan_file(args), args)


def _train(args: Namespace) -> bool:
    from harness.algorithms.presets import preset

    presets, envs = split([args.presets], []), split([args.envs], [])
    experiment = Experiment(variants={name: preset(name) for name in presets}, envs=envs, steps=100_000)
    name = re.sub(r"[^\w.,-]", "_", f"{','.join(presets)}-on-{','.join(envs)}")[:100]
    return _execute(_plan(experiment, name, None, args), args)


def _plan_file(args: Namespace) -> "Plan":
    file = find_experiment(args.experiment)
    experiment = file.load()
    envs = args.envs and split(args.envs, [env.name for env in experiment.envs])
    variants = args.variants and split(args.variants, list(experiment.variants))
    return _plan(experiment.override(envs=envs, variants=variants), file.name, file, args)


def _plan(experiment: Experiment, name: str, file: ExperimentFile | None, args: Namespace) -> "Plan":
    import harness.algorithms.presets  # noqa: F401 (defines the classes that --set may name)
    from harness.executor.plan import make_plan

    name = name if args.name is None else args.name
    Results(args.results).report_folder(name)
    experiment = experiment.override(seeds=args.seeds, steps=args.steps, settings=parse_settings(args.set))
    return make_plan(experiment, name, file, args.engine, overrides=args.set, device=args.device)


def _jobs(args: Namespace) -> int:
    from harness.executor.provenance import available_cores

    return int(args.jobs or available_cores())


def _execute(plan: "Plan", args: Namespace) -> bool:
    from harness.cli.progress import follow
    from harness.executor.context import Context
    from harness.executor.pool import Job, run_jobs

    results, name = Results(args.results), plan.manifest.name
    trials = plan.missing_trials(results)
    jobs: list[Job] = [*trials, *plan.missing_anchors(results)]
    results.save_manifest(plan.manifest)
    for note in [*plan.notes, *(f"{path} is damaged, so it is made again." for path in sorted(results.damaged))]:
        output.remark(note)
    output.remark(f"{name}: {len(trials)} trials to run, {len(plan.trials) - len(trials)} already done.")
    with ExitStack() as stack:
        mirror = None if args.no_mlflow else stack.enter_context(Mirror(results, [name]))
        with closing(run_jobs(jobs, Context.capture(plan.file), results, _jobs(args))) as events:
            crashes = follow(events, jobs, results)
        _print_report(results, name)
        try:
            if mirror:
                mirror.finish()
        except MirrorError as error:
            output.remark(f"{error}\nEvery result is stored, and `harness ui` will try again.")
    return not crashes


def _report(args: Namespace) -> bool:
    return _print_report(Results(args.results), args.experiment)


def _print_report(results: Results, name: str) -> bool:
    from harness.reporter.report import write_report

    report = write_report(results, name)
    output.report(report)
    return not report.scores.table["crashed"].any()


def _ui(args: Namespace) -> bool:
    results = Results(args.results)
    names, uri = results.names(), settings.tracking_uri(results)
    if not settings.is_server(uri):
        ui.check_port(args.port)
    output.remark("Bringing MLflow up to date...")
    try:
        with Mirror(results, names) as mirror:
            ids = dict(zip(names, mirror.finish(), strict=True))
    except MirrorError as error:
        output.remark(str(error))
        return False
    if settings.is_server(uri):
        output.links({name: ui.link(uri, ids[name]) for name in names})
        return True
    with ui.serving(results, args.port) as server:
        output.links({name: ui.link(f"http://{ui.HOST}:{args.port}", ids[name]) for name in names})
        output.remark("Press Ctrl-C to stop.")
        return server.wait() == 0


COMMANDS: dict[str, Callable[[Namespace], bool]] = {
    "list": _list,
    "show": _show,
    "run": _run,
    "train": _train,
    "report": _report,
    "ui": _ui,
}
