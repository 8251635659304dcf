"""Each command, which returns whether all went well. Each imports what it needs, so `report` never loads torch."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli.arguments import default_name, design, file_name, narrowing, split
from harness.registry.errors import InputError, unknown
from harness.registry.experiment import Experiment
from harness.registry.loading import ExperimentFile, built_in_experiments, find_experiment
from harness.registry.plurals import count_of
from harness.registry.suites import SUITES, are_small_images, conventions_of
from harness.store.results import Results
from harness.terminal import output
from harness.tracking import settings, ui
from harness.tracking.mirror import Mirror, MirrorError

if TYPE_CHECKING:
    from harness.executor.plan import Plan


def _list(args: Namespace) -> bool:
    from harness.trainers.presets import PRESETS

    output.listing("Experiments", {name: find_experiment(name).question for name in built_in_experiments()})
    output.listing("Presets", {name: preset.summary for name, preset in PRESETS.items()})
    suites = {name: f"{one.summary} {one.conventions['steps']:,} steps." for name, one in SUITES.items()}
    output.listing("Suites", suites)
    return True


def _show(args: Namespace) -> bool:
    from harness.cli.presets import experiment_options, show_preset
    from harness.trainers.presets import PRESETS

    name, built_in, options = args.experiment, built_in_experiments(), experiment_options(args)
    is_experiment = name in built_in or name.endswith(".py")
    if not is_experiment and name not in PRESETS:
        raise unknown("experiment or preset", name, [*built_in, *PRESETS, *map(str, Path().glob("*.py"))])
    if not is_experiment and options:
        raise InputError(f"{options[0]} is for an experiment, and {name} is a preset, which takes only --set.")
    if name in PRESETS and not options:
        show_preset(name, args.set)  # first, since an experiment of many environments takes a while to plan
        if is_experiment:
            output.remark(f"\n{name} is also an experiment, whose plan follows.\n")
    if is_experiment:
        _show_experiment(args)
    return True


def _show_experiment(args: Namespace) -> None:
    from harness.execution import with_stored_context
    from harness.executor.estimates import command_seconds
    from harness.executor.forecasting.forecast import forecast
    from harness.executor.local.machine import cores_to_fill
    from harness.executor.work import Work
    from harness.reporter.sections.verdicts import about_the_design
    from harness.rounds import Rounds
    from harness.terminal.looks import design_of

    results = Results(args.results)
    work = Work(with_stored_context(_plan_file(args), results), results)
    rounds = Rounds(work, results) if work.current.first_look else None
    up_to_look = rounds.work() if rounds else work
    if rounds and rounds.is_finished:
        work = up_to_look
    plan, manifest = work.current, up_to_look.current.manifest
    trials, jobs = {job.key for job in work.missing if not job.is_anchor}, cores_to_fill(args.jobs)
    output.plan(plan, trials)  # first, since dry runs take a few seconds
    missing, warnings = forecast(work.missing, jobs, output.remark, will_run=False)
    seconds = command_seconds([(job.seconds, job.cores) for job in missing], jobs, len(plan.trials))
    output.work_left(plan, trials, seconds, jobs)
    if rounds and manifest.plan:
        opening = "It has taken its last look." if rounds.is_finished else "That is the most."
        output.console().print(f"{opening} {design_of(manifest.plan)}", soft_wrap=True)
    for warning in (*work.stale, *warnings, *manifest.notes, *about_the_design(manifest)):
        output.console().print(warning, style="yellow", soft_wrap=True)


def _run(args: Namespace) -> bool:
    return _execute(_plan_file(args), args)


def _train(args: Namespace) -> bool:
    from harness.api import preset
    from harness.cli.presets import remark_on_settings

    presets, envs = split([args.presets], []), split([args.envs], [])
    variants = {name: preset(name, small_images=are_small_images(envs)) for name in presets}
    experiment = Experiment(variants=variants, envs=envs, steps=conventions_of(envs).get("steps", 100_000))
    plan = _plan(experiment, default_name(presets, envs), None, args)
    remark_on_settings(presets, envs)
    return _execute(plan, args)


def _plan_file(args: Namespace) -> "Plan":
    file = find_experiment(args.experiment)
    experiment = file.load()
    return _plan(experiment.override(**narrowing(args, experiment)), file.name, file, args)


def _plan(experiment: Experiment, name: str, file: ExperimentFile | None, args: Namespace) -> "Plan":
    import harness.trainers.presets  # noqa: F401 (defines the classes that --set may name)
    from harness.executor.plan import make_plan

    name = name if args.name is None else args.name
    Results(args.results).report_folder(name)
    changes = {"metric": args.metric, "extra_metrics": args.extra_metric, **design(args, experiment)}
    experiment = experiment.override(seeds=args.seeds, steps=args.steps, settings=args.set, **changes)
    return make_plan(experiment, name, file, args.engine, overrides=args.set, device=args.device)


def _execute(plan: "Plan", args: Namespace) -> bool:
    from harness.execution import execute

    results = Results(args.results)
    return not execute(plan, results, args.jobs, args.cluster, mlflow=not args.no_mlflow, fresh=args.fresh)[1]


def _report(args: Namespace) -> bool:
    from harness.cli.report import report

    return report(args)


def _tune(args: Namespace) -> bool:
    from harness.cli.tune import tune

    return tune(args)


def _play(args: Namespace) -> bool:
    from harness.api import load_policy

    policy = load_policy(args.name, args.variant, args.env, args.seed, results=args.results, experiment=args.file)
    title = f"{policy.variant} on {policy.env}, seed {policy.seed}"
    manifest = Results(args.results).manifest(args.name)
    score = policy.evaluate(args.episodes, manifest.metric)
    output.labelled({title: f"a mean {manifest.measure} of {score:.6g}, acting greedily"})
    if args.video is not None:
        default = Results(args.results).folder / args.name / f"{file_name(title)}.mp4"
        total = policy.film(path := Path(args.video or default))
        output.labelled({f"Video of one episode, with a return of {total:.6g}": output.shortest(path)})
    return True


def _verify(args: Namespace) -> bool:
    from harness.cli.verify import verify

    return verify(args)


def _pack(args: Namespace) -> bool:
    path, trials = Results(args.results).pack(args.name)
    output.labelled({f"Packed the summaries of {count_of(trials, 'trial')}": output.shortest(path)})
    return True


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
        output.labelled({name: ui.link(uri, ids[name]) for name in names})
        output.remark(ui.WHY_THE_LINK)
        return True
    with ui.serving(results, args.port) as server:
        output.labelled({name: ui.link(f"http://{ui.HOST}:{args.port}", ids[name]) for name in names})
        output.remark("Press Ctrl-C to stop.")
        return server.wait() == 0


COMMANDS: dict[str, Callable[[Namespace], bool]] = {
    "list": _list,
    "show": _show,
    "run": _run,
    "train": _train,
    "report": _report,
    "tune": _tune,
    "play": _play,
    "verify": _verify,
    "pack": _pack,
    "ui": _ui,
}
