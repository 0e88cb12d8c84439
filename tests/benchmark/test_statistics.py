import numpy as np
import pytest
from scipy import stats

from baselines.benchmark.statistics import compute_aggregate, compute_iqm, compute_profile, resample_runs
from tests.benchmark.coverage import MODELS, compute_percentile_interval, draw_scores, measure_coverage


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert compute_iqm(np.array([100, 3, -50, 1, 2, 9, -7, 6])) == (1 + 2 + 3 + 6) / 4


def test_the_percentile_interval_and_the_standard_error_match_scipys_stratified_bootstrap():
    scores = draw_scores(MODELS["10 equal tasks"], 5, np.random.default_rng(0))
    expected = stats.bootstrap(
        list(scores.T),
        lambda *samples, axis: stats.trim_mean(np.concatenate(samples, axis), 0.25, axis),
        method="percentile",
        rng=1,
    )
    _, *ends = compute_percentile_interval(np.hsplit(scores, 10))
    assert ends == pytest.approx(expected.confidence_interval, abs=0.15 * expected.standard_error)
    value, low, high = compute_aggregate(np.hsplit(scores, 10))
    assert value == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))
    quantile = (high - low) / 2 / (expected.standard_error * np.sqrt(5 / 4))
    assert 0.97 * stats.t.ppf(0.975, 40) < quantile < stats.t.ppf(0.975, 10)


def test_one_task_with_three_runs_has_students_interval():
    scores = np.array([0.2, 0.5, 1.1])
    _, *ends = compute_aggregate([scores[:, None]])
    assert ends == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval(), abs=0.02)


def test_tasks_that_share_training_runs_are_resampled_together():
    samples = resample_runs([np.array([[1, 10], [2, 20]]), np.array([[3], [4]])], 200)
    np.testing.assert_array_equal(samples[:, [1, 3]], 10 * samples[:, [0, 2]])
    assert len(np.unique(samples, axis=0)) == 16


def test_one_run_has_no_interval_and_identical_runs_have_an_empty_one():
    np.testing.assert_equal(tuple(compute_aggregate([np.array([[0.25]]), np.array([[0.75]])])), (0.5, np.nan, np.nan))
    assert compute_aggregate([np.full((3, 1), 0.25), np.full((3, 1), 0.75)]) == (0.5, 0.5, 0.5)


def test_the_corrected_interval_covers_where_the_percentile_interval_does_not():
    model = MODELS["3 tasks"]
    assert measure_coverage(compute_aggregate, model, 3, 120) > 0.9
    assert measure_coverage(compute_percentile_interval, model, 3, 120) < 0.8


def test_the_profile_is_the_survival_function():
    scores, thresholds = np.array([0.0, 0.5, 0.5, 1.0, 1.2]), np.array([-1, 0, 0.5, 0.7, 1, 2])
    np.testing.assert_allclose(compute_profile(scores, thresholds), stats.ecdf(scores).sf.evaluate(thresholds))
