"""Predicting a device's next packet from its own history, and learning how often each kind of prediction hits.

Four predictors can name a slot: the calendar, the device's recent period, a repeat of its last interval, and the slot
after its last packet. The set of those that do is the slot's *context*. Any other slot up to `MAX_BURST_LAG` after a
packet has a context for its lag. Each device has a running hit rate for each context. Times are in slots.
"""

import math
from typing import Any

import numpy as np

from baselines.grant.tracking import find_next_report
from mtc_envs.core.compilation import kernel

MAX_BURST_LAG = 10
CALENDAR, RECENT_PERIOD, LAST_INTERVAL, PREVIOUS_SLOT = 1, 2, 4, 8
OVERDUE = 16  # set with a period's bit if an earlier report has not arrived
_LAG_OFFSET = 2 * OVERDUE
CONTEXT_COUNT = _LAG_OFFSET + MAX_BURST_LAG + 1
CONTEXT_BITS = np.where(np.arange(CONTEXT_COUNT) < _LAG_OFFSET, np.arange(CONTEXT_COUNT), 0)

INTERVALS = np.dtype(
    [
        ("last_time", float),
        ("last_interval", float),
        ("recent_period", float),  # the latest interval that occurred twice in a row; zero before then
        ("run_length", float),  # consecutive intervals that were multiples of it
    ]
)
NO_INTERVALS = (-math.inf, math.inf, 0.0, 0.0)

_MAX_PERIODS = 5  # a recent period predicts this many reports after the last packet
_RATE_WINDOW = 24  # trials; a hit rate is an exponential average over about this many
_MIN_RUN_LENGTH = 3


def make_hit_rates(n_devices: int) -> np.ndarray:
    """Return the prior rates and their trial counts, shape (2, devices, contexts).

    A predictor is trusted until it has missed a few times, and a mere lag only once it has hit.
    """
    rates = np.full((2, n_devices, CONTEXT_COUNT), 2, np.float32)
    rates[0] = np.where(CONTEXT_BITS, 0.5, 0)
    return rates


@kernel
def update_intervals(model: Any, intervals: Any, time: float) -> bool:
    """Observe a packet. Return whether it continues a run of a recent period that is too long to be a burst."""
    if np.floor(time) <= intervals.last_time:
        return False  # a repeat within one slot
    interval, period = time - intervals.last_time, intervals.recent_period
    periods = np.rint(interval / period) if period else 0.0
    is_repeated = abs(interval - intervals.last_interval) <= _get_tolerance(model, interval)
    is_multiple = 1 <= periods <= _MAX_PERIODS and abs(interval - periods * period) <= _get_tolerance(model, period)
    if is_multiple:
        intervals.run_length += 1
        intervals.recent_period += (interval / periods - period) / min(intervals.run_length + 1, _RATE_WINDOW)
    elif is_repeated:
        intervals.recent_period, intervals.run_length = (interval + intervals.last_interval) / 2, 2.0
    else:
        intervals.run_length = 0.0
    intervals.last_time, intervals.last_interval = time, interval
    return intervals.run_length >= _MIN_RUN_LENGTH and intervals.recent_period > MAX_BURST_LAG


@kernel
def find_candidate(model: Any, track: Any, intervals: Any, slot: float) -> tuple[float, int]:
    """Return the first slot from `slot` on that has a context, or infinity, and that context."""
    last_time, period = intervals.last_time, intervals.recent_period
    report, repeat = find_next_report(model, track, slot), np.floor(last_time + intervals.last_interval)
    periods = max(np.ceil((slot - last_time) / period), 1.0) if period else math.inf
    recent = max(np.floor(last_time + periods * period), slot) if periods <= _MAX_PERIODS else math.inf
    lag = slot - np.floor(last_time)
    first = slot if lag <= MAX_BURST_LAG else min(report, recent, repeat if repeat >= slot else math.inf)
    context = CALENDAR * (report == first) + RECENT_PERIOD * (recent == first)
    if context and first + 0.5 - last_time > 1.5 * (period if recent == first else model.period):
        context += OVERDUE
    context += LAST_INTERVAL * (repeat == first) + PREVIOUS_SLOT * (lag == 1)
    return first, context or _LAG_OFFSET + int(min(lag, MAX_BURST_LAG))


@kernel
def update_hit_rates(
    model: Any, track: Any, intervals: Any, rates: np.ndarray, trials: np.ndarray, time: float
) -> None:
    """Count the candidates since the device's last packet, of which only one in the slot of `time` is a hit.

    Call it before the packet updates `track` and `intervals`.
    """
    slot = np.floor(intervals.last_time)
    while -math.inf < slot < np.floor(time):
        slot, context = find_candidate(model, track, intervals, slot + 1)
        if slot <= time:
            trials[context] = min(trials[context] + 1, _RATE_WINDOW)
            rates[context] += ((slot == np.floor(time)) - rates[context]) / trials[context]


@kernel
def _get_tolerance(model: Any, period: float) -> float:
    """Return how far two intervals may differ and still be the same period."""
    return min(max(model.gate, 1.0), period / 4)
