"""The running statistics that ``mtc/UplinkGrantOnline-v0`` observes, one row for each device.

They are computed from what the base station knows: the packets that it received, the outcome of its grants, the
handshakes in progress, and the number of collisions. No function here reads a queue or the episode's packets.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.bitsets import ONE, count_words, pop_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.simd import WORD, count_bits, mask_greater
from mtc_envs.grant.parameters import OnlineParams
from mtc_envs.grant.period_tracking import (
    NO_WAKE_SLOT,
    TRACK,
    add_packet,
    advance_track,
    get_due_slot,
    get_report_probability,
    reset_track,
)
from mtc_envs.grant.state import ArrayLayouts

COLUMNS = [
    ArraySpec("due", "The estimated probability of a periodic report in this slot"),
    ArraySpec("best", "The highest link probability from a recent aperiodic packet to this device and slot"),
    ArraySpec("second", "The second highest"),
    ArraySpec("weighted", "Σp² / Σp over those link probabilities p"),
    ArraySpec("mean", "Their mean"),
    ArraySpec("norm", "√(8 Σp² / M), at most 1"),
    ArraySpec("backlog", "The discounted sum of earlier predictions that a collision or a handshake may have hidden"),
    ArraySpec("received", "1 if an aperiodic packet of this device was received in the last slot"),
    ArraySpec("fresh", "1 if that packet was also generated in the last slot"),
    ArraySpec("recency", "1 / the age in slots of its last received aperiodic packet, or 0 with none"),
    ArraySpec("busy", "The remaining fraction of its handshake, during which it cannot use random access"),
    ArraySpec("wasted", "1 if its grant in the last slot was wasted"),
    ArraySpec("deadline_cut", "1 − its class's deadline / D"),
    ArraySpec("weight_cut", "1 − its class's weight / the largest weight"),
    ArraySpec("activity", "For all devices: s / (s + M), where s is the number of recent aperiodic packets"),
    ArraySpec("collisions", "For all devices: the last slot's collisions, divided by `n_preambles`"),
    ArraySpec("uncertainty", "For all devices: the mean of √(2 / (n + 2)) over the counts n behind those links, or 0"),
    ArraySpec("progress", "For all devices: the slot, divided by `horizon`"),
]
COLUMN_COUNT = len(COLUMNS)
DUE, BEST, SECOND, WEIGHTED, MEAN, NORM, BACKLOG, RECEIVED, FRESH, RECENCY, BUSY, WASTED = range(12)
DEADLINE_CUT, WEIGHT_CUT, ACTIVITY, COLLISIONS, UNCERTAINTY, PROGRESS = range(12, COLUMN_COUNT)

DEVICE = np.dtype(
    [
        ("source_count", np.int32),  # the aperiodic packets behind its links
        ("aperiodic_slot", np.int32),  # when its last received aperiodic packet was generated
        ("handshake_end", np.int32),
    ]
)
SLOT_MASKS = np.dtype([(name, np.uint64) for name in ("due", "aperiodic")])

_NO_PACKET = -(2**31)
_MAX_COUNT = 255  # counts are bytes; halving them at this value also forgets old traffic
_PRIOR_COUNT = 2
_MIN_REPORT_EVIDENCE = 0.5  # a packet in the due slot of a less certain track is aperiodic
_BACKLOG_DISCOUNT = np.float32(0.75)
_ZERO, _ONE, _EPSILON = np.float32(0), np.float32(1), np.float32(1e-6)


class Statistics(NamedTuple):
    """The base station's knowledge. A link is a triple (source device, lag, target device)."""

    rows: np.ndarray  # (num_envs, devices, COLUMN_COUNT): the observation
    devices: np.ndarray  # (num_envs, devices) of DEVICE
    tracks: np.ndarray  # (num_envs, devices) of TRACK
    wake_slots: np.ndarray  # (num_envs, padded devices): when each track must next be advanced
    masks: np.ndarray  # (num_envs, slots, groups) of SLOT_MASKS: a ring, by generation slot
    link_counts: np.ndarray  # (num_envs, sources, lags, targets): how often both had an aperiodic packet
    sums: np.ndarray  # scratch, (4, devices): the highest and second highest link probability, Σp and Σp²


