"""Recorded traffic: episodes that are windows of a packet log. The cost depends on the packets, not their span."""

from typing import NamedTuple

import numpy as np

from mtc_envs.core.bitsets import set_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.streams import Bits, uniform
from mtc_envs.grant.observation import NEVER, get_age_encodings
from mtc_envs.grant.parameters import CellParams

MAX_OUTAGES = 10
SEGMENT = np.dtype([("first", np.int64), ("last", np.int64), ("starts_before", np.int64), ("starts", np.int64)])


class Trace(NamedTuple):
    """A log in slots. Packets after the part that is replayed are left out; those before it are the devices' past."""

    slots: np.ndarray  # the packets' slots, device after device, each device's in ascending order
    bounds: np.ndarray  # (devices + 1,): where each device's packets begin in `slots`
    segments: np.ndarray  # of SEGMENT: the part that is replayed, split at its outages
    age_encodings: np.ndarray  # see `get_age_encodings`


def build_trace(params: CellParams) -> Trace:
    """Return the part of the log that `params` selects, or an empty trace if there is no log."""
    if (log := params.log) is None:
        return Trace(np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros(0, SEGMENT), np.zeros(0, np.float32))
    slots, part = log.slots(params.slot_seconds), params.replayed_part
    first, last = 0, log.get_last_slot(params.slot_seconds)
    begin, end = 0, len(slots)
    if part != "all":
        split = log.count_earlier_packets(params.slot_seconds)
        if part == "earlier":
            end, last = split, slots[split] - 1
        else:
            begin, first = split, slots[split]
    segments = _split_at_outages(np.concatenate([[first], slots[begin:end], [last]]), params.horizon)

    by_device = np.argsort(log.device[:end].astype(np.uint16), kind="stable")
    slots, devices = slots[by_device], log.device[by_device]
    distinct = (np.diff(slots, prepend=-1) != 0) | (np.diff(devices, prepend=-1) != 0)
    bounds = np.searchsorted(devices[distinct], np.arange(params.n_devices + 1))
    return Trace(slots[distinct], bounds, segments, get_age_encodings())


def _split_at_outages(slots: np.ndarray, horizon: int) -> np.ndarray:
    """Split ascending `slots` at outages, so that one wrong timestamp does not make every random episode empty.

    An outage is one of the MAX_OUTAGES longest gaps that exceeds both `horizon` and the sum of all shorter gaps, or any
    longer gap. An ordinary gap, such as a night, is replayed like any other time.
    """
    gaps = np.diff(slots)
    longest = np.sort(gaps)[-MAX_OUTAGES:]
    shorter = slots[-1] - slots[0] - np.cumsum(longest[::-1])[::-1]
    outages = longest[longest > np.maximum(shorter, horizon)]
    cuts = np.flatnonzero(gaps >= outages[0]) if len(outages) else np.zeros(0, np.int64)
    segments = np.zeros(len(cuts) + 1, SEGMENT)
    segments["first"], segments["last"] = slots[np.append(0, cuts + 1)], slots[np.append(cuts, -1)]
    segments["starts"] = np.maximum(segments["last"] - segments["first"] + 2 - horizon, 1)
    segments["starts_before"] = np.cumsum(segments["starts"]) - segments["starts"]
    return segments


@kernel
def draw_start(trace: Trace, bits: Bits) -> int:
    """Draw uniformly among the starts at which an episode fits in a segment. A shorter segment has one start."""
    index = len(trace.segments) - 1
    choice = int(uniform(bits) * (trace.segments[index].starts_before + trace.segments[index].starts))
    while choice < trace.segments[index].starts_before:
        index -= 1
    return trace.segments[index].first + choice - trace.segments[index].starts_before


@subroutine
def replay_packets(trace: Trace, start: int, horizon: int, packets: np.ndarray, received_slots: np.ndarray) -> None:
    """Set the packets of the episode at `start`, and each device's last ones before it, in the episode's slots."""
    for device in range(len(packets)):
        slots = trace.slots[trace.bounds[device] : trace.bounds[device + 1]]
        index = count_earlier(slots, start)
        for rank in range(received_slots.shape[1]):
            received_slots[device, rank] = max(slots[index - 1 - rank] - start, -NEVER) if rank < index else -NEVER
        while index < len(slots) and slots[index] < start + horizon:
            set_bit(packets[device], slots[index] - start, True)
            index += 1


@kernel
def count_earlier(slots: np.ndarray, slot: int) -> int:
    """Return the number of ascending `slots` that are below `slot`."""
    low, high = 0, len(slots)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if slots[middle] < slot else (low, middle)
    return low
