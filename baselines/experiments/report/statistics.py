"""95% intervals for a metric measured on training runs that are all evaluated on the same episodes.

The design is crossed: y[i, j] = mu + run[i] + episode[j] + residual[i, j], so with R runs and N episodes the mean has
variance var(run)/R + var(episode)/N + var(residual)/(RN). The spread of the runs' means measures the first and last
terms with R - 1 degrees of freedom, and the spread of the episodes' means, less the residual's part, the second.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
_ROUNDING_TOLERANCE = 1e-12  # relative: values this close are the same sums, taken in another order


class Interval(NamedTuple):
    """A mean and half the width of its interval. Either is NaN where it cannot be estimated."""

    mean: float = np.nan
    margin: float = np.nan

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin


class Variance(NamedTuple):
    """One term of an estimate's variance, and the degrees of freedom with which it was measured."""

    value: float
    degrees_of_freedom: float


def _merge_variances(terms: tuple[Variance, ...]) -> tuple[Variance, ...]:
    """Merge two agents' terms with Welch's degrees of freedom, which is safe only for equal numbers of runs."""
    squares = sum(term.value**2 for term in terms)
    if len({term.degrees_of_freedom for term in terms}) != 1 or not squares:
        return terms
    total = sum(term.value for term in terms)
    return (Variance(total, terms[0].degrees_of_freedom * total**2 / squares),)


@dataclass(frozen=True)
class Estimate:
    """A pooled value, with what its interval and a paired difference need.

    - `by_episode`: each episode's deviation from the value, averaged over runs.
    - `between_runs`: the variance that each set of training runs adds. A single run shows none.
    - `residual`: var(residual)/(RN), which both of the above contain.
    - `defined_count`: the episodes in which the metric is defined, which set the degrees of freedom.
    """

    value: float
    by_episode: np.ndarray
    defined_count: int
    between_runs: tuple[Variance, ...] = ()
    residual: float = 0.0

    @classmethod
    def from_ratio(cls, numerators: np.ndarray, denominators: np.ndarray) -> Self:
        """Estimate the ratio of the sums of two arrays shaped (runs, episodes). With denominators of 1 it is a mean."""
        run_count, episode_count = numerators.shape
        defined_count = int(denominators.any(axis=0).sum())
        with np.errstate(invalid="ignore", over="ignore"):
            value = float(numerators.sum() / denominators.sum()) if denominators.sum() else np.nan
            if not np.isfinite(value):
                return cls(value, np.full(episode_count, np.nan), defined_count)
            # To first order, the ratio's error is the mean of these (the delta method).
            deviations = (numerators - value * denominators) / denominators.mean()
            by_run, by_episode = deviations.mean(axis=1), deviations.mean(axis=0)
            if run_count == 1 or episode_count == 1:
                return cls(value, by_episode, defined_count)
            residuals = deviations - by_run[:, None] - by_episode
            residual = np.square(residuals).sum() / ((run_count - 1) * (episode_count - 1)) / deviations.size
            between_runs = Variance(by_run.var(ddof=1) / run_count, run_count - 1)
            return cls(value, by_episode, defined_count, (between_runs,), residual)

    def __sub__(self, other: Self) -> Self:
        """Return the difference, paired by episode. The two policies' training runs are independent."""
        defined_count = min(self.defined_count, other.defined_count)
        if self._is_identical(other):
            return type(self)(0.0, np.zeros_like(self.by_episode), defined_count)
        return type(self)(
            self.value - other.value,
            self.by_episode - other.by_episode,
            defined_count,
            _merge_variances(self.between_runs + other.between_runs),
            self.residual + other.residual,
        )

    def _is_identical(self, other: Self) -> bool:
        """An agent that learns a baseline's exact rule must not beat it by a rounding error."""
        tolerance = _ROUNDING_TOLERANCE * (abs(self.value) + np.abs(self.by_episode).max())
        gaps = [abs(self.value - other.value), np.abs(self.by_episode - other.by_episode).max()]
        spreads = [np.sqrt(term.value) for term in self.between_runs + other.between_runs]
        return all(gap <= tolerance for gap in gaps + spreads)

    def compute_interval(self) -> Interval:
        """Return the interval whose critical value is the variance-weighted mean of the terms' Student quantiles.

        This is Cochran and Cox's rule. Satterthwaite's degrees of freedom would cover as little as 87% with two runs.
        """
        episode_count, count = len(self.by_episode), self.defined_count
        if count < 2 or not np.isfinite(self.by_episode).all():
            return Interval(self.value)
        bessel_correction = count / (count - 1)
        between_episodes = max(bessel_correction * self.by_episode.var() / episode_count - self.residual, 0.0)
        terms = (Variance(between_episodes, count - 1), *self.between_runs)
        total = sum(term.value for term in terms)
        if total == 0:
            return Interval(self.value, 0.0)
        critical = sum(term.value * stdtrit(term.degrees_of_freedom, (1 + LEVEL) / 2) for term in terms) / total
        return Interval(self.value, float(critical * np.sqrt(total)))
