"""A packet log divided into slots, and into a training part and a held-out part."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtc_envs.core.compilation import compiled
from mtc_envs.core.packet_log import PacketLog

_MAX_RESOLUTION = 60.0  # seconds; a coarser grid of times comes from the devices' schedule, not the recorder's clock
_MICROSECOND = 1e-6


@dataclass(frozen=True)
class SlottedLog:
    """A log in slots of `slot_seconds`. Its first `training_count` packets are the training part."""

    log: PacketLog
    slot_seconds: float
    slots: np.ndarray  # int64, for each packet
    training_count: int
    resolution: float  # the tick of the log's clock in seconds; it divides `slot_seconds`

    @classmethod
    def from_log(cls, log: PacketLog, slot_seconds: float, train_on_all: bool = False) -> Self:
        """Divide `log`. The training part is its earlier 70% of the packets or, with `train_on_all`, every packet."""
        slots = log.slots(slot_seconds)
        count = len(slots) if train_on_all else log.count_earlier_packets(slot_seconds)
        resolution = find_resolution(log.seconds[:count] - slots[:count] * slot_seconds, slot_seconds)
        return cls(log, slot_seconds, slots, count, resolution)

    def compute_tick(self) -> float:
        """Return the spacing, in slots, of the coarsest grid that holds the training packets. It may exceed a slot."""
        microseconds = np.rint(np.diff(self.log.seconds[: self.training_count]) / _MICROSECOND).astype(np.int64)
        return max(int(np.gcd.reduce(microseconds)), 1) * _MICROSECOND / self.slot_seconds

    def compute_times(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the time in slots of packets `start` to `stop`: the middle of each one's tick, within its slot."""
        slots = self.slots[start:stop]
        times = self.log.seconds[start:stop] + self.resolution / 2
        times /= self.slot_seconds
        limits = slots + 1.0
        return np.clip(times, slots, np.nextafter(limits, 0, out=limits), out=times)


def find_resolution(seconds: np.ndarray, max_resolution: float = _MAX_RESOLUTION) -> float:
    """Return the longest tick, down to a microsecond, that divides `max_resolution` and all of `seconds`."""
    max_ticks = max(round(max_resolution / _MICROSECOND), 1)
    ticks = np.rint(seconds / _MICROSECOND).astype(np.int64)
    return max_resolution * (int(np.gcd.reduce(ticks, initial=max_ticks)) / max_ticks)


def mask_distinct(slots: np.ndarray, devices: np.ndarray) -> np.ndarray:
    """Return which packets, sorted by slot, are their device's first in their slot."""
    is_first = np.empty(len(slots), bool)
    _mark_first_packets(slots, devices, np.full(devices.max(initial=0) + 1, -1), is_first)
    return is_first


@compiled
def _mark_first_packets(slots: np.ndarray, devices: np.ndarray, last_slots: np.ndarray, is_first: np.ndarray) -> None:
    for index in range(len(slots)):
        is_first[index], last_slots[devices[index]] = last_slots[devices[index]] != slots[index], slots[index]
