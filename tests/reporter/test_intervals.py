"""Intervals on a variant's score: their values, their coverage, and what is one observation."""

import numpy as np
import pytest
import scipy.stats
from stored import CRASHED, store

from harness.reporter.report import build_report, write_report
from harness.reporter.runs import Runs
from harness.reporter.stats import statistics
from harness.reporter.stats.statistics import aggregate, expanded_tail, profile_band


def ends(found, name):
    return found[f"{name}_low"], found[f"{name}_high"]


def t_interval(values, confidence=0.95):
    return pytest.approx(tuple(scipy.stats.ttest_1samp(values, 0).confidence_interval(confidence)))


def report_of(scores):
    """The best run of each environment must be 1."""
    results = store(scores, dict.fromkeys(next(iter(scores.values())), 0))
    return build_report(results, Runs.load(results, "study"))


def drew(scores):
    runs = [{"score": score, "curves": {"return": [score, score]}} if score else CRASHED for score in scores]
    return [run | {"drawn": {"learning_rate": 10.0**-seed}} for seed, run in enumerate(runs)]


def test_the_iqm_of_21_runs_keeps_11():
    scores = np.arange(21.0) ** 2
    assert aggregate(list(scores.reshape(7, 3)))["iqm"] == pytest.approx(scores[5:16].mean())


def test_environments_that_differ_with_no_variance_of_their_own_leave_no_doubt():
    found = aggregate([np.zeros(5), np.ones(5)])
    assert ends(found, "mean") == ends(found, "iqm") == (0.5, 0.5)


def test_intervals_repeat_and_have_the_normal_width():
    samples = list(np.random.default_rng(0).normal(size=(2, 200)))
    result = aggregate(samples)
    error = np.sqrt(sum(sample.var() / 200 for sample in samples)) / 2
    assert result["mean_high"] - result["mean_low"] == pytest.approx(2 * 1.96 * error, rel=0.05)
    assert aggregate(samples) == result


def test_on_one_environment_they_are_students():
    scores = np.array([0.1, 0.2, 0.45])
    found = aggregate([scores])
    assert ends(found, "mean") == ends(found, "median") == t_interval(scores)
    assert ends(found, "gap") == t_interval(1 - scores)
    assert ends(found, "iqm") == pytest.approx(ends(found, "mean"), abs=0.01)  # of three runs, it drops none
    assert aggregate([np.array([0.9, 1, 1.5])])["gap_low"] == 0


def test_the_medians_is_that_of_a_middle_environment_far_from_the_others():
    scores = np.array([0.1, 0.2, 0.45])
    assert ends(aggregate([scores / 2 - 9, scores, 2 * scores + 9]), "median") == t_interval(scores, 0.975)


def test_the_medians_holds_where_a_bare_majority_of_environments_share_a_level():
    rng, levels = np.random.default_rng(0), np.repeat([0.0, 9.0], [10, 11])[:, None]
    intervals = [statistics._median(list(rng.normal(levels, 0.1, (21, 5)))) for _ in range(100)]
    assert np.mean([low <= 9 <= high for _, low, high in intervals]) >= 0.9


def test_one_run_gives_no_interval():
    found = aggregate([np.array([0.5]), np.array([0, 1.0]), np.array([0, 1.0])])
    assert [name for name, value in found.items() if np.isfinite(value)] == ["mean", "iqm", "median", "gap"]


def test_a_profiles_band_is_the_exact_binomial_one():
    scores, thresholds = np.arange(6.0), np.array([-1, 1.5, 9])
    exact = np.transpose([scipy.stats.binomtest(above, 6).proportion_ci() for above in (6, 4, 0)])
    assert profile_band(list(scores.reshape(2, 3)), thresholds) == pytest.approx(exact)
    assert profile_band([scores, scores], thresholds, by_seed=True) == pytest.approx(exact)


def test_the_expanded_percentiles_by_hand():
    # With ten runs, t is 2.262, and the normal tail beyond 2.262 sqrt(10 / 9) is 0.86%.
    assert [expanded_tail(10), expanded_tail(10**6)] == pytest.approx([0.00855, 0.025], abs=1e-5)