def get_statistics_layouts(params: OnlineParams) -> ArrayLayouts:
    """Return the per-environment arrays of `Statistics`."""
    n, groups = params.n_devices, count_words(params.n_devices)
    return {
        "rows": ((n, COLUMN_COUNT), np.float32),
        "devices": ((n,), DEVICE),
        "tracks": ((n,), TRACK),
        "wake_slots": ((groups * WORD,), np.int32),
        "masks": ((1 << (params.deadline + params.max_lag).bit_length(), groups), SLOT_MASKS),
        "link_counts": ((n, params.max_lag, n), np.uint8),
    }


@subroutine
def reset_statistics(statistics: Statistics, env_index: int, classes: np.ndarray, deadline: int) -> None:
    statistics.link_counts[env_index] = 0
    statistics.rows[env_index] = 0
    statistics.wake_slots[env_index] = NO_WAKE_SLOT
    for masks in statistics.masks[env_index].flat:
        masks.due = masks.aperiodic = 0
    max_weight = 0.0
    for device_class in classes:
        max_weight = max(max_weight, device_class.weight)
    for device, entry in enumerate(statistics.devices[env_index]):
        entry.source_count, entry.aperiodic_slot, entry.handshake_end = 0, _NO_PACKET, 0
        reset_track(statistics.tracks[env_index, device])
        statistics.rows[env_index, device, DEADLINE_CUT] = 1 - classes[device].deadline / deadline
        statistics.rows[env_index, device, WEIGHT_CUT] = 1 - classes[device].weight / max_weight


@kernel
def observe_packet(statistics: Statistics, env_index: int, device: int, generated: int, slot: int) -> bool:
    """Add a packet that is received in `slot`, and return whether it is aperiodic."""
    masks = statistics.masks[env_index, _get_ring_index(statistics, generated), device >> 6]
    bit = ONE << np.uint64(device & 63)
    if add_packet(statistics.tracks[env_index, device], generated):
        statistics.wake_slots[env_index, device] = slot
    if masks.due & bit:
        return False
    masks.aperiodic |= bit
    statistics.devices[env_index, device].aperiodic_slot = generated
    return True


@kernel
def update_backlogs(statistics: Statistics, env_index: int, groups: np.ndarray, collision_count: int) -> None:
    """Carry over the last slot's predictions, as far as a packet could have remained unobserved.

    A device with a new packet and no grant contends at once. It is therefore received, unless it is in a handshake or
    its preamble collides.
    """
    access_count = 0
    for group in groups:
        access_count += count_bits(group.accessed)
    collided_fraction = np.float32(2 * collision_count / max(2 * collision_count + access_count, 1))
    for row in statistics.rows[env_index]:
        prediction = max(row[DUE], row[WEIGHTED]) * (_ONE if row[BUSY] else collided_fraction)
        backlog = min(_BACKLOG_DISCOUNT * row[BACKLOG] + prediction, _ONE)
        row[BACKLOG] = backlog if backlog > _EPSILON else _ZERO  # subnormal numbers are slow
        row[DUE] = row[RECEIVED] = row[FRESH] = row[WASTED] = 0


@kernel
def advance_statistics(statistics: Statistics, env_index: int, slot: int, deadline: int) -> None:
    """Move to `slot`: count the links whose packets are all final, and mark the reports that are due."""
    _count_links(statistics, env_index, slot - deadline - statistics.link_counts.shape[2])
    for index, masks in enumerate(statistics.masks[env_index, _get_ring_index(statistics, slot)]):
        masks.due = masks.aperiodic = 0
        devices = ~mask_greater(statistics.wake_slots[env_index], index * WORD, slot)
        while devices:
            device, devices = pop_bit(devices, index)
            track = statistics.tracks[env_index, device]
            statistics.wake_slots[env_index, device] = advance_track(track, slot)
            if track.period and get_due_slot(track) == slot:
                statistics.rows[env_index, device, DUE] = get_report_probability(track)
                masks.due |= np.uint64(track.evidence > _MIN_REPORT_EVIDENCE) << np.uint64(device & 63)


