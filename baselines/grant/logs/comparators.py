"""The plain policies against which `calendar` and `di` are compared on a log. None is fitted to times."""

import math
from typing import NamedTuple

import numpy as np

from mtc_envs.core.compilation import compiled

_MAX_OUTLIER_FRACTION = 0.1  # of the held-out packets
_OUTLIER_GAP_FACTOR = 10  # the silence before an outlier, in multiples of the held-out span before it


class GrantCounts(NamedTuple):
    """A policy's grants and hits in the held-out part, for each device."""

    grants: np.ndarray
    hits: np.ndarray


class Schedule(NamedTuple):
    """The grants of a comparator that repeats an interval, sorted by slot, and which held-out packets they serve."""

    slots: np.ndarray
    devices: np.ndarray
    is_hit: np.ndarray


def make_schedules(
    times: np.ndarray, devices: np.ndarray, training_count: int, n_devices: int, n_grants: int
) -> dict[str, Schedule]:
    """Run `last_interval` and `previous_slot` on distinct packets from `training_count` on. `times` are in slots."""
    first_slot, last_slot, schedules = int(times[training_count]), int(times[-1]), {}
    first_packet = int(np.searchsorted(times, first_slot))
    for name in ("last_interval", "previous_slot"):
        requests = np.empty((3, len(times) - first_packet + n_devices), np.int64)
        history = np.full((2, n_devices), -math.inf)
        count = _list_requests(times, devices, name == "last_interval", first_slot, last_slot, history, requests)
        order = np.lexsort((requests[1, :count].astype(np.uint16), requests[0, :count]))
        slots = requests[0, order]
        is_granted = np.ones(count, bool)
        is_granted[n_grants:] = slots[n_grants:] > slots[:-n_grants]
        slots, requesters, packets = requests[:, order[is_granted]]
        is_hit = np.zeros(len(times), bool)
        is_hit[packets[packets >= 0]] = True
        schedules[name] = Schedule(slots.copy(), requesters.astype(np.int32), is_hit[first_packet:])
    return schedules


def count_packets_before_outliers(times: np.ndarray) -> int:
    """Return the number of sorted `times`, in slots, without the last few if they follow an extreme silence."""
    start = max(math.ceil(len(times) * (1 - _MAX_OUTLIER_FRACTION)), 1)
    is_outlier = np.diff(times[start - 1 :]) > _OUTLIER_GAP_FACTOR * (times[start - 1 : -1] - times[0] + 1)
    return start + int(is_outlier.argmax()) if is_outlier.any() else len(times)


def count_comparators(
    times: np.ndarray,
    devices: np.ndarray,
    training_count: int,
    n_devices: int,
    n_grants: int,
    schedules: dict[str, Schedule],
) -> dict[str, GrantCounts]:
    """Return the counts of all comparators, given the arguments and the result of `make_schedules`."""
    slots, later_devices = times[training_count:].astype(np.int64), devices[training_count:]
    packet_count = count_packets_before_outliers(slots)
    first_slot, last_slot = int(slots[0]), int(slots[packet_count - 1])

    def count_by_device(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices, minlength=n_devices)

    # Round robin's grant number k, counted from slot 0, goes to device k mod n_devices.
    offsets = n_devices - 1 - np.arange(n_devices)
    turn_counts = ((last_slot + 1) * n_grants + offsets) // n_devices - (first_slot * n_grants + offsets) // n_devices
    covered_devices = later_devices[:packet_count]
    is_in_turn = (covered_devices - slots[:packet_count] % n_devices * n_grants) % n_devices < n_grants
    is_most_frequent = np.arange(n_devices) == count_by_device(devices[:training_count]).argmax()
    return {
        "round_robin": GrantCounts(turn_counts, count_by_device(covered_devices[is_in_turn])),
        "most_frequent": GrantCounts(
            is_most_frequent * (last_slot - first_slot + 1), is_most_frequent * count_by_device(covered_devices)
        ),
    } | {
        name: GrantCounts(count_by_device(schedule.devices), count_by_device(later_devices[schedule.is_hit]))
        for name, schedule in schedules.items()
    }


@compiled
def _list_requests(
    times: np.ndarray,
    devices: np.ndarray,
    use_last_interval: bool,
    first_slot: int,
    last_slot: int,
    history: np.ndarray,
    requests: np.ndarray,
) -> int:
    """Store each request's slot, device, and packet or -1. A packet replaces its device's pending request."""
    last_times, pending_slots = history[0], history[1]
    count = 0
    for index in range(len(times) + len(last_times)):  # the last iterations flush the pending requests
        is_packet = index < len(times)
        device = devices[index] if is_packet else index - len(times)
        slot = np.floor(times[index]) if is_packet else last_slot
        if first_slot <= pending_slots[device] <= slot:
            requests[0, count], requests[1, count] = pending_slots[device], device
            requests[2, count] = index if is_packet and pending_slots[device] == slot else -1
            count += 1
        if is_packet:
            expected = np.floor(times[index] + (times[index] - last_times[device])) if use_last_interval else slot + 1
            last_times[device], pending_slots[device] = times[index], expected if expected > slot else -math.inf
    return count
