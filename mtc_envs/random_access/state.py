"""The state of a batch of cells.

Waiting requests are in a timing wheel: one linked list for each RAO, modulo the wheel's size. The cost of a step
therefore follows its attempts and barring checks, not the number of devices.
"""

import math
from typing import NamedTuple

import numpy as np

from mtc_envs.random_access.parameters import RandomAccessParams
from mtc_envs.random_access.traffic import Traffic, get_device_capacity, get_histogram_size, make_traffic

# ac-BarringFactor of TS 36.331, then 1 for no barring; and the backoff indicators of TS 36.321.
BARRING_FACTORS = np.array([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1])
BACKOFF_WINDOWS_MS = np.array([0.0, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 960])

RAR_START_MS = 3  # preamble 1, detection 2
MSG3_DELAY_MS = 5  # from the grant's subframe
MIN_RESOLUTION_MS = 6  # Msg3 1, processing 4, Msg4 1
MSG3_ROUND_TRIP_MS, MSG4_ROUND_TRIP_MS = 8, 5
RESOLUTION_TIMEOUT_MS = 48
MAX_HARQ_TRANSMISSIONS = 5

# The observation is these signals, at each of these rates of exponential averaging.
DECODED, COLLIDED, REPORTS, ALARMS, FACTOR, WINDOW = range(SIGNAL_COUNT := 6)
SMOOTHING_RATES = np.array([1, 1 / 4, 1 / 32])

DELAY_BINS_PER_OCTAVE, DELAY_BIN_COUNT = 8, 256  # bin i starts at 2^(i/8) ms
NO_DEVICE = -1
PREFETCH_RAO_COUNT = 16
# A request's `status` packs, from bit 0: whether it is an alarm, its attempts so far (8 bits), and its arrival RAO.
ALARM_BIT, ATTEMPT_SHIFT, ARRIVAL_SHIFT = 1, 1, 9
REQUEST = np.dtype([("next_device", np.int32), ("status", np.uint32)])
SENDER = np.dtype([("device", np.int32), ("random_bits", np.uint32)])

CONFIG = np.dtype(
    [(name, np.int64) for name in ("n_preambles", "grants_per_rar", "grants_per_rao", "rar_window_ms")]
    + [(name, np.int64) for name in ("max_attempts", "raos_per_step", "horizon", "collisions_visible")]
    + [(name, np.float64) for name in ("rao_period_ms", "alarm_fraction", "harq_error_prob", "barring_time_ms")]
    + [(name, np.float64) for name in ("energy_cost", "transmit_power_w", "receive_power_w")]
    + [(name, np.float64, (2,)) for name in ("deadlines_ms", "costs_per_ms")]  # of a report, and of an alarm
)
# Sums over the last step.
STEP_COUNTS = np.dtype(
    [(name, np.int64) for name in ("arrivals", "barred", "attempts", "first_attempts", "decoded", "collided")]
    + [(name, np.int64) for name in ("failures", "transmit_ms", "receive_ms")]
    + [
        ("connections", np.int64, (2,)),
    ]
    + [(name, np.float64) for name in ("barring_cost", "delay_cost", "failure_cost")]
)
CELL = np.dtype(
    [
        ("key", np.uint64),
        ("step_count", np.int64),
        ("rao", np.int64),
        ("device_count", np.int64),
        ("burst_start", np.int64),  # in RAOs
        ("burst_end", np.int64),
        ("barring_factor", np.float64),
        ("backoff_ms", np.float64),
        ("signals", np.float64, (len(SMOOTHING_RATES), SIGNAL_COUNT)),
        # Sums over the episode. Pairs are by class: reports, then alarms.
        ("arrival_count", np.int64),  # also the index of the next device to arrive
        ("alarm_count", np.int64),
        ("backlog", np.int64),  # devices that have sent a preamble and will send another
        ("failure_count", np.int64),
        ("connection_counts", np.int64, (2,)),
        ("delay_sums_ms", np.float64, (2,)),
        ("timely_alarm_count", np.int64),
        ("connected_attempt_count", np.int64),
        ("burst_collision_count", np.int64),
        ("energy_mj", np.float64),
    ],
    align=True,
)
HISTORY = np.dtype([(name, np.float32) for name in ("arrivals", "attempts", "connections", "barring_factor")])


class CellState(NamedTuple):
    """The arrays that the kernels work on."""

    config: np.ndarray  # (1,) of CONFIG
    traffic: Traffic
    cells: np.ndarray  # (num_envs,) of CELL
    step_counts: np.ndarray  # (num_envs,) of STEP_COUNTS
    arrival_histograms: np.ndarray  # (num_envs, RAOs)
    requests: np.ndarray  # (num_envs, devices) of REQUEST; devices are numbered in order of arrival
    wheels: np.ndarray  # (num_envs, a power of two): the first device of each RAO's list
    delay_histograms: np.ndarray  # (num_envs, 2, DELAY_BIN_COUNT): connected devices, by class
    histories: np.ndarray  # (num_envs, horizon) of HISTORY, valid up to a cell's `step_count`
    senders: np.ndarray  # scratch, of SENDER: the devices that send a preamble in one RAO
    preamble_senders: np.ndarray  # scratch, by preamble: the index in `senders` of its last sender
    cursors: np.ndarray  # scratch, (PREFETCH_RAO_COUNT,): a device in each list that is being prefetched


def allocate_state(params: RandomAccessParams, num_envs: int) -> CellState:
    """Return the state of `num_envs` cells."""
    deadlines_ms = np.array([params.report_deadline_ms, params.alarm_deadline_ms])
    values = dict(params, grants_per_rao=params.grants_per_rao, deadlines_ms=deadlines_ms)
    values["costs_per_ms"] = [1, params.alarm_weight] / deadlines_ms
    capacity = get_device_capacity(params)
    return CellState(
        config=np.array([tuple(values[name] for name in CONFIG.names or ())], CONFIG),
        traffic=make_traffic(params),
        cells=np.zeros(num_envs, CELL),
        step_counts=np.zeros(num_envs, STEP_COUNTS),
        arrival_histograms=np.zeros((num_envs, get_histogram_size(params)), np.int32),
        requests=np.zeros((num_envs, capacity), REQUEST),
        wheels=np.zeros((num_envs, _get_wheel_size(params)), np.int32),
        delay_histograms=np.zeros((num_envs, 2, DELAY_BIN_COUNT), np.int32),
        histories=np.zeros((num_envs, params.horizon), HISTORY),
        senders=np.zeros(capacity, SENDER),
        preamble_senders=np.zeros(params.n_preambles, np.int32),
        cursors=np.zeros(PREFETCH_RAO_COUNT, np.int32),
    )


def count_cell_bytes(params: RandomAccessParams) -> int:
    """Return the memory of one cell's arrays."""
    counter_count = get_histogram_size(params) + _get_wheel_size(params) + 2 * DELAY_BIN_COUNT
    return REQUEST.itemsize * get_device_capacity(params) + HISTORY.itemsize * params.horizon + 4 * counter_count


def _get_wheel_size(params: RandomAccessParams) -> int:
    """Return a power of two that exceeds the longest wait, in RAOs, by at least a step."""
    max_attempt_ms = RAR_START_MS + params.rar_window_ms + MSG3_DELAY_MS + RESOLUTION_TIMEOUT_MS
    max_wait_ms = max(1.3 * params.barring_time_ms, max_attempt_ms + BACKOFF_WINDOWS_MS[-1])
    return 1 << (math.ceil(max_wait_ms / params.rao_period_ms) + params.raos_per_step).bit_length()
