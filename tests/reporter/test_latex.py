from pathlib import Path

import pandas as pd
import pytest
from stored import CRASHED, store

from harness import InputError, load_results
from harness.reporter.render.latex import tabular
from harness.reporter.render.tables import Table, with_spread
from harness.reporter.report import write_report

SCORES = {"a_$1$": {"E": [1000, 3000], "F": [0.5, CRASHED]}, "b": {"E": [1, 2, 6], "F": [None]}}


def body(source):
    return [line.removesuffix(r" \\").split(" & ") for line in source.splitlines() if line.endswith(r"\\")][1:]


@pytest.mark.usefixtures("without_curves")
def test_the_table_has_each_mean_and_sample_deviation_beside_the_aggregate():
    folder = write_report(store(SCORES, {"E": 0, "F": 0}), "study").folder
    source = load_results("study").to_latex()
    assert body(source) == [
        [r"{a\_\$1\$}", r"$2000 \pm 1414$", "$0.5$", "$0.83$"],
        ["{b}", r"$3.00 \pm 2.65$", "--", "--"],
    ]
    assert "over 1 to 3 runs" in source
    assert "has 1 crashed run, left out" in source
    assert all(r"\resizebox{\linewidth}" in path.read_text() for path in folder.glob("*.tex"))
    assert (folder / "raw-scores.tex").read_text() == source
    assert pd.read_csv(folder / "raw-scores.csv").iloc[2].tolist() == ["b", "E", 3, pytest.approx(7**0.5), 3]


def test_labels_hold_mathematics_and_the_rest_of_them_is_text():
    store(SCORES, {"E": 0, "F": 0})
    labels = {"b": r"50% of $\epsilon_1$ & \$2"}
    source = load_results("study").to_latex(variants=["b", "a_$1$"], envs=["E"], labels=labels)
    assert [row[0] for row in body(source)] == [r"{50\% of $\epsilon_1$ \& \$2}", r"{a\_\$1\$}"]
    assert "mean of 2 tasks" in source


def test_environments_go_down_the_side_where_they_are_more():
    store({"a": {env: [n, n + 2] for n, env in enumerate("EFG")}}, dict.fromkeys("EFG", 0))
    rows = body(load_results("study").to_latex())
    assert [row[0] for row in rows] == ["{E}", "{F}", "{G}", "{Normalized mean}"]
    assert rows[2][1] == r"$3.00 \pm 1.41$"


@pytest.mark.parametrize(
    ("mean", "sd", "text"),
    [(1000, 0, "1000 ± 0"), (-4.567, 0.04, "-4.57 ± 0.04"), (-0.001, 12, "0.0 ± 12.0"), (0, 0, "0 ± 0")],
)
def test_a_mean_and_its_deviation_have_the_same_decimals(mean, sd, text):
    assert with_spread(mean, sd) == text


def test_only_numbers_are_set_as_mathematics():
    table = Table("", ["x"] * 4, [["v", "-0.10 [-0.2, 1e+03]", "4 of 5", "1.2e-05"]], [])
    expected = [r"$-0.10\ [-0.2,\ 1{\times}10^{3}]$", "4 of 5", r"$1.2{\times}10^{-5}$"]
    assert body(tabular(table)) == [["{v}", *expected]]


def test_the_table_takes_a_path_and_the_figures_options_and_names_a_wrong_one():
    store({"a": {"E": [1]}}, {"E": 0})
    frames = load_results("study")
    assert frames.to_latex("t.tex", colors={"a": "red"}) == Path("t.tex").read_text() == frames.to_latex()
    assert "over 1 run." in frames.to_latex()
    with pytest.raises(InputError, match="Did you mean 'labels'"):
        frames.to_latex(label={})
    for call in (frames.to_latex, frames.plot_curves):
        for option in ({"variants": {"a": "Ours"}}, {"envs": {"E": "Mine"}}):
            with pytest.raises(InputError, match="labels="):
                call(**option)
