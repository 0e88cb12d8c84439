"""Dynamic barring from the backlog B (devices in backoff) and the demand d (first attempts due per RAO, unbarred)."""

from typing import Any

import numpy as np
from pydantic import Field

from baselines.policy import Oracle, Policy, PolicyState
from baselines.random_access.actions import find_nearest_actions
from baselines.task import Task
from mtc_envs.core.compilation import compiled
from mtc_envs.core.parameters import Checked
from mtc_envs.random_access.parameters import RandomAccessParams
from mtc_envs.random_access.procedure import count_barred_reports
from mtc_envs.random_access.state import (
    ALARMS,
    BACKOFF_WINDOWS_MS,
    BARRING_FACTORS,
    COLLIDED,
    DECODED,
    FACTOR,
    RAR_START_MS,
    REPORTS,
    WINDOW,
    CellState,
)

MEAN_DETECTION_PROBABILITY = 0.83  # over first and later attempts, near capacity
# Overload is detected when the decoded fraction falls below _DROP_RATIO of a recent peak above _MIN_PEAK.
_MIN_PEAK, _DROP_RATIO, _PEAK_DECAY, _OVERLOAD_DECAY = 12 / 54, 0.35, 0.95, 0.9
_MIN_RATE = 1e-9


class ControlSettings(Checked):
    target_rate: float = Field(15.6, gt=0, le=1000, description="First attempts to admit per RAO when B is 0")
    backlog_gain: float = Field(0.0308, ge=0, le=10, description="Decrease of that rate per device in B")
    retry_rate: float = Field(25.8, gt=0, le=1000, description="Retries per RAO for which the window is sized")
    min_backoff_ms: float = Field(9.0, ge=0, le=960, description="Lower limit of the window")
    max_backoff_ms: float = Field(162.0, ge=0, le=960, description="Upper limit of the window")


class BacklogSettings(Checked):
    """The defaults suit hidden collisions. With visible ones, those of `ControlSettings` replace them."""

    target_rate: float = Field(13.2, gt=0, le=1000, description="First attempts to admit per RAO when B is 0")
    backlog_gain: float = Field(0.0166, ge=0, le=10, description="Decrease of that rate per device in B")
    retry_rate: float = Field(16.7, gt=0, le=1000, description="Retries per RAO for which the window is sized")
    min_backoff_ms: float = Field(8.0, ge=0, le=960, description="Lower limit of the window")
    max_backoff_ms: float = Field(140.0, ge=0, le=960, description="Upper limit of the window")
    smoothing_rate: float = Field(0.46, gt=0, le=1, description="Rate of the averages that estimate d")
    overload_demand: float = Field(100.0, ge=0, le=1e6, description="The d assumed after a collapse; 0 turns this off")


_VISIBLE_DEFAULTS = dict(ControlSettings()) | {"smoothing_rate": 0.66, "overload_demand": 0.0}