@kernel
def write_predictions(statistics: Statistics, env_index: int, constants: Any, slot: int, collision_count: int) -> None:
    """Write the columns that are recomputed in every slot."""
    source_count, uncertainty = _sum_links(statistics, env_index, slot)
    sums, source_scale = statistics.sums, np.float32(1 / max(source_count, 1))
    norm_scale, delay_scale = np.float32(8 / constants.n_devices), np.float32(1 / max(constants.ra_delay, 1))
    activity = np.float32(source_count / (source_count + constants.n_devices))
    collisions, progress = np.float32(collision_count / constants.n_preambles), np.float32(slot / constants.horizon)
    for device, entry in enumerate(statistics.devices[env_index]):
        row = statistics.rows[env_index, device]
        row[BEST], row[SECOND], total, squares = sums[0, device], sums[1, device], sums[2, device], sums[3, device]
        row[WEIGHTED], row[MEAN] = squares / (total + _EPSILON), total * source_scale
        row[NORM] = min(np.sqrt(squares * norm_scale), _ONE)
        row[RECENCY] = np.float32(entry.aperiodic_slot != _NO_PACKET) / np.float32(slot - entry.aperiodic_slot)
        row[BUSY] = np.float32(max(entry.handshake_end - slot, 0)) * delay_scale
        row[ACTIVITY], row[COLLISIONS], row[PROGRESS] = activity, collisions, progress
        row[UNCERTAINTY] = uncertainty * source_scale


@subroutine
def warm_up_statistics(
    statistics: Statistics, env_index: int, slots: np.ndarray, devices: np.ndarray, start: int, deadline: int
) -> None:
    """Observe a log's packets, in order of time, as if each had been received at once. Slot 0 is at `start`."""
    current = slots[0] - start - 1 if len(slots) else -1
    for index in range(len(slots) + 1):
        target = slots[index] - start if index < len(slots) else -1
        idle_slot = current + statistics.masks.shape[1]  # from here on the ring is empty, so slots can be skipped
        while current < target:
            current = current + 1 if current < idle_slot else target
            advance_statistics(statistics, env_index, current, deadline)
        if index < len(slots):
            observe_packet(statistics, env_index, devices[index], target, target)
    for row in statistics.rows[env_index]:
        row[DUE] = 0


@kernel
def _get_ring_index(statistics: Statistics, slot: int) -> np.uint64:
    return np.uint64(slot & (statistics.masks.shape[1] - 1))


@kernel
def _count_links(statistics: Statistics, env_index: int, source_slot: int) -> None:
    for index, masks in enumerate(statistics.masks[env_index, _get_ring_index(statistics, source_slot)]):
        sources = masks.aperiodic
        while sources:
            source, sources = pop_bit(sources, index)
            counts, entry = statistics.link_counts[env_index, source], statistics.devices[env_index, source]
            if entry.source_count == _MAX_COUNT:
                entry.source_count = (_MAX_COUNT + 1) // 2
                for position in range(counts.size):
                    counts.flat[position] >>= 1
            entry.source_count += 1
            for lag_index in range(len(counts)):
                ring_index = _get_ring_index(statistics, source_slot + lag_index + 1)
                for target_index, later in enumerate(statistics.masks[env_index, ring_index]):
                    targets = later.aperiodic
                    while targets:
                        target, targets = pop_bit(targets, target_index)
                        counts[lag_index, target] += 1


@kernel
def _sum_links(statistics: Statistics, env_index: int, slot: int) -> tuple[int, np.float32]:
    """Fill `sums` from the links of the recent aperiodic packets. Return their number and total uncertainty."""
    sums, source_count, uncertainty = statistics.sums, 0, 0.0
    sums[:] = 0
    for lag_index in range(statistics.link_counts.shape[2]):
        for index, masks in enumerate(statistics.masks[env_index, _get_ring_index(statistics, slot - lag_index - 1)]):
            sources = masks.aperiodic
            while sources:
                source, sources = pop_bit(sources, index)
                scale = _ONE / np.float32(statistics.devices[env_index, source].source_count + _PRIOR_COUNT)
                source_count, uncertainty = source_count + 1, uncertainty + math.sqrt(_PRIOR_COUNT * scale)
                _add_link_row(statistics.link_counts[env_index, source, lag_index], scale, sums)
    return source_count, np.float32(uncertainty)


@kernel
def _add_link_row(counts: np.ndarray, scale: np.float32, sums: np.ndarray) -> None:
    best, second, total, squares = sums[0], sums[1], sums[2], sums[3]
    for target in range(len(counts)):
        probability, highest = np.float32(counts[target]) * scale, best[target]
        lower = probability if probability < highest else highest
        best[target] = probability if probability > highest else highest
        second[target] = lower if lower > second[target] else second[target]
        total[target] += probability
        squares[target] += probability * probability
