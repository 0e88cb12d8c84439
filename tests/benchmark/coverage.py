"""The simulated coverage of the aggregate's interval. ``python -m tests.benchmark.coverage`` prints the table."""

import numpy as np
from scipy import stats

from baselines.benchmark.statistics import RESAMPLE_COUNT, Aggregate, compute_aggregate, compute_iqm, resample_runs
from baselines.experiments.report.statistics import LEVEL

# For each task: the mean score, the standard deviation of runs, and the probability that a run collapses to 0.
MODELS = {
    "10 equal tasks": [(0.8, 0.1, 0)] * 10,
    "10 unequal tasks": list(
        zip(
            [-1, 0.3, 0.6, 0.75, 0.85, 0.9, 0.93, 0.95, 0.98, 1],
            [0.2, 0.1, 0.2, 0.03, 0.1, 0.02, 0.05, 0.01, 0.01, 0.005],
            [0] * 10,
            strict=True,
        )
    ),
    "10 tasks, a tenth of runs collapse": [(mean, 0.05, 0.1) for mean in np.linspace(0.5, 1, 10)],
    "3 tasks": [(0.6, 0.2, 0), (0.8, 0.05, 0), (0.9, 0.02, 0)],
    "1 task": [(0.8, 0.1, 0)],
}


def compute_percentile_interval(strata, resample_count=RESAMPLE_COUNT):
    """Return the plain percentile interval, which is too narrow with few runs."""
    low, high = np.quantile(compute_iqm(resample_runs(strata, resample_count)), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Aggregate(float(compute_iqm(np.concatenate(strata, axis=None))), float(low), float(high))


def draw_scores(model, run_count, rng):
    means, deviations, collapse_probabilities = np.transpose(model)
    scores = rng.normal(means, deviations, (run_count, len(model)))
    return np.where(rng.random(scores.shape) < collapse_probabilities, 0.0, scores)


def measure_coverage(compute_interval, model, run_count, trial_count):
    """Return the fraction of intervals that contain the interquartile mean of unlimited runs."""
    rng = np.random.default_rng(1)
    true_value = stats.trim_mean(draw_scores(model, 20_000, rng).ravel(), 0.25)
    samples = (np.hsplit(draw_scores(model, run_count, rng), len(model)) for _ in range(trial_count))
    intervals = (compute_interval(strata, resample_count=300) for strata in samples)
    return np.mean([interval.low <= true_value <= interval.high for interval in intervals])


if __name__ == "__main__":
    print("| scores | 3 runs | percentile, 3 runs | 5 runs | percentile, 5 runs |\n|---|--:|--:|--:|--:|")
    for name, model in MODELS.items():
        functions = compute_aggregate, compute_percentile_interval
        values = [measure_coverage(function, model, run_count, 1000) for run_count in (3, 5) for function in functions]
        print(f"| {name} | " + " | ".join(f"{100 * value:.1f}" for value in values) + " |")
