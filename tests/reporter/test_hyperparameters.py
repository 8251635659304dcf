"""The columns of hyperparameters that vary, and a grid's sensitivity."""

import itertools

import numpy as np
import pandas as pd
import pytest
from stored import store

from harness import DQN, Experiment, InputError, grid, load_results
from harness.registry.descriptions import varied_values
from harness.reporter.report import build_report, write_report
from harness.reporter.runs import Runs

CELLS = list(itertools.product((0.001, 0.0001, 0.01), (0.1, 0.2)))


def stored(configs, **manifest):
    """The nth variant has the scores n and n + 2."""
    scores = {
        label: {"E": [{"score": n + gain, "algorithm": {"class": "PPO", **config}} for gain in (0, 2)]}
        for n, (label, config) in enumerate(configs.items())
    }
    return store(scores, {"E": 0}, **manifest)


def cells(form="rate={} objective.epsilon={}"):
    return {form.format(rate, e): {"rate": rate, "objective": {"class": "Clip", "epsilon": e}} for rate, e in CELLS}


def test_frames_have_a_column_for_each_hyperparameter_that_varies():
    stored(
        {
            "a": {"gamma": 0.9, "steps": 5, "hidden": [8, 8], "objective": {"class": "Clip", "epsilon": 0.1}},
            "b": {"gamma": 0.9, "steps": 6, "hidden": [4], "objective": {"class": "Clip", "epsilon": 0.2}},
            "c": {"gamma": 0.9, "steps": 6, "hidden": None, "objective": {"class": "FixedKL", "beta": 3}},
        }
    )
    frames = load_results("study")
    expected = {
        "config.steps": [5, 6, 6],
        "hidden": ["(8, 8)", "(4,)", "None"],
        "objective": ["Clip", "Clip", "FixedKL"],
        "objective.epsilon": [0.1, 0.2, np.nan],
    }
    for frame in (frames.runs, frames.table, frames.curves):
        found = frame.drop_duplicates("variant").iloc[:, -4:].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, pd.DataFrame(expected))
    assert frames.verdicts["objective"].tolist() == ["Clip", "FixedKL"]
    assert set(frames.runs["steps"]) == {100}


def test_a_value_that_records_leave_out_comes_from_the_plan():
    variants = grid(DQN(optimizer="adamw"), {"optimizer.weight_decay": (0.01, 0.1)}) | {"plain": DQN()}
    planned = varied_values(Experiment(variants=variants, envs=["CartPole-v1"], steps=100))
    stored({label: {} for label in variants}, hyperparameters=planned)
    assert load_results("study").table["optimizer.weight_decay"].tolist() == [0.01, 0.1, 0]


@pytest.mark.parametrize(
    ("configs", "manifest", "is_arbitrary"),
    [
        (cells(), {}, True),
        (cells("lr {}, clip {}"), {}, True),
        (cells(), {"baseline": "rate=0.01 objective.epsilon=0.2"}, False),
        ({"default": {"rate": 0.5, "objective": {"class": "Clip", "epsilon": 0.3}}} | cells(), {}, False),
        ({"usual": {"epochs": 10}, "3": {"epochs": 3}, "30": {"epochs": 30}}, {}, False),
        ({"a": {"rate": 1, "epochs": 3}, "b": {"rate": 2, "epochs": 3}, "c": {"rate": 3, "epochs": 9}}, {}, None),
        (dict(list(cells().items())[1:]), {}, None),
        ({"epochs=3": {"epochs": 3}, "epochs=10": {"epochs": 10}}, {}, None),
        ({name: {"a": "a" in name[::4], "b": name[-1] == "b"} for name in ("base", "a", "b", "a + b")}, {}, None),
    ],
)
def test_what_is_a_grid_and_whether_its_baseline_is_only_a_corner(configs, manifest, is_arbitrary):
    results = stored(configs, **manifest)
    found = build_report(results, Runs.load(results, "study")).hyperparameters.grid
    assert (found and found.baseline_is_arbitrary) == is_arbitrary


@pytest.mark.usefixtures("without_curves")
def test_a_grid_gets_its_heat_map_and_table_by_itself():
    report = write_report(stored(cells()), "study")
    rows = pd.read_csv(report.folder / "sensitivity.csv")
    assert list(zip(rows["rate"], rows["objective.epsilon"], strict=True)) == CELLS
    assert rows["mean"].tolist() == pytest.approx([(n + 1) / 7 for n in range(6)])
    assert b"/Type3" not in (report.folder / "sensitivity.pdf").read_bytes()
    (axes,) = load_results("study").plot_sensitivity(labels={"rate": r"$\alpha$"}).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("objective.epsilon", r"$\alpha$")
    assert axes.yaxis_inverted()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.0001", "0.001", "0.01"]
    np.testing.assert_allclose(7 * axes.collections[0].get_array(), [[3, 4], [1, 2], [5, 6]])


def test_a_hyperparameter_that_changes_with_a_grids_axis_is_named():
    results = stored({f"actors={n}": {"horizon": 8 // n, "actors": n} for n in (1, 2, 4)})
    report = build_report(results, Runs.load(results, "study"))
    said = "These variants also differ in horizon, so this is not the effect of actors alone."
    assert report.answer[-1] == f"Confounded: {said}"
    assert report.sections[0].caption.endswith(said)
    with pytest.warns(UserWarning, match=said):
        load_results("study").plot_sensitivity()


def test_sensitivity_curves_have_a_line_for_each_value_of_the_other():
    stored(cells())
    frames = load_results("study")
    (axes,) = frames.plot_sensitivity(kind="curves").axes
    assert axes.get_xscale() == "log"
    tall = frames.plot_sensitivity("rate", labels={"objective.epsilon": "a label that is taller than two rows"})
    assert tall.get_tightbbox().y1 < tall.get_figheight()
    np.testing.assert_allclose([7 * line.get_ydata() for line in axes.lines], [[3, 1, 5], [4, 2, 6]])
    with pytest.raises(InputError, match=r"Did you mean 'objective\.epsilon'"):
        frames.plot_sensitivity("epsilon")


def test_drawn_values_are_a_column_and_are_plotted():
    store({"a": {"E": [{"score": score, "drawn": {"rate": 10.0**-score}} for score in (2, 4, 1)]}}, {"E": 0})
    frames = load_results("study")
    assert frames.runs["rate"].tolist() == [0.01, 0.0001, 0.1]
    ranks, points = frames.plot_sensitivity().axes
    assert list(ranks.lines[0].get_ydata()) == [4, 2, 1]
    assert points.collections[0].get_offsets().tolist() == [[0.01, 2], [0.0001, 4], [0.1, 1]]
    assert ranks.get_ylim() == points.get_ylim()


def test_a_third_hyperparameter_gets_panels_on_one_scale():
    places = itertools.product((1, 2), (3, 4), ("x", "$y$"))
    stored({f"a={a} b={b} c={c}": {"a": a, "b": b, "c": c} for a, b, c in places})
    assert [axes.get_xlabel() for axes in load_results("study").plot_sensitivity().axes] == ["c", "c"]
    first, second = load_results("study").plot_sensitivity("a").axes
    assert (first.get_title(), second.get_title()) == ("c = x", r"c = \$y\$")
    np.testing.assert_allclose(9 * second.collections[0].get_array(), [[2, 6], [4, 8]])
    assert first.collections[0].get_clim() == second.collections[0].get_clim() == pytest.approx((1 / 9, 8 / 9))
