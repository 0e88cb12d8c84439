"""Events, the input of Algorithm 1, and the joint counts from which its distributions are computed.

A device has 2L - 1 *marks* in an event of L slots: mark 2k is X_k, and mark 2k + 1 is X_k AND X_k+1. The coincidence
counts of three marks of one device with three of another determine the joint table of (X_k, X_k+1, Y_j, Y_j+1).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mtc_envs.core.compilation import compiled
from mtc_envs.core.packet_log import MAX_DEVICES
from mtc_envs.core.simd import count_bits

MAX_LENGTH = 256
MAX_EVENTS = 100_000_000
MARK_OFFSET = 2  # at lag 0, the last mark of X's pair is counted with the first of Y's, two marks earlier

_BLOCK_WORDS = 8  # words of 64 events that one pass takes
_WORDS_PER_STEP = 8  # about how many words are compared in the time of one step along the sparse list
_MAX_PACKED_BYTES = 2**29


@dataclass(frozen=True)
class Events:
    """A binary array of shape (`count`, `n_devices`, `length`), stored as the coordinates of its ones."""

    event: np.ndarray
    device: np.ndarray
    slot: np.ndarray
    count: int
    n_devices: int
    length: int

    @classmethod
    def from_array(cls, events: Any) -> Self:
        """Convert a binary array of shape (events, devices, L)."""
        bits = validate_events(events)
        event, device, slot = np.nonzero(bits)
        return cls(event, device, slot, *bits.shape)

    @classmethod
    def from_packets(
        cls, slots: np.ndarray, devices: np.ndarray, end_slots: np.ndarray | int, n_devices: int, length: int
    ) -> Self:
        """Segment distinct packets, sorted by slot. The first packet after the end of an event starts the next one.

        `end_slots` is the slot at which each packet's recording ends. An event that it truncates is dropped.
        """
        event, slot = np.empty((2, len(slots)), np.int32)
        count = _assign_events(slots.astype(np.int64), np.full(len(slots), end_slots, np.int64), length, event, slot)
        is_complete = event >= 0
        return cls(event[is_complete], devices[is_complete], slot[is_complete], count, n_devices, length)


class PackedCounter:
    """Counts coincidences with popcount, 64 events at a time. The cost is independent of the number of ones.

    ``totals[s, y]`` is the number of events with device y's mark s.
    """

    def __init__(self, words: np.ndarray, max_lag: int) -> None:
        """`words` has shape (words, devices, L), and bit b of word w is event 64 w + b."""
        n_words, n_devices, length = words.shape
        self._joint = np.zeros((2 * length - 1, 2 * max_lag + 2 * MARK_OFFSET + 1, n_devices), np.int32)
        marks = np.empty((n_words, 2 * length - 1, n_devices), np.uint64)
        marks[:, ::2] = words.transpose(0, 2, 1)
        np.bitwise_and(marks[:, :-1:2], marks[:, 2::2], out=marks[:, 1::2])
        self.totals = np.bitwise_count(marks).sum(axis=0, dtype=np.int32)
        self._marks = marks.reshape(n_words, (2 * length - 1) * n_devices)

    def count_coincidences(self, source: int) -> np.ndarray:
        """Return `joint`, an array that the next call reuses.

        ``joint[r, s - r + MARK_OFFSET, y]`` is the number of events with the source's mark r and device y's mark s.
        """
        self._joint.fill(0)
        _count_packed(self._marks, source, self.totals.shape[1], self._joint.reshape(len(self._joint), -1))
        return self._joint


class SparseCounter:
    """Counts the same for chosen targets, from each device's sorted marks. The cost is that of their marks."""

    def __init__(self, events: Events, max_lag: int) -> None:
        n_devices, n_marks = events.n_devices, 2 * events.length - 1
        self._shape = n_marks, 2 * max_lag + 2 * MARK_OFFSET + 1
        stride = n_marks + 2  # padding, so that no mark's successor lies in the next event
        singles = np.sort((events.device * np.int64(events.count) + events.event) * stride + 2 * events.slot)
        keys = np.append(singles, singles[:-1][np.diff(singles) == 2] + 1)
        keys.sort()
        self._bounds = np.searchsorted(keys, np.arange(n_devices + 1) * events.count * stride)
        self._marks, self._events = (keys % stride).astype(np.int16), (keys // stride % events.count).astype(np.int32)
        cells = self._marks * np.int32(n_devices) + np.arange(n_devices, dtype=np.int32).repeat(np.diff(self._bounds))
        self.totals = np.bincount(cells, minlength=n_marks * n_devices).reshape(n_marks, n_devices).astype(np.int32)
        self._first_marks = np.full(events.count, -1, np.int32)

    def count_coincidences(self, source: int, targets: np.ndarray) -> np.ndarray:
        """Return `joint`, as `PackedCounter` does, with a column for each of `targets`."""
        joint = np.zeros((*self._shape, len(targets)), np.int32)
        _count_sparse(self._events, self._marks, self._bounds, source, targets, self._first_marks, joint)
        return joint


def make_coincidence_counter(events: Events, max_lag: int) -> PackedCounter | SparseCounter:
    """Return the counter with the lower estimated cost for `events`."""
    n_words = _count_event_words(events.count)
    packed_size = n_words * events.n_devices * 2 * events.length
    packed_cost = packed_size * events.n_devices * 2 * max_lag / _WORDS_PER_STEP
    sparse_cost = np.square(np.bincount(events.event), dtype=float).sum() * max_lag / events.length
    if sparse_cost < packed_cost or 8 * packed_size > _MAX_PACKED_BYTES:
        return SparseCounter(events, max_lag)
    words = np.zeros((n_words, events.n_devices, events.length), np.uint64)
    bits = np.uint64(1) << (events.event % 64).astype(np.uint64)
    np.add.at(words.ravel(), np.ravel_multi_index((events.event // 64, events.device, events.slot), words.shape), bits)
    return PackedCounter(words, max_lag)


def pack_events(bits: np.ndarray) -> np.ndarray:
    """Pack the result of `validate_events` into the words that `PackedCounter` takes."""
    words = np.zeros((_count_event_words(len(bits)), *bits.shape[1:]), np.uint64)
    _pack_bits(bits.reshape(len(bits), -1), words.reshape(len(words), -1))
    return words


def validate_events(events: Any) -> np.ndarray:
    """Return `events` as a uint8 array of shape (events, devices, L), or raise ``ValueError``."""
    array = np.asarray(events)
    if array.ndim != 3 or 0 in array.shape or array.shape[2] < 2:
        raise ValueError(f"events must have shape (events, devices, L), with L at least 2, got {array.shape}")
    if len(array) > MAX_EVENTS or array.shape[1] > MAX_DEVICES or array.shape[2] > MAX_LENGTH:
        raise ValueError(
            f"events has shape {array.shape}; "
            f"the limit is {MAX_EVENTS:,} events of {MAX_LENGTH} slots and {MAX_DEVICES:,} devices"
        )
    if array.dtype.kind not in "biuf":
        raise ValueError(f"events must contain only 0 and 1, got dtype {array.dtype}")
    is_one = np.ascontiguousarray(array == 1)
    if np.count_nonzero(is_one) + np.count_nonzero(array == 0) != array.size:
        raise ValueError(f"events must contain only 0 and 1, got {array[~is_one & (array != 0)][0]}")
    return is_one.view(np.uint8)


def _count_event_words(n_events: int) -> int:
    return _BLOCK_WORDS * -(-n_events // (64 * _BLOCK_WORDS))


@compiled
def _assign_events(slots: np.ndarray, end_slots: np.ndarray, length: int, event: np.ndarray, slot: np.ndarray) -> int:
    count, start_slot = 0, -(2**62)
    for i in range(len(slots)):
        if slots[i] >= start_slot + length and slots[i] + length <= end_slots[i]:
            count, start_slot = count + 1, slots[i]
        is_inside = slots[i] < start_slot + length
        event[i], slot[i] = (count - 1, slots[i] - start_slot) if is_inside else (-1, 0)
    return count


@compiled
def _pack_bits(bits: np.ndarray, words: np.ndarray) -> None:
    for event in range(len(bits)):
        row, word, bit = bits[event], words[event // 64], np.uint64(event % 64)
        for i in range(len(row)):
            word[i] |= np.uint64(row[i]) << bit


@compiled
def _count_packed(marks: np.ndarray, source: int, n_devices: int, joint: np.ndarray) -> None:
    for first in range(0, len(marks), _BLOCK_WORDS):
        block = marks[first : first + _BLOCK_WORDS]
        for r in range(len(joint)):
            index, origin = r * n_devices + source, (r - MARK_OFFSET) * n_devices
            source_words = (
                block[0, index],
                block[1, index],
                block[2, index],
                block[3, index],
                block[4, index],
                block[5, index],
                block[6, index],
                block[7, index],
            )
            start, stop = max(origin, 0), min(origin + joint.shape[1], marks.shape[1])
            counts = joint[r, start - origin : stop - origin]
            for i in range(len(counts)):
                joint_count = 0
                for w in range(_BLOCK_WORDS):
                    joint_count += count_bits(source_words[w] & block[w, np.uint64(start + i)])
                counts[i] += np.int32(joint_count)


@compiled
def _count_sparse(
    events: np.ndarray,
    marks: np.ndarray,
    bounds: np.ndarray,
    source: int,
    targets: np.ndarray,
    first_marks: np.ndarray,
    joint: np.ndarray,
) -> None:
    """`first_marks` indexes the source's marks by event. Entries left by other sources lie outside its `bounds`."""
    start, stop = bounds[source], bounds[source + 1]
    for source_index in range(stop - 1, start - 1, -1):
        first_marks[events[source_index]] = source_index
    for column, target in enumerate(targets):
        for target_index in range(np.uint64(bounds[target]), np.uint64(bounds[target + 1])):
            index = np.int64(first_marks[np.uint64(events[target_index])])
            while start <= index < stop and events[index] == events[target_index]:
                offset = marks[target_index] - marks[index] + MARK_OFFSET
                if 0 <= offset < joint.shape[1]:
                    joint[marks[index], offset, column] += 1
                index += 1
