"""The group-sequential design, on scores alone."""

import numpy as np
import pytest
import scipy.stats
from benchmarks import until_decided

from harness.reporter.stats import sequential
from harness.reporter.stats.sequential import Differences, Moments
from harness.reporter.stats.statistics import aggregate

OPEN = np.array([True])


def spread(stds, seeds, mean=0.5):
    """Returns symmetric scores with exactly these standard deviations."""
    unit = scipy.stats.zscore(np.linspace(-1, 1, seeds), ddof=1)
    return mean + np.multiply.outer(stds, unit)


def test_the_schedule():
    assert sequential.schedule(5, 40) == [5, 10, 15, 20, 25, 30, 35, 40]
    assert sequential.schedule(3, 12) == [3, 5, 10, 12]
    assert sequential.schedule(7, 7) == [7]
    assert sequential.schedule(45, 100) == [45, 50, 60, 70, 80, 95, 100]


@pytest.mark.parametrize(("looks", "comparisons"), [([10], 1), ([3, 5, 10, 12], 1), ([5, 10, 20, 30, 40], 10)])
def test_the_levels_spend_four_percent_in_proportion_to_the_seeds(looks, comparisons):
    z = scipy.stats.norm.isf(np.divide(sequential.nominal_levels(looks, comparisons), 2))
    correlation = np.sqrt(np.minimum.outer(looks, looks) / np.maximum.outer(looks, looks))
    for n in range(1, len(looks) + 1):
        inside = scipy.stats.multivariate_normal(cov=correlation[:n, :n], seed=0).cdf(z[:n], lower_limit=-z[:n])
        assert 1 - inside == pytest.approx(0.04 / comparisons * looks[n - 1] / looks[-1], rel=0.01)


def test_with_enough_symmetric_runs_the_interval_is_welchs():
    scores = np.full((2, 1, 30), np.nan)
    scores[0, 0], scores[1, 0, :20] = spread(0.1, 30), spread(0.2, 20, 0.6)
    welch = scipy.stats.ttest_ind(scores[1, 0, :20], scores[0, 0], equal_var=False).confidence_interval(0.99)
    assert np.ravel(sequential.differences(Moments.of(scores), 0.01, OPEN)) == pytest.approx([0.1, *welch])


def test_tasks_weigh_the_same_whatever_their_seeds():
    scores = np.full((2, 2, 30), 0.5)
    scores[1, 0, :3], scores[1, 0, 3:] = 0.9, np.nan
    assert sequential.differences(Moments.of(scores), 0.01, OPEN).estimate == pytest.approx([0.2])
    # The middle half of 0, 1 and of 2, 3 with three runs each is 1 and 2.
    assert aggregate([np.array([0.0, 1]), np.repeat([2.0, 3], 3)])["iqm"] == pytest.approx(1.5)
    few, other = np.random.default_rng(0).random((2, 4))
    assert aggregate([few, np.tile(other, 5)])["iqm"] == pytest.approx(aggregate([few, other])["iqm"])


def test_runs_that_all_tie_are_equivalent_once_a_failure_would_have_shown():
    def verdict(seeds):
        scores = np.full((2, 1, 37), 0.1)
        scores[1, :, seeds:] = np.nan
        return sequential.differences(Moments.of(scores), 0.01, OPEN).verdicts(0.05)[0]

    assert [verdict(19), verdict(20)] == ["cannot tell yet", "equivalent"]


def test_a_direction_comes_before_equivalence():
    low, high = np.transpose([(0.01, 0.04), (-0.2, -0.1), (-0.04, 0.04), (-0.04, 0.05), (0, 0.1)])
    found = Differences((low + high) / 2, low, high)
    assert found.verdicts(0.05).tolist() == ["better", "worse", "equivalent", "cannot tell yet", "cannot tell yet"]
    assert found.within(0.05).tolist() == [True, False, True, False, False]


def test_seeds_go_where_the_noise_is_and_every_open_cell_grows():
    moments = Moments.of(spread([[0.2, 0.1, 0]] * 3, 15))
    # Shares of 0.3 / 0.05 times each standard deviation, and the least of a half.
    seeds = sequential.next_seeds(moments, np.array([True, False]), 40, 100)
    assert seeds.tolist() == [[48, 24, 20], [48, 24, 20], [15, 15, 15]]
    assert sequential.next_seeds(moments, np.array([True, False]), 25, 28)[1].tolist() == [28, 20, 20]
    assert sequential.next_seeds(moments, np.array([True, False]), 20, 40)[1].tolist() == [20, 20, 20]
    assert sequential.next_seeds(moments, np.array([False, False]), 20, 40).tolist() == moments.seeds.tolist()


def test_a_variants_own_noise_buys_it_seeds_only_in_the_last_round():
    moments = Moments.of(spread([[0.05, 0.05], [0.3, 0.05]], 20))
    assert sequential.next_seeds(moments, OPEN, 30, 60)[1].tolist() == [30, 30]
    assert sequential.next_seeds(moments, OPEN, 60, 60)[1].tolist() == [60, 30]


def test_the_baseline_of_four_comparisons_has_twice_the_seeds():
    seeds = sequential.next_seeds(Moments.of(spread([[0.1]] * 5, 5)), np.ones(4, bool), 10, 40)
    assert seeds.ravel().tolist() == [20, 10, 10, 10, 10]


@pytest.mark.parametrize(
    ("variants", "tasks", "failing", "on"),
    [
        (1, 1, slice(0), 0),
        (1, 1, slice(1, 2), 1),
        (1, 7, slice(1, 2), 7),
        (1, 7, slice(2), 7),
        (5, 1, slice(1, None), 1),
    ],
)
def test_false_verdicts_stay_within_the_level_where_runs_fail(variants, tasks, failing, on):
    scores = until_decided.one_sided(np.random.default_rng(0), 1500, variants, tasks, failing, on, truth=0)
    assert 0 < until_decided.false_share(scores, 0)[0] <= scipy.stats.binom.ppf(0.99, 1500, 0.05) / 1500


def test_seeds_that_draw_are_paired():
    scores = until_decided.drawn(np.random.default_rng(0), 1500, truth=0)
    assert until_decided.false_share(scores, 0, paired=True)[0] <= scipy.stats.binom.ppf(0.99, 1500, 0.05) / 1500
    assert until_decided.false_share(scores, 0)[0] > 0.06


def test_equivalence_is_found_and_seldom_falsely():
    def equivalent(truth):
        scores = until_decided.like_table_1(np.random.default_rng(0), 500, [truth], 7, 40)
        return until_decided.run(scores)[1].mean()

    assert equivalent(0) > 0.9
    assert equivalent(-0.05) < 0.05
