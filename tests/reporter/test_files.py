import html
import subprocess
import sys

import pandas as pd
import pytest
from stored import shown, store

from harness.reporter.report import write_report

ODD = ["=1+1", "<script>x</script>", "a|b *c* [red]d[/red]", r"50% $\beta_1$ & {x}", "_hidden", "NA", "λ 日本"]


def test_labels_stay_text_everywhere(harness):
    folder = store({label: {"E<b>": [n, n + 1]} for n, label in enumerate(ODD)}, {"E<b>": 0}).folder / "study"
    done = harness("report", "study")
    assert done.returncode == 0
    page = shown(folder)
    assert "<script>" not in page
    assert "E<b>" not in page
    assert all(label in done.stdout and label in html.unescape(page) for label in ODD)
    assert pd.read_csv(folder / "table.csv", keep_default_na=False)["variant"].tolist() == ["'=1+1", *ODD[1:]]
    assert r"a\|b \*c\* [red]d[/red]" in (folder / "table.md").read_text()
    assert r"50\% \${\textbackslash}beta\_1\$ \& \{x\}" in (folder / "table.tex").read_text()


@pytest.mark.usefixtures("without_curves")
def test_the_files_have_the_documented_columns_at_full_precision():
    report = write_report(store({"a": {"E": [1 / 3, 1]}}, {"E": 0}, published={"a": 0.82}), "study")
    runs, table = (pd.read_csv(report.folder / name) for name in ("runs.csv", "table.csv"))
    columns = "variant env seed status steps episodes score normalized eval_score seconds key"
    assert " ".join(runs.columns).startswith(columns)
    assert " ".join(table.columns).startswith("variant runs diverged mean mean_low mean_high iqm iqm_low iqm_high")
    assert runs["score"][0] == 1 / 3
    assert dict(zip(report.normalized.header, report.normalized.rows[0], strict=True))["Published"] == "0.82"


@pytest.mark.usefixtures("without_curves")
def test_hyperparameters_from_the_command_line_are_named():
    report = write_report(store({"a": {"E": [1, 2]}}, {"E": 0}, overrides=["gamma=0.5"]), "study")
    assert report.notes == ["Every variant ran with gamma=0.5, whatever its label says."]


def test_a_report_is_rebuilt_to_the_byte_without_torch():
    folder = write_report(store({"a": {"E": [1, 2, 5]}}, {"E": 0}), "study").folder
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (folder / "report.html").unlink()
    code = """
import os, sys
from harness.cli.main import main
assert not main(["report", "study"]) and "matplotlib" not in sys.modules  # since no figure has changed
os.remove("results/study/curves.pdf")
assert not main(["report", "study"]) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