def _compute_actions(params: RandomAccessParams, settings: Any, backlog: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Admit first attempts at the target rate, and spread the backlog's retries over a window that gives theirs."""
    pass_rate = (settings.target_rate - settings.backlog_gain * backlog) / np.maximum(demand, _MIN_RATE)
    factors = (pass_rate - params.alarm_fraction) / max(1 - params.alarm_fraction, _MIN_RATE)
    return find_nearest_actions(np.maximum(factors, BARRING_FACTORS[1]), compute_windows_ms(params, settings, backlog))


def compute_windows_ms(params: RandomAccessParams, settings: Any, backlog: np.ndarray) -> np.ndarray:
    """Return the backoff windows at which `backlog` devices retry at `retry_rate`, within the limits of `settings`."""
    # A retry follows after the RAR window, half a RAO of rounding and half the backoff window, on average.
    fixed_wait_ms = RAR_START_MS + params.rar_window_ms + params.rao_period_ms / 2
    windows_ms = 2 * (params.rao_period_ms * backlog / settings.retry_rate - fixed_wait_ms)
    return windows_ms.clip(settings.min_backoff_ms, settings.max_backoff_ms)


class BacklogControl(Policy):
    """Estimates the backlog and the demand, and sets the factor and the window to hold the channel near capacity."""

    Settings = BacklogSettings
    required_parameters = (
        "n_preambles",
        "rao_period_ms",
        "grants_per_rar",
        "rar_window_ms",
        "raos_per_step",
        "alarm_fraction",
    )

    def __init__(self, task: Task, settings: BacklogSettings, seed: int) -> None:
        super().__init__(task, settings, seed)
        is_visible = self.params.collisions_visible
        self._settings = settings.parse(_VISIBLE_DEFAULTS | settings.get_overrides()) if is_visible else settings
        self._retry_distributions = compute_retry_distributions(self.params)
        # The observed fraction of preambles against the Poisson load on each, over the range in which it rises.
        self._loads = loads = np.linspace(0, 12 if is_visible else 1, 1001)
        single_fractions = loads * np.exp(-loads)
        collided_fractions = 1 - np.exp(-loads) - single_fractions
        self._signal_index = COLLIDED if is_visible else DECODED
        self._signal_values = collided_fractions if is_visible else MEAN_DETECTION_PROBABILITY * single_fractions

    def remember(self, observations: np.ndarray) -> PolicyState:
        count = len(observations)
        scheduled_retries = np.zeros((count, self._retry_distributions.shape[1]))
        return scheduled_retries, np.zeros(count), np.ones(count), np.zeros(count), np.zeros(count)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        scheduled_retries, mean_first_attempts, mean_pass_rate, decoded_peak, min_demand = memory
        params, settings = self.params, self._settings

        # Rates per RAO in the last step. Column j of `scheduled_retries` is the rate j steps after it.
        attempts = params.n_preambles * np.interp(observations[:, self._signal_index], self._signal_values, self._loads)
        connections = params.grants_per_rao * (observations[:, REPORTS] + observations[:, ALARMS])
        window_indices = np.rint(observations[:, WINDOW] * (len(BACKOFF_WINDOWS_MS) - 1)).astype(int)
        scheduled_retries += np.maximum(attempts - connections, 0)[:, None] * self._retry_distributions[window_indices]
        first_attempts = np.maximum(attempts - scheduled_retries[:, 0], 0)
        scheduled_retries[:, :-1], scheduled_retries[:, -1] = scheduled_retries[:, 1:], 0
        backlog = params.raos_per_step * scheduled_retries.sum(axis=1)

        pass_rate = params.alarm_fraction + (1 - params.alarm_fraction) * observations[:, FACTOR]
        mean_first_attempts += settings.smoothing_rate * (first_attempts - mean_first_attempts)
        mean_pass_rate += settings.smoothing_rate * (pass_rate - mean_pass_rate)
        demand = mean_first_attempts / np.maximum(mean_pass_rate, _MIN_RATE)

        # With hidden collisions a collapsed channel looks idle, except that the decoded preambles fell abruptly.
        np.maximum(_PEAK_DECAY * decoded_peak, observations[:, DECODED], out=decoded_peak)
        is_overloaded = (decoded_peak > _MIN_PEAK) & (observations[:, DECODED] < _DROP_RATIO * decoded_peak)
        min_demand[:] = np.where(is_overloaded, settings.overload_demand, _OVERLOAD_DECAY * min_demand)
        return _compute_actions(params, settings, backlog, np.maximum(demand, min_demand))


def compute_retry_distributions(params: RandomAccessParams) -> np.ndarray:
    """Return, for each window, the distribution of the steps from an attempt without a grant to its retry."""
    samples = (np.arange(480) + 0.5) / 480
    waits_ms = RAR_START_MS + params.rar_window_ms + BACKOFF_WINDOWS_MS[:, None] * samples
    raos = np.ceil(waits_ms / params.rao_period_ms)[..., None] + np.arange(params.raos_per_step)
    steps = (raos // params.raos_per_step).astype(int).reshape(len(BACKOFF_WINDOWS_MS), -1)
    return np.array([np.bincount(row, minlength=steps.max() + 1) / len(row) for row in steps])


class Genie(Oracle):
    """The control law of `backlog`, on the true backlog and the next step's true demand."""

    Settings = ControlSettings

    def act(self, simulator: Any) -> np.ndarray:
        demand = np.empty(simulator.n_lanes)
        _count_demand(simulator.state, demand)
        return _compute_actions(simulator.params, self.settings, simulator.state.cells["backlog"], demand)


@compiled
def _count_demand(state: CellState, out: np.ndarray) -> None:
    rao_count = state.config[0].raos_per_step
    for env_index in range(len(out)):
        histogram, first_rao, count = state.arrival_histograms[env_index], state.cells[env_index].rao, 0
        for rao in range(first_rao, first_rao + rao_count):
            count += count_barred_reports(state.requests[env_index], state.wheels[env_index], rao)
            count += histogram[rao] if rao < len(histogram) else 0
        out[env_index] = count / rao_count