@pytest.mark.parametrize(("envs", "seeds", "by_seed"), [(1, 4, False), (3, 3, False), (4, 5, True)])
def test_95_percent_intervals_hold_the_truth_that_often(envs, seeds, by_seed, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    rng, count = np.random.default_rng(0), 300
    scores = rng.normal(0.4, 0.1, (count, envs, seeds)) + by_seed * rng.normal(0, 0.1, (count, 1, seeds))
    found = [aggregate(list(one), by_seed=by_seed) for one in scores]
    for name, truth in {"mean": 0.4, "iqm": 0.4, "median": 0.4, "gap": 0.6}.items():
        held = sum(one[f"{name}_low"] <= truth <= one[f"{name}_high"] for one in found)
        assert held >= scipy.stats.binom.ppf(0.001, count, 0.95), name


def test_a_seed_that_draws_one_rate_is_one_observation_however_many_environments_repeat_it():
    scores = {"a": [0.2, 0.4, 0.5, 0.7, 0.8, 1], "b": [0.1, 0.35, 0.3, 0.6, 0.75, 0.8]}
    once, thrice = (
        report_of({name: dict.fromkeys(envs, drew(own)) for name, own in scores.items()}) for envs in ("E", "EFG")
    )
    for stem, columns in {"table": "^(mean|gap)", "other-scores": "^area", "verdicts": "^(difference|p)"}.items():
        expected = once.tables()[stem].filter(regex=columns).to_numpy()
        assert thrice.tables()[stem].filter(regex=columns).to_numpy() == pytest.approx(expected)
    assert ends(thrice.scores.table.loc["a"], "mean") == t_interval(scores["a"])
    verdict = thrice.verdicts.rows.iloc[0]
    assert ends(verdict, "difference") == t_interval(np.subtract(scores["b"], scores["a"]))
    assert (verdict["p"], verdict["verdict"]) == (2 / 2**6, "worse")
    assert "the seed as the unit" in thrice.method


def test_five_paired_seeds_can_give_no_verdict():
    report = report_of({"a": dict.fromkeys("EFG", drew([1] * 5)), "b": dict.fromkeys("EFG", drew([0.1] * 5))})
    assert report.verdicts.rows[["verdict", "seeds_needed"]].to_numpy().tolist() == [["cannot tell yet", 6]]
    assert report.notes == ["No scores could give a verdict here, with 5 seeds for each variant. It takes 6."]


def test_against_a_fixed_rate_the_seed_is_still_the_unit():
    scores = [0.2, 0.6, 0.7, 1]
    report = report_of({"a": {env: [0.9] * 4 for env in "EFGH"}, "b": dict.fromkeys("EFGH", drew(scores))})
    assert report.verdicts.rows["p"][0] == pytest.approx(scipy.stats.ttest_1samp(scores, 0.9).pvalue)


def test_effects_are_paired_by_seed():
    base, gain = np.array([0.1, 0.3, 0.8]), np.array([0.05, 0.1, 0.2])
    scores = {"base": base, "a": base + gain, "b": base, "a + b": base + gain}
    effects = report_of({name: dict.fromkeys("EF", drew(own)) for name, own in scores.items()}).tables()["effects"]
    assert ends(effects.iloc[0], "effect") == t_interval(gain)


def test_a_seed_that_drew_and_lacks_an_environment_is_named_and_left_out():
    whole = drew([1, 0.6, 0.2, 0.5])
    report = report_of({"a": {"E": whole, "F": whole}, "b": {"E": whole, "F": drew([0.8, None, 0.2, 0.3])}})
    assert ends(report.scores.table.loc["b"], "mean") == t_interval([0.9, 0.2, 0.4])
    assert ends(report.verdicts.rows.iloc[0], "difference") == t_interval([-0.1, 0, -0.1])
    assert any(note.startswith("b: ") and note.endswith("leaves out seed 1.") for note in report.notes)


@pytest.mark.usefixtures("without_curves")
def test_under_ten_runs_are_shown_one_by_one(harness):
    ten = list(range(1, 11))
    assert report_of({"a": {"E": ten}}).sections == []
    report = write_report(store({"a": {"E": ten}, "b": {"E": [9, 0.5, 8]}}, {"E": 0}), "study")
    assert report.sections[0].table.rows == [["a", "10 runs"], ["b", "0.05, 0.80, 0.90"]]
    shown = [(report.folder / name).read_text() for name in ("report.html", "table.md")]
    assert [text.count("0.05, 0.80, 0.90") for text in (*shown, harness("report", "study").stdout)] == [1, 1, 1]
