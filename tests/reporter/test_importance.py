import numpy as np
import pandas as pd
import pytest
import scipy.stats
from stored import store

from harness.reporter.report import build_report, write_report
from harness.reporter.runs import Runs
from harness.reporter.stats.importance import importance
from harness.store.records import StudyRecord


def study(values, **settings):
    """As the first release stored it, with shares of its own."""
    rows = pd.DataFrame(settings, dtype=object).to_dict("records")
    candidates = [
        {"number": number, "state": "complete", "value": value, "second_value": None, "settings": row}
        for number, (value, row) in enumerate(zip(values, rows, strict=True))
    ]
    shares = dict.fromkeys(settings, 0.777)
    return StudyRecord(
        variant="a", space=dict.fromkeys(settings, "0..1"), candidates=candidates, winner=0, importance=shares
    )


def named(record):
    return [row["setting"] for row in importance(record) if row["verdict"] == "matters"]


def test_one_choice_is_a_one_way_analysis_of_variance():
    (row,) = importance(study(range(1, 10), choice=["tanh"] * 3 + [None] * 3 + [0.2] * 3))
    assert row["importance"] == pytest.approx(54 / 60)
    assert row["p_adjusted"] == pytest.approx(6 / 1680, abs=0.002)  # of the ways to deal nine values into three groups


def test_a_hyperparameter_that_only_follows_the_one_that_matters_is_not_named():
    rng = np.random.default_rng(0)
    follows, matters = rng.normal(np.linspace(0, 1, 30), [[0.15], [0]])
    values = rng.normal(1 - 4 * (matters - 0.7) ** 2, 0.1)
    assert named(study(values, follows=follows.tolist())) == ["follows"]
    rows = importance(study(values, follows=follows.tolist(), rate=(10 ** (-5 * matters)).tolist()))
    assert [(row["setting"], row["verdict"]) for row in rows] == [("rate", "matters"), ("follows", "cannot tell yet")]
    assert np.isnan(rows[1]["importance"])


def test_where_nothing_matters_and_some_runs_diverge_a_hyperparameter_is_seldom_named(monkeypatch):
    monkeypatch.setattr("harness.reporter.stats.importance._PERMUTATIONS", 300)
    rng, false = np.random.default_rng(0), 0
    for _ in range(300):
        values = np.where(rng.random(20) < 0.1, -2, rng.normal(0.5, 0.1, 20))
        choice = rng.choice(list("wxyz"), 20, p=[0.7, 0.1, 0.1, 0.1])
        false += bool(named(study(values, a=rng.random(20).tolist(), b=rng.random(20).tolist(), c=choice.tolist())))
    assert 0 < false <= scipy.stats.binom.ppf(0.99, 300, 0.05)


def test_exact_fits_and_hyperparameters_that_never_varied_name_nothing_by_rounding():
    steps, other = list(range(12)), [5 * step % 12 for step in range(12)]
    assert named(study([0.3] * 12, a=steps, b=other)) == []
    assert named(study([0.1 * step for step in steps], b=other, a=steps, same=["x"] * 12)) == ["a"]
    assert named(study([0.1 * step for step in steps], a=steps, twin=steps)) == []


def test_stored_shares_are_not_shown_and_too_few_candidates_give_none():
    results = store({"a": {"E": [1]}}, {"E": 0}, studies=[study(range(7), rate=range(7))])
    (section,) = (
        one for one in build_report(results, Runs.load(results, "study")).sections if one.stem == "importance"
    )
    assert section.table.rows == [["a: rate", "-", "-", "too few candidates"]]


@pytest.mark.usefixtures("without_curves")
def test_the_report_has_the_shares_and_their_figure():
    record = study(range(12), width=[5 * step % 12 for step in range(12)], rate=range(12))
    folder = write_report(store({"a": {"E": [1]}}, {"E": 0}, studies=[record]), "study").folder
    rows = pd.read_csv(folder / "importance.csv")
    assert list(rows.columns[:3]) == ["variant", "setting", "importance"]
    assert rows["importance"].notna().tolist() == [True, False]
    assert rows["setting"].tolist() == ["rate", "width"]
    assert (folder / "importance.png").exists()
