"""The kernels of ``mtc/RandomAccess-v0``: a step of several RAOs, and what is observed and measured of it."""

import math
from typing import Any

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.streams import Bits, episode_key
from mtc_envs.random_access.procedure import CellView, prefetch_requests, run_rao
from mtc_envs.random_access.state import (
    BACKOFF_WINDOWS_MS,
    BARRING_FACTORS,
    FACTOR,
    NO_DEVICE,
    PREFETCH_RAO_COUNT,
    SIGNAL_COUNT,
    SMOOTHING_RATES,
    CellState,
)
from mtc_envs.random_access.traffic import draw_arrivals

REWARD_SCALE = 1000.0


@kernel
def begin_episode(state: CellState, env_index: int, seed: Bits, episode: int) -> None:
    cell, histogram = state.cells[env_index], state.arrival_histograms[env_index]
    cell.key, cell.step_count, cell.rao = episode_key(seed, episode), 0, 0
    cell.device_count, cell.burst_start, cell.burst_end = draw_arrivals(state.traffic, cell.key, histogram)
    cell.barring_factor, cell.backoff_ms, cell.energy_mj = 1.0, 0.0, 0.0
    cell.arrival_count = cell.alarm_count = cell.backlog = cell.failure_count = 0
    cell.timely_alarm_count = cell.connected_attempt_count = cell.burst_collision_count = 0
    for device_class in range(2):
        cell.connection_counts[device_class], cell.delay_sums_ms[device_class] = 0, 0.0
        _fill_array(state.delay_histograms[env_index, device_class], 0)
    for row in range(len(SMOOTHING_RATES)):
        for column in range(SIGNAL_COUNT):
            cell.signals[row, column] = column == FACTOR
    _fill_array(state.wheels[env_index], NO_DEVICE)
    _clear_counts(state.step_counts[env_index])


