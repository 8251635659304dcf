"""`harness report`. It loads torch only to measure a random policy for imported runs."""

from argparse import Namespace
from pathlib import Path

from harness.importing.assembly import assemble, is_stored, rescored
from harness.importing.csv_files import read_anchors
from harness.registry.errors import InputError
from harness.registry.experiment import Env
from harness.reporter.report import write_report
from harness.store.records import Manifest
from harness.store.results import Results, as_name, save
from harness.terminal import output
from harness.tracking.mirror import Mirror, MirrorError
from harness.tracking.settings import own_database


def report(args: Namespace) -> bool:
    results, (first, *others) = Results(args.results), args.sources
    anchors = read_anchors(Path(args.anchors).expanduser()) if args.anchors else {}
    if not others and is_stored(results, first) and args.name in (None, first):
        manifest = rescored(results.manifest(first), anchors, args.baseline)
    else:
        stems = (Path(source).resolve().name.removesuffix(".csv") for source in args.sources)
        name = as_name("+".join(stems)) if args.name is None else args.name
        results.check_free(name, lambda manifest: bool(manifest.sources))
        manifest, summaries = assemble(results, args.sources, name)
        manifest = _anchored(rescored(manifest, anchors, args.baseline), results)
        for summary in summaries:
            if not results.is_done(summary.key):
                save(results.summary_path(summary.key), summary)
        results.save_manifest(manifest)
    output.report(made := write_report(results, manifest))
    if own_database(results).exists():  # or its copy of the report would be the old one
        try:
            with Mirror(results, [manifest.name]) as mirror:
                mirror.finish()
        except MirrorError as error:
            output.remark(f"{error}\nThe report is stored, and `harness ui` will try again.")
    return not made.scores.table["crashed"].any()


def _anchored(manifest: Manifest, results: Results) -> Manifest:
    """Returns the manifest with a random policy measured wherever nothing else gives its score."""
    lacking = [env.name for env in manifest.envs if not env.anchor and env.given_random is None]
    if not lacking:
        return manifest
    from harness.envs.task import resolve
    from harness.execution import run_shown
    from harness.executor.jobs.anchors import AnchorJob
    from harness.executor.jobs.context import Context

    jobs = {}
    for name in lacking:
        try:
            if ":" in name:  # a table's cell is not to import a module
                raise InputError("It names a module.")
            # Nothing says that another tool's runs kept to masks.
            jobs[name] = AnchorJob(resolve(Env(name, action_masks=False)), f"random policy on {name}")
        except InputError as error:
            raise InputError(
                f"Cannot measure a random policy on {name}. {error} Give --anchors, a CSV file with env and random."
            ) from None
    run_shown([job for job in jobs.values() if not job.is_done(results)], Context.capture(None), results)
    envs = [env.model_copy(update={"anchor": jobs[env.name].key}) if env.name in jobs else env for env in manifest.envs]
    return manifest.model_copy(update={"envs": envs})
