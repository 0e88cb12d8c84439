"""Dynamic barring from a forecast of the arrivals and of the barred reports that return."""

import math

import numpy as np
from pydantic import Field

from baselines.policy import Policy, PolicyState
from baselines.random_access.actions import find_nearest_actions
from baselines.random_access.backlog import (
    MEAN_DETECTION_PROBABILITY,
    BacklogControl,
    compute_retry_distributions,
    compute_windows_ms,
)
from baselines.task import Task
from mtc_envs.core.parameters import Checked
from mtc_envs.random_access.parameters import RandomAccessParams
from mtc_envs.random_access.state import ALARMS, BACKOFF_WINDOWS_MS, BARRING_FACTORS, DECODED, FACTOR, REPORTS, WINDOW

_LOADS = 4 * np.linspace(0, 1, 65)[1:] ** 2  # the posterior's grid, in attempts per preamble
# The scale of the Laplace prior on first attempts per RAO: a constant, plus a fraction of the admitted arrivals.
_PRIOR_SCALE, _RELATIVE_PRIOR_SCALE = 1.2, 0.1
# A collapse looks like a drop of the arrivals, so a step lowers their estimate by at most this fraction, plus a rate.
_MAX_RELATIVE_DROP, _MAX_DROP = 0.1, 0.1
# Overload is detected when fewer than _DROP_RATIO of the expected first attempts are decoded, if those exceed
# _MIN_OVERLOAD per preamble.
_MIN_OVERLOAD, _DROP_RATIO, _OVERLOAD_DECAY = 0.15, 0.5, 0.9
_TREND_DECAY = 0.95
_MIN_RATE = 1e-9


class ForecastSettings(Checked):
    target_rate: float = Field(15.5, gt=0, le=1000, description="First attempts to admit per RAO when B is 0")
    backlog_gain: float = Field(0.022, ge=0, le=10, description="Decrease of that rate per device in B")
    retry_rate: float = Field(24.0, gt=0, le=1000, description="Retries per RAO for which the window is sized")
    min_backoff_ms: float = Field(8.0, ge=0, le=960, description="Lower limit of the window")
    max_backoff_ms: float = Field(140.0, ge=0, le=960, description="Upper limit of the window")
    smoothing_rate: float = Field(0.5, gt=0, le=1, description="Rate of the arrivals' average while no reports return")
    min_smoothing_rate: float = Field(0.06, gt=0, le=1, description="That rate when returning reports dominate")
    trend_rate: float = Field(0.17, ge=0, le=1, description="Fraction of each correction that is added to the trend")
    lookahead_steps: float = Field(3.0, ge=0, le=100, description="Further steps of a rising trend to allow for")
    overload_demand: float = Field(100.0, ge=0, le=1e6, description="The d assumed after a collapse; 0 turns this off")


