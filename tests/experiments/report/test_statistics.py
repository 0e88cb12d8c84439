import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from baselines.experiments.report.statistics import Estimate
from tests.experiments.report import coverage


def estimate_mean(values):
    values = np.atleast_2d(np.asarray(values, float))
    return Estimate.from_ratio(values, np.ones_like(values))


def get_bounds(estimate):
    interval = estimate.compute_interval()
    return interval.low, interval.high


def test_one_run_gives_students_interval():
    values = np.random.default_rng(0).normal(3, 2, 12)
    assert get_bounds(estimate_mean(values)) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_two_single_runs_give_the_paired_t_interval():
    a, b = np.random.default_rng(0).normal(size=(2, 12)) + np.arange(12)
    assert get_bounds(estimate_mean(a) - estimate_mean(b)) == pytest.approx(
        tuple(stats.ttest_rel(a, b).confidence_interval())
    )


def test_runs_that_differ_by_constants_alone_give_students_interval_over_runs():
    levels = np.array([1.0, 4.0, 2.5])
    expected = stats.ttest_1samp(levels, 0).confidence_interval()
    assert get_bounds(estimate_mean(np.tile(levels[:, None], 30))) == pytest.approx(tuple(expected))


def test_two_agents_whose_runs_differ_by_constants_alone_give_welchs_interval():
    a, b = np.array([[1.0, 4.0, 2.5], [0.3, 0.9, 0.1]])
    difference = estimate_mean(np.tile(a[:, None], 30)) - estimate_mean(np.tile(b[:, None], 30))
    assert get_bounds(difference) == pytest.approx(tuple(stats.ttest_ind(a, b, equal_var=False).confidence_interval()))


def test_repeating_a_run_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    assert get_bounds(estimate_mean([values] * 5)) == pytest.approx(get_bounds(estimate_mean(values)))


@pytest.mark.parametrize("seed", range(5))
def test_an_agent_that_acts_exactly_like_a_baseline_differs_from_it_by_zero(seed):
    values = np.random.default_rng(seed).normal(400, 30, 1000)
    assert (estimate_mean([values] * 3) - estimate_mean(values)).compute_interval() == (0, 0)


def test_crossed_interval_matches_an_analysis_of_variance_by_hand():
    # Mean squares: runs 24, episodes 14, residual 2. Variance terms: 24/6 with 1 degree of freedom, (14 - 2)/6 with 2.
    interval = estimate_mean([[0, 0, 6], [4, 6, 8]]).compute_interval()
    critical = (4 * stats.t.ppf(0.975, 1) + 2 * stats.t.ppf(0.975, 2)) / 6
    assert interval == pytest.approx((4, critical * np.sqrt(6)))


def test_a_ratio_is_pooled_from_counts_and_agrees_with_the_bootstrap():
    rng = np.random.default_rng(0)
    arrived = rng.geometric(0.05, 2000)
    missed = rng.binomial(arrived, np.minimum(arrived / 100, 1))
    estimate = Estimate.from_ratio(missed[None], arrived[None])
    resampled = stats.bootstrap(
        (missed, arrived), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, n_resamples=2000, rng=rng
    )
    assert estimate.value == missed.sum() / arrived.sum() > 1.5 * np.mean(missed / arrived)
    assert estimate.compute_interval().margin == pytest.approx(1.96 * resampled.standard_error, rel=0.05)


def test_what_cannot_be_measured_is_nan():
    assert np.isnan(Estimate.from_ratio(np.ones((2, 5)), np.zeros((2, 5))).compute_interval()).all()
    np.testing.assert_equal(tuple(estimate_mean([[1], [3]]).compute_interval()), (2, np.nan))
    np.testing.assert_equal(tuple(estimate_mean([1, np.inf]).compute_interval()), (np.inf, np.nan))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(2, 20), st.floats(-100, 100), st.integers(0, 99))
def test_a_difference_is_antisymmetric_and_invariant_to_shared_episode_effects(runs_a, runs_b, episodes, size, seed):
    rng = np.random.default_rng(seed)
    a, b, shared = (rng.normal(size=(runs, episodes)) for runs in (runs_a, runs_b, 1))
    mean, margin = (estimate_mean(a) - estimate_mean(b)).compute_interval()
    assert (estimate_mean(b + size * shared) - estimate_mean(a + size * shared)).compute_interval() == pytest.approx(
        (-mean, margin)
    )


@pytest.mark.parametrize("quantity", coverage.QUANTITIES)
@pytest.mark.parametrize("runs", [1, 2, 3, 5])
def test_intervals_cover_about_95_percent(quantity, runs):
    fractions = [0] if runs == 1 else [0, 0.5, 0.97]
    covered = [
        coverage.measure_coverage(quantity, runs, fraction, 3000 // len(fractions), episodes=60)
        for fraction in fractions
    ]
    assert min(covered) >= 0.92 and max(covered) <= (0.98 if runs > 3 else 0.998)
    assert 0.935 <= np.mean(covered) <= (0.97 if runs > 3 else 0.985)