@kernel
def step_cell(state: CellState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    config, cell, counts = state.config[0], state.cells[env_index], state.step_counts[env_index]
    requests, wheel, histogram = state.requests[env_index], state.wheels[env_index], state.arrival_histograms[env_index]
    delay_histograms = state.delay_histograms[env_index]
    view = CellView(config, cell, counts, requests, wheel, delay_histograms, state.senders, state.preamble_senders)
    cell.barring_factor, cell.backoff_ms = BARRING_FACTORS[int(action[0])], BACKOFF_WINDOWS_MS[int(action[1])]
    _clear_counts(counts)
    for offset in range(config.raos_per_step):
        if offset % PREFETCH_RAO_COUNT == 0:
            prefetch_requests(view, min(config.raos_per_step - offset, PREFETCH_RAO_COUNT), state.cursors)
        run_rao(view, histogram[cell.rao] if cell.rao < len(histogram) else 0)
    _update_signals(config, cell, counts, action[1] / (len(BACKOFF_WINDOWS_MS) - 1))
    _accumulate_counts(config, cell, counts, state.histories[env_index, cell.step_count])
    barring, delay, failure, energy = _compute_reward_parts(config, counts)
    terminated = _count_pending(cell) == 0
    return barring + delay + failure + energy, terminated, not terminated and cell.step_count == config.horizon


@kernel
def _update_signals(config: Any, cell: Any, counts: Any, window_signal: float) -> None:
    preamble_count = config.raos_per_step * config.n_preambles
    grant_count = config.raos_per_step * config.grants_per_rao
    latest = (
        counts.decoded / preamble_count,
        counts.collided * config.collisions_visible / preamble_count,
        counts.connections[0] / grant_count,
        counts.connections[1] / grant_count,
        cell.barring_factor,
        window_signal,
    )
    for row in range(len(SMOOTHING_RATES)):
        rate = SMOOTHING_RATES[row]
        for column in range(SIGNAL_COUNT):
            cell.signals[row, column] = (1 - rate) * cell.signals[row, column] + rate * latest[column]


@kernel
def _accumulate_counts(config: Any, cell: Any, counts: Any, history: Any) -> None:
    connection_count = counts.connections[0] + counts.connections[1]
    for device_class in range(2):
        cell.connection_counts[device_class] += counts.connections[device_class]
    cell.failure_count += counts.failures
    cell.backlog += counts.first_attempts - connection_count - counts.failures
    cell.energy_mj += _compute_energy_mj(config, counts)
    history.arrivals, history.attempts, history.connections = counts.arrivals, counts.attempts, connection_count
    history.barring_factor = cell.barring_factor
    cell.step_count += 1


@kernel
def _compute_reward_parts(config: Any, counts: Any) -> tuple[float, float, float, float]:
    energy_cost, scale = config.energy_cost * _compute_energy_mj(config, counts), -1 / REWARD_SCALE
    return scale * counts.barring_cost, scale * counts.delay_cost, scale * counts.failure_cost, scale * energy_cost


@kernel
def _compute_energy_mj(config: Any, counts: Any) -> float:
    return float(config.transmit_power_w * counts.transmit_ms + config.receive_power_w * counts.receive_ms)


@kernel
def _count_pending(cell: Any) -> int:
    return int(cell.device_count - cell.connection_counts[0] - cell.connection_counts[1] - cell.failure_count)


@kernel
def _clear_counts(counts: Any) -> None:
    counts.arrivals = counts.barred = counts.attempts = counts.first_attempts = counts.decoded = counts.collided = 0
    counts.failures = counts.transmit_ms = counts.receive_ms = counts.connections[0] = counts.connections[1] = 0
    counts.barring_cost = counts.delay_cost = counts.failure_cost = 0.0


@kernel
def _fill_array(array: np.ndarray, value: int) -> None:
    for index in range(len(array)):
        array[index] = value


@kernel
def write_observation(state: CellState, env_index: int, out: np.ndarray) -> None:
    signals = state.cells[env_index].signals
    for row in range(len(SMOOTHING_RATES)):
        for column in range(SIGNAL_COUNT):
            out[row * SIGNAL_COUNT + column] = signals[row, column]


@kernel
def compute_metrics(state: CellState, env_index: int) -> tuple[float, ...]:
    config, cell = state.config[0], state.cells[env_index]
    connection_count = cell.connection_counts[0] + cell.connection_counts[1]
    # A truncated episode has not simulated the rest of its burst. A terminated one has no senders left.
    burst_end = min(cell.burst_end, cell.rao) if _count_pending(cell) else cell.burst_end
    return (
        connection_count / cell.device_count,
        _divide_or_nan(cell.delay_sums_ms[0], cell.connection_counts[0]),
        _divide_or_nan(cell.delay_sums_ms[1], cell.connection_counts[1]),
        _divide_or_nan(cell.alarm_count - cell.timely_alarm_count, cell.alarm_count),
        _divide_or_nan(cell.connected_attempt_count, connection_count),
        cell.burst_collision_count / (max(burst_end - cell.burst_start, 1) * config.n_preambles),
        cell.energy_mj / cell.device_count,
        1.0 * cell.device_count,
        1.0 * connection_count,
        1.0 * cell.failure_count,
        1.0 * _count_pending(cell),
    )


@kernel
def _divide_or_nan(total: float, count: int) -> float:
    return total / count if count else math.nan


@kernel
def write_step_info(state: CellState, env_index: int, out: Any) -> None:
    config, cell, counts = state.config[0], state.cells[env_index], state.step_counts[env_index]
    parts = _compute_reward_parts(config, counts)
    out.reward_barring, out.reward_access_delay, out.reward_failure, out.reward_energy = parts
    out.arrivals, out.barred, out.failures = counts.arrivals, counts.barred, counts.failures
    out.attempts, out.first_attempts = counts.attempts, counts.first_attempts
    out.decoded, out.collided = counts.decoded, counts.collided
    out.connected_reports, out.connected_alarms = counts.connections[0], counts.connections[1]
    out.backlog, out.pending, out.energy_mj = cell.backlog, _count_pending(cell), _compute_energy_mj(config, counts)
    out.barring_factor, out.backoff_ms = cell.barring_factor, cell.backoff_ms
