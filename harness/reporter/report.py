"""An experiment's report, built from its stored summaries alone."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from harness.reporter import robustness, speed_up, tables, wins
from harness.reporter.figures import learning_curves
from harness.reporter.measurements import PREFIX, present
from harness.reporter.notes import method, notes
from harness.reporter.runs import Runs
from harness.reporter.scores import Scores, score
from harness.reporter.sections import Section
from harness.reporter.tables import Table
from harness.store.records import Manifest
from harness.store.results import Results, save

_RUN_COLUMNS = "variant env seed status steps episodes score normalized eval_score seconds key"
_MORE_RUN_COLUMNS = "training_score cpu_seconds cause mean_return workers mode"
_SOME_REPORTS_HAVE = (PREFIX, f"{speed_up.STEM}.", f"{robustness.STEM}.", f"{wins.STEM}.", "curves-by-seconds.")


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    scores: Scores
    normalized: Table
    raw: Table
    method: str
    notes: list[str]
    sections: list[Section]
    folder: Path


def write_report(results: Results, name: str) -> Report:
    runs = Runs.load(results, name)
    manifest = runs.manifest
    best = {env.name: env.fixed_anchors[1] for env in manifest.envs if env.fixed_anchors}
    scores = score(runs.frame(), list(manifest.variants), [env.name for env in manifest.envs], runs.random, best)
    sections = [speed_up.speed_up(runs), wins.wins(runs), robustness.robustness(runs, scores)]
    damage = [f"{path} is damaged, and was taken as missing." for path in sorted(results.damaged)]
    report = Report(
        manifest,
        scores,
        tables.normalized_table(manifest, scores),
        tables.raw_table(scores),
        method(manifest),
        notes(runs, scores) + damage,
        [*filter(None, sections), *(present(title, rows) for title, rows in runs.measurements().items())],
        results.folder / name,
    )
    figures = {"curves": learning_curves(runs.curves(), scores, f"{manifest.score} return")}
    if manifest.curves_by_seconds:
        by_seconds = runs.curves_by_seconds()
        figures["curves-by-seconds"] = learning_curves(by_seconds, scores, f"{manifest.score} return", "seconds")
    files: dict[str, str | bytes] = {
        "runs.csv": tables.csv(scores.runs[f"{_RUN_COLUMNS} {_MORE_RUN_COLUMNS}".split()]),
        "table.csv": tables.csv(_full_table(manifest, scores)),
        "anchors.csv": tables.csv(scores.anchors[["random", "best"]].reset_index()),
        "table.md": _markdown(report),
        "table.tex": _latex(report),
        "report.html": _html(report, [images["png"] for images in figures.values()]),
        **{f"{section.stem}.csv": tables.csv(section.rows) for section in report.sections},
    }
    for stem, images in (figures | {section.stem: section.figures for section in report.sections}).items():
        files |= {f"{stem}.{kind}": image for kind, image in images.items()}
    for stale in report.folder.iterdir():
        if stale.name.startswith(_SOME_REPORTS_HAVE) and stale.name not in files:
            stale.unlink()
    for file_name, content in files.items():
        save(report.folder / file_name, content)
    return report


def _full_table(manifest: Manifest, scores: Scores) -> pd.DataFrame:
    table = scores.table
    asked = pd.Series([entry.variant for entry in manifest.entries]).value_counts()
    missing = asked - table["runs"] - table["crashed"]
    return table.assign(missing=missing, published=pd.Series(manifest.published, dtype=float)).reset_index()


def _markdown(report: Report) -> str:
    text = tables.markdown_text
    blocks = [
        f"# {text(report.manifest.name)}",
        text(report.manifest.question),
        tables.markdown(report.normalized),
        report.method,
        "\n".join(f"- {text(note)}" for note in report.notes),
        f"## {report.raw.title}",
        tables.markdown(report.raw),
    ]
    for section in report.sections:
        blocks += [f"## {text(section.table.title)}", tables.markdown(section.table), section.caption]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _latex(report: Report) -> str:
    comments = [r"Needs \usepackage{booktabs}.", report.method, *report.notes]
    return "".join(f"% {' '.join(comment.split())}\n" for comment in comments) + tables.latex(report.normalized) + "\n"


def _html(report: Report, curves: list[bytes]) -> str:
    loader = jinja2.PackageLoader("harness.reporter")
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("report.html")
    return template.render(report=report, curves=curves, base64=lambda image: base64.b64encode(image).decode())
