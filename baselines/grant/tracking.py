"""Tracking the phase of one periodic device from packet to packet.

Reports are lost, clocks drift and event packets are interleaved, so the next report is expected an integer number of
periods after the last *report* observed, the anchor. Any other packet is aperiodic. Times are floats in any one unit.
"""

import math
from typing import Any

import numpy as np

from mtc_envs.core.compilation import kernel, subroutine

APERIODIC_HISTORY = 16  # aperiodic packets that are stored for each device

PERIOD_MODEL = np.dtype(
    [
        ("period", float),  # zero for a device that has none
        ("gate", float),  # a packet within this distance of an expected time is the report
        ("time_error", float),  # bound on the difference between a packet's true and recorded time
        ("timeout", float),  # the anchor expires after this long with no report
        ("gain", float),  # the fraction of a report's timing error by which the anchor moves
    ]
)
TRACK = np.dtype(
    [
        ("anchor", float),
        ("lock_duration", float),  # for this long after the anchor, aperiodic packets cannot move it
    ]
)
NO_ANCHOR = (-math.inf, 0.0)


@kernel
def update_track(model: Any, track: Any, aperiodic_times: np.ndarray, time: float) -> float:
    """Observe a packet. Return the number of periods since the anchor if it is a report, and zero otherwise.

    `aperiodic_times` holds the times of the latest aperiodic packets, newest first.
    """
    periods = _count_periods(model, time - track.anchor)
    if periods:
        expected = track.anchor + periods * model.period
        observed = min(max(expected, time - model.time_error), time + model.time_error)
        track.anchor = observed + (1 - model.gain) * (expected - observed)
        track.lock_duration = model.timeout / 2
    elif model.period:
        _observe_aperiodic_packet(model, track, aperiodic_times, time)
    return periods


@kernel
def find_next_report(model: Any, track: Any, slot: float) -> float:
    """Return the first slot from `slot` on in which a report is expected, or infinity. Times are in slots."""
    if not model.period or slot - track.anchor > model.timeout:
        return math.inf
    delay = max(np.ceil((slot - track.anchor) / model.period), 1.0) * model.period
    return max(np.floor(track.anchor + delay), slot) if delay <= model.timeout else math.inf


@kernel
def reset_track(track: Any, aperiodic_times: np.ndarray) -> None:
    track.anchor, track.lock_duration = NO_ANCHOR
    for index in range(len(aperiodic_times)):
        aperiodic_times[index] = -math.inf


@kernel
def _count_periods(model: Any, elapsed: float) -> float:
    if not model.period or elapsed > model.timeout:
        return 0.0
    periods = np.rint(elapsed / model.period)
    return periods if abs(elapsed - periods * model.period) <= model.gate else 0.0


@subroutine
def _observe_aperiodic_packet(model: Any, track: Any, aperiodic_times: np.ndarray, time: float) -> None:
    """Move the anchor to this packet, locked for one period, if the device has restarted or the anchor was wrong.

    That is assumed if the anchor has expired, or if it is unlocked and this packet is an integer number of periods
    after another aperiodic packet.
    """
    silence, previous_time = time - track.anchor, time
    should_move = silence > model.timeout
    for index in range(len(aperiodic_times)):
        aperiodic_times[index], previous_time = previous_time, aperiodic_times[index]
        should_move = should_move or (silence > track.lock_duration and _count_periods(model, time - previous_time) > 0)
    if should_move:
        track.anchor, track.lock_duration = time, model.period + model.gate
