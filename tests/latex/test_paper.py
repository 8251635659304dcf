"""Tables and figures compiled into a paper of two columns. It needs pdflatex and pdffonts: `nox -s latex`."""

import re
import subprocess
from pathlib import Path

import pytest
from stored import CRASHED, store

from harness import load_results
from harness.reporter.report import write_report

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "results/published"
ODD = ["=1+1", "<b>x</b>", "*a|b*", r"50% $\beta_1$ & {x}", "_hidden", "[x] λ=0.9 ~^# é--", "two\n\nlines"]
# ICML's page, with columns of 3.25 inches.
PREAMBLE = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx,lmodern}
\usepackage[textwidth=6.75in,columnsep=0.25in,textheight=9in]{geometry}
"""


def compiled(*parts):
    """Returns TeX's log and the paper's text."""
    Path("paper.tex").write_text(PREAMBLE + "\n".join([r"\begin{document}", *parts, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, errors="replace", input="")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout, subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)


def test_figures_and_the_table_fit_unscaled_with_embedded_fonts():
    frames = load_results("ppo-objectives", results=PUBLISHED)
    labels = {f"clip {value}": rf"$\epsilon = {value}$" for value in (0.1, 0.2, 0.3)}
    few = {"variants": [*labels, "no clip"], "labels": labels}
    figures = {
        "figure": [frames.plot_curves(envs=["Hopper-v5"], **few), frames.plot_differences(), frames.plot_intervals()],
        "figure*": [frames.plot_curves(**few)],
    }
    parts = [r"Text. \begin{table*}\centering", frames.to_latex(labels=labels), r"\caption{Scores}\end{table*}"]
    for kind, own in figures.items():
        for figure in own:
            figure.savefig(name := f"figure-{len(parts)}.pdf")
            parts.append(rf"\begin{{{kind}}}\includegraphics{{{name}}}\caption{{A figure}}\end{{{kind}}}")
    log, text = compiled(*parts)
    assert "Overfull" not in log
    hopper = frames.runs.query("variant == 'no clip' and env == 'Hopper-v5'")["score"]
    assert re.search(rf"no clip.*{hopper.mean():.0f} ?± ?{hopper.std():.0f}", text)
    fonts = subprocess.check_output(["pdffonts", "paper.pdf"], text=True)
    assert "TrueType" in fonts
    assert not re.search(r"Type 3| no +(yes|no) +(yes|no) +\d", fonts)


@pytest.mark.usefixtures("without_curves")
@pytest.mark.parametrize("envs", [["E_1"], [f"Odd{name}" for name in (*ODD, "LongerName-v0")]])
def test_every_table_of_a_report_compiles_whatever_the_names(envs):
    scores = {label: {env: [n * 1e8, n + 1e-5, CRASHED] for env in envs} for n, label in enumerate(ODD)}
    folder = write_report(store(scores, dict.fromkeys(envs, 0)), "study").folder
    tables = sorted(path.name for path in folder.glob("*.tex"))
    assert {"table.tex", "raw-scores.tex", "verdicts.tex"} < {*tables}
    log, text = compiled(*(rf"\noindent\input{{results/study/{name}}}\clearpage" for name in tables))
    assert r"Overfull \hbox" not in log
    assert r"50% $\beta" in text


def test_the_manuals_example_compiles():
    Path("results").mkdir()
    Path("results/published").symlink_to(PUBLISHED)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/figures.md").read_text(), re.S)
    exec("".join(source for language, source in blocks if language == "python"), {})
    log, text = compiled("Text.", dict(blocks)["latex"])
    assert "Overfull" not in log
    assert "Hopper" in text