class ForecastControl(Policy):
    """The control law of `backlog`, on a forecast of the arrivals and of the barred reports that return."""

    Settings = ForecastSettings
    required_parameters = (*BacklogControl.required_parameters, "barring_time_ms", "horizon")

    def __init__(self, task: Task, settings: ForecastSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._retry_distributions = compute_retry_distributions(self.params)
        self._return_distribution = compute_return_distribution(self.params)
        self._attempt_grid = self.params.n_preambles * _LOADS
        self._root_decoded = np.sqrt(MEAN_DETECTION_PROBABILITY * self._attempt_grid * np.exp(-_LOADS))

    def remember(self, observations: np.ndarray) -> PolicyState:
        count = len(observations)
        retries = np.zeros((count, self._retry_distributions.shape[1]))
        return retries, np.zeros((count, len(self._return_distribution))), *np.zeros((3, count))

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        # Rates are per RAO. Column j of `retries` and `returns` is the rate j steps after the last one.
        retries, returns, arrivals, trend, min_demand = memory
        params, settings, alarm_fraction = self.params, self.settings, self.params.alarm_fraction
        factor, decoded = observations[:, FACTOR], params.n_preambles * observations[:, DECODED]
        pass_rate = np.maximum(alarm_fraction + (1 - alarm_fraction) * factor, BARRING_FACTORS[1])
        connections = params.grants_per_rao * (observations[:, REPORTS] + observations[:, ALARMS])
        window_indices = np.rint(observations[:, WINDOW] * (len(BACKOFF_WINDOWS_MS) - 1)).astype(int)
        retry_distributions = self._retry_distributions[window_indices]

        # A fraction of the failed attempts is repeated within the step, which multiplies the attempts.
        expected_first_attempts = pass_rate * arrivals + factor * returns[:, 0]
        multiplier = 1 / (1 - retry_distributions[:, 0])
        prior_mean = connections + multiplier * (expected_first_attempts + retries[:, 0] - connections)
        prior_scale = multiplier * (_PRIOR_SCALE + _RELATIVE_PRIOR_SCALE * pass_rate * arrivals)
        attempts = self.estimate_attempts(decoded, prior_mean, prior_scale)
        retries += np.maximum(attempts - connections, 0)[:, None] * retry_distributions

        error = (np.maximum(attempts - retries[:, 0], 0) - expected_first_attempts) / pass_rate
        returning_fraction = returns[:, 0] / (returns[:, 0] + arrivals + 0.5)
        rate = np.interp(returning_fraction, (0, 1), (settings.smoothing_rate, settings.min_smoothing_rate))
        correction = np.maximum(rate * error, -_MAX_RELATIVE_DROP * arrivals - _MAX_DROP)
        arrivals += correction
        trend += settings.trend_rate * correction
        barred = (1 - factor) * np.maximum((1 - alarm_fraction) * arrivals + returns[:, 0], 0)
        returns += barred[:, None] * self._return_distribution

        for schedule in retries, returns:
            schedule[:, :-1], schedule[:, -1] = schedule[:, 1:], 0
        np.maximum(arrivals + trend, 0, out=arrivals)
        trend *= _TREND_DECAY

        is_load_high = expected_first_attempts > _MIN_OVERLOAD * params.n_preambles
        is_overloaded = is_load_high & (decoded < _DROP_RATIO * expected_first_attempts)
        min_demand[:] = np.where(is_overloaded, settings.overload_demand, _OVERLOAD_DECAY * min_demand)

        backlog = params.raos_per_step * retries.sum(axis=1)
        report_target = settings.target_rate - settings.backlog_gain * backlog - alarm_fraction * arrivals
        reports = (1 - alarm_fraction) * (arrivals + settings.lookahead_steps * np.maximum(trend, 0)) + returns[:, 0]
        factors = np.maximum(report_target / np.maximum(reports, min_demand + _MIN_RATE), BARRING_FACTORS[1])
        return find_nearest_actions(factors, compute_windows_ms(params, settings, backlog))

    def estimate_attempts(self, decoded: np.ndarray, prior_mean: np.ndarray, prior_scale: np.ndarray) -> np.ndarray:
        """Return the posterior mean of the attempts per RAO, given the decoded preambles per RAO and a Laplace prior.

        The square root of a Poisson count is nearly normal, with a variance of 1/4.
        """
        log_weights = -np.abs(self._attempt_grid - prior_mean[:, None]) / prior_scale[:, None]
        log_weights -= 2 * self.params.raos_per_step * (np.sqrt(decoded)[:, None] - self._root_decoded) ** 2
        log_weights -= log_weights.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum(log_weights, -100)) * np.sqrt(_LOADS)  # the grid's spacing
        return weights @ self._attempt_grid / weights.sum(axis=1)


def compute_return_distribution(params: RandomAccessParams) -> np.ndarray:
    """Return the distribution of a barred report's wait in steps, rounded to at least 1, up to the horizon."""
    mean_steps = max(params.barring_time_ms / (params.rao_period_ms * params.raos_per_step), _MIN_RATE)
    upper_edges = np.arange(1, min(math.ceil(1.3 * mean_steps), params.horizon) + 1) + 0.5
    return np.diff(np.clip((upper_edges / mean_steps - 0.7) / 0.6, 0, 1), prepend=(0, 0))
