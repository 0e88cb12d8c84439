"""Choosing the default slot length of a log, and the offset of its slots."""

import math

import numpy as np

from baselines.grant.periods import find_periods
from baselines.grant.slotted_log import find_resolution
from mtc_envs.core.packet_log import EARLIER_PERCENT, PacketLog

_ROUND_SLOTS = np.array(
    [step * 10.0**power for power in range(-6, 1) for step in (1, 2, 5)]
    + [10, 20, 30]
    + [60 * minutes for minutes in (1, 2, 5, 10, 20, 30, 60)]
)
_SAMPLED_DEVICES, _SAMPLED_PACKETS = 64, 200_000  # periods are estimated from whichever sample is larger
_MIN_SLOT_COUNT = 100
_PHASE_BINS = 10  # candidate positions of a slot's edge


def choose_slot(log: PacketLog, n_grants: int) -> float:
    """Return a round slot length in seconds, computed from the earlier part of `log` only.

    It is about the short gap between packets, so that most neighbours fall in different slots, and at most a tenth of
    the median period. Where reports make that gap short, it grows until links reach across the other devices' gaps.
    In a busy log it grows to the time in which `n_grants` packets come, up to a second. It is never below the clock's
    tick or the reports' jitter, which counts up to a quarter of the period.
    """
    seconds, devices = _get_earlier_part(log.seconds), _get_earlier_part(log.device)
    if not len(seconds) or seconds[0] == seconds[-1]:
        return 1.0
    resolution = find_resolution(seconds)
    is_sampled = devices % math.ceil(min(len(log.names) / _SAMPLED_DEVICES, len(devices) / _SAMPLED_PACKETS)) == 0
    periods = find_periods(seconds[is_sampled], devices[is_sampled], len(log.names), resolution)
    is_periodic = periods["period"] > 0
    fill_seconds = float(np.median(seconds[n_grants:] - seconds[:-n_grants])) if len(seconds) > n_grants else 0.0
    target, jitter = _compute_short_gap(seconds), 0.0
    if is_periodic.any():
        period = np.median(periods["period"][is_periodic])
        jitter = min(np.median(periods["tolerance"][is_periodic]), period / 4)
        target = max(
            min(target, period / 10), min(_compute_short_gap(seconds[~is_periodic[devices]]), period, fill_seconds) / 4
        )
    target = min(max(target, min(fill_seconds, 1)), (seconds[-1] - seconds[0]) / _MIN_SLOT_COUNT)
    nearest = _ROUND_SLOTS[np.abs(np.log(_ROUND_SLOTS / target)).argmin()]
    ticks = _ROUND_SLOTS / resolution
    is_valid = (max(nearest, jitter, 2 * log.rounding) <= _ROUND_SLOTS) & (
        np.abs(ticks - np.rint(ticks)) < 1e-6 * ticks
    )
    return float(f"{_ROUND_SLOTS[is_valid].min(initial=_ROUND_SLOTS[-1]):g}")


def round_slot_up(seconds: float) -> float:
    """Return the shortest round slot length of at least `seconds`."""
    return float(f"{_ROUND_SLOTS[seconds <= _ROUND_SLOTS].min(initial=_ROUND_SLOTS[-1]):g}")


def choose_offset(log: PacketLog, slot: float) -> float:
    """Return how many seconds before the first row slot 0 begins: zero, unless packets cluster at an edge.

    They do when the first row is a report whose period is an integer number of slots. Jitter alone would then decide
    the slot of every such report.
    """
    phases = _get_earlier_part(log.seconds) - _get_earlier_part(log.slots(slot)) * slot
    tick = find_resolution(phases, slot)
    n_ticks = round(slot / tick)
    bin_count = min(n_ticks, _PHASE_BINS)
    counts = np.bincount(np.rint(phases / tick).astype(np.int64) % n_ticks * bin_count // n_ticks, minlength=bin_count)
    edge_counts = np.minimum(counts, np.roll(counts, 1))
    if edge_counts[0] <= 2 * edge_counts.min() + 3 * math.sqrt(edge_counts[0]):
        return 0.0
    return int((counts + np.roll(counts, 1)).argmin()) * -n_ticks // bin_count % n_ticks * tick


def _compute_short_gap(seconds: np.ndarray) -> float:
    """Return the 10% quantile of the positive gaps between consecutive packets."""
    gaps = np.diff(seconds)
    return float(np.quantile(gaps[gaps > 0], 0.1)) if gaps.any() else 0.0


def _get_earlier_part(values: np.ndarray) -> np.ndarray:
    return values[: len(values) * EARLIER_PERCENT // 100 + 1]
