"""The interquartile mean of normalised scores, its stratified bootstrap interval, and the performance profile.

The measures are those of Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical Precipice".
Scores are given by stratum: an array of shape (runs, tasks) for each set of tasks that share their training runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from baselines.experiments.report.statistics import LEVEL

RESAMPLE_COUNT = 10_000
_TRIMMED_FRACTION = 0.25


class Aggregate(NamedTuple):
    """An interquartile mean and its 95% interval, whose ends are NaN if there is none."""

    value: float
    low: float = np.nan
    high: float = np.nan


def compute_iqm(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of the last axis."""
    return stats.trim_mean(scores, _TRIMMED_FRACTION, axis=-1)


def resample_runs(strata: Sequence[np.ndarray], resample_count: int = RESAMPLE_COUNT) -> np.ndarray:
    """Draw each stratum's runs with replacement, and return all scores, shape (resample_count, scores)."""
    rng = np.random.default_rng(0)
    parts = [scores[rng.integers(len(scores), size=(resample_count, len(scores)))] for scores in strata]
    return np.hstack([part.reshape(resample_count, -1) for part in parts])


def compute_aggregate(strata: Sequence[np.ndarray], resample_count: int = RESAMPLE_COUNT) -> Aggregate:
    """Return the interquartile mean with a bootstrap interval that is corrected for the number of runs.

    With n runs, the bootstrap's variance is too small by (n - 1) / n, and percentiles ignore that it is an estimate.
    The interval is therefore Student's, with the bootstrap's standard error times √(n / (n - 1)).
    """
    scores, run_count = np.concatenate(strata, axis=None), min(map(len, strata))
    value = float(compute_iqm(scores))
    if run_count < 2:
        return Aggregate(value)
    standard_error = compute_iqm(resample_runs(strata, resample_count)).std() * np.sqrt(run_count / (run_count - 1))
    margin = float(standard_error * stats.t.ppf((1 + LEVEL) / 2, _estimate_degrees_of_freedom(strata, scores)))
    return Aggregate(value, value - margin, value + margin)


def _estimate_degrees_of_freedom(strata: Sequence[np.ndarray], scores: np.ndarray) -> float:
    """Apply Satterthwaite's formula to the winsorised scores, which are a trimmed mean's linear part."""
    low, high = np.quantile(scores, [_TRIMMED_FRACTION, 1 - _TRIMMED_FRACTION])
    variances = np.array([len(part) * np.clip(part, low, high).sum(axis=1).var(ddof=1) for part in strata])
    degrees = np.array([len(part) - 1 for part in strata])
    denominator = (variances**2 / degrees).sum()
    return float(variances.sum() ** 2 / denominator if denominator else degrees.min())


def compute_profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction of `scores` above each threshold."""
    return (scores.reshape(-1, 1) > thresholds).mean(axis=0)
