"""An experiment's report, built from its stored summaries alone."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from harness.reporter import tables
from harness.reporter.figures import learning_curves
from harness.reporter.measurements import PREFIX, Measurement, present
from harness.reporter.notes import method, notes
from harness.reporter.runs import Runs
from harness.reporter.scores import Scores, score
from harness.reporter.tables import Table
from harness.store.records import Manifest
from harness.store.results import Results, save

_RUN_COLUMNS = "variant env seed status steps episodes score normalized eval_score seconds key"
_MORE_RUN_COLUMNS = "training_score cpu_seconds cause"


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    scores: Scores
    normalized: Table
    raw: Table
    method: str
    notes: list[str]
    measurements: list[Measurement]
    folder: Path


def write_report(results: Results, name: str) -> Report:
    runs = Runs.load(results, name)
    manifest = runs.manifest
    scores = score(runs.frame(), list(manifest.variants), [env.name for env in manifest.envs], runs.random)
    damage = [f"{path} is damaged, and was taken as missing." for path in sorted(results.damaged)]
    report = Report(
        manifest,
        scores,
        tables.normalized_table(manifest, scores),
        tables.raw_table(scores),
        method(manifest),
        notes(runs, scores) + damage,
        [present(title, rows) for title, rows in runs.measurements().items()],
        results.folder / name,
    )
    figures = learning_curves(runs.curves(), scores, f"{manifest.score} return")
    files: dict[str, str | bytes] = {
        "runs.csv": tables.csv(scores.runs[f"{_RUN_COLUMNS} {_MORE_RUN_COLUMNS}".split()]),
        "table.csv": tables.csv(_full_table(manifest, scores)),
        "anchors.csv": tables.csv(scores.anchors[["random", "best"]].reset_index()),
        "table.md": _markdown(report),
        "table.tex": _latex(report),
        "report.html": _html(report, figures["png"]),
        **{f"curves.{kind}": image for kind, image in figures.items()},
    }
    for measurement in report.measurements:
        files[f"{measurement.stem}.csv"] = tables.csv(measurement.rows)
        files |= {f"{measurement.stem}.{kind}": image for kind, image in measurement.figures.items()}
    for stale in report.folder.glob(f"{PREFIX}*"):
        if stale.name not in files:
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
    for measurement in report.measurements:
        blocks += [f"## {text(measurement.table.title)}", tables.markdown(measurement.table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _latex(report: Report) -> str:
    comments = [r"Needs \usepackage{booktabs}.", report.method, *report.notes]
    return "".join(f"% {' '.join(comment.split())}\n" for comment in comments) + tables.latex(report.normalized) + "\n"


def _html(report: Report, curves: bytes) -> str:
    loader = jinja2.PackageLoader("harness.reporter")
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("report.html")
    return template.render(report=report, curves=curves, base64=lambda image: base64.b64encode(image).decode())
