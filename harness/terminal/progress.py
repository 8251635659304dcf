"""The progress display: bars on a terminal, and a line for each job elsewhere."""

from collections.abc import Iterable, Sequence

from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from harness.executor.jobs.kinds import Event, Job
from harness.executor.jobs.trials import TrialJob
from harness.store.results import Results
from harness.terminal.output import console, duration


def follow(
    events: Iterable[Event], jobs: Sequence[Job], results: Results, *, quiet: bool = False, seconds_beyond: float = 0
) -> int:
    """Shows the events until they end. Returns the number of crashes.

    `seconds_beyond` is the estimate for the jobs that later rounds may add.
    """
    out, trials = console(stderr=True), sum(isinstance(job, TrialJob) for job in jobs)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    progress = Progress(*columns, console=out, transient=True, disable=not out.is_terminal, speed_estimate_period=600)
    bars: dict[str, tuple[TaskID, int]] = {}
    done = crashes = 0
    with progress:
        # In estimated seconds, so that slow environments weigh what they cost.
        overall = progress.add_task("Starting", total=sum(job.seconds for job in jobs))
        for job, kind, steps, text in events:
            if kind == "remark":
                out.print(f"{job.title}: {text}", soft_wrap=True)
                continue
            bar, before = bars.get(job.key) or (progress.add_task(f"  {job.title}", total=job.steps), 0)
            bars[job.key] = bar, steps
            progress.update(bar, completed=steps)
            progress.update(overall, advance=job.seconds * (steps - before) / job.steps)
            done += kind != "progress" and isinstance(job, TrialJob)
            left = progress.tasks[0].time_remaining
            status = f"{done} of {trials} trials" + (f", about {duration(left)} left" if left and done < trials else "")
            if left and done < trials and seconds_beyond > 1 and (speed := progress.tasks[0].speed):
                status += f" in this round, and {duration(left + seconds_beyond / speed)} at most in all"
            progress.update(overall, description=status)
            if kind != "progress":
                progress.remove_task(bars.pop(job.key)[0])
            if kind == "crashed":
                crashes += 1
                out.print(f"Crashed: {job.title}: {text}\n  Log: {job.log_path(results)}", style="red", soft_wrap=True)
            elif kind == "done" and not (out.is_terminal or quiet):
                out.print(f"Done: {job.title}{f' ({status})' * bool(trials)}", soft_wrap=True)
    return crashes
