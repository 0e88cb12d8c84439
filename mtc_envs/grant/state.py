"""The arrays that hold a batch of cells.

A device's packets for the whole episode are a row of bits, and it sends them in order. Its queue is therefore one
number, `oldest`: the slot of its first packet that has not left. The queue is empty while that slot is in the future.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mtc_envs.core.bitsets import count_words, pack_bits
from mtc_envs.core.simd import WORD
from mtc_envs.grant.constants import build_constants
from mtc_envs.grant.parameters import CellParams
from mtc_envs.grant.replay import Trace, build_trace
from mtc_envs.grant.traffic import Traffic, count_row_words

type ArrayLayouts = dict[str, tuple[tuple[int, ...], DTypeLike]]  # by name: one environment's shape, and the dtype

RANDOM_START = -1

_TOTALS = ("delivered", "missed", "latency", "grants", "wasted", "collisions", "preambles", "accesses")
CELL = np.dtype(
    [("key", np.uint64)] + [(name, np.int64) for name in ("slot", "start", "next_start", "last_collisions", *_TOTALS)]
)
GROUP = np.dtype([(name, np.uint64) for name in ("granted", "wasted", "contending", "accessed", "received", "dropped")])
QUEUE_HEAD = np.dtype(
    [
        ("latency", np.int32),  # of the last packet that left the queue; D if it was dropped
        ("attempt_count", np.int32),  # of the oldest packet; counted only if attempts can fail or are limited
    ]
)
DEVICE_CLASS = np.dtype([("deadline", np.int64), ("weight", float)])
REQUEST = np.dtype([(name, np.uint32) for name in ("preamble", "backoff")])


class Scratch(NamedTuple):
    """Temporary arrays that all environments share."""

    scores: np.ndarray  # (padded devices,) float32
    requests: np.ndarray  # (devices,) of REQUEST
    sender_counts: np.ndarray  # (preambles,): zero between slots


class CellState(NamedTuple):
    """Devices come in groups of 64, a bit of a word each; the last group is padded with devices that never send."""

    constants: np.ndarray  # (1,) of CONSTANTS
    classes: np.ndarray  # (devices,) of DEVICE_CLASS
    cells: np.ndarray  # (num_envs,) of CELL
    packets: np.ndarray  # (num_envs, devices, words)
    oldest: np.ndarray  # (num_envs, padded devices)
    ready: np.ndarray  # (num_envs, padded devices): the first slot in which a device may try random access
    queue_heads: np.ndarray  # (num_envs, devices) of QUEUE_HEAD
    groups: np.ndarray  # (num_envs, groups) of GROUP: the devices' events in the last slot
    latency_counts: np.ndarray  # (num_envs, D): the delivered packets by latency
    seen: np.ndarray  # (num_envs, words): the observation's `seen`, a bit for each entry
    aged_mask: np.ndarray  # (words,): the bits of `seen` that represent ages above one slot
    received_slots: np.ndarray  # (num_envs, devices, history): generation slots of the last packets, newest first
    traffic: Traffic
    trace: Trace
    scratch: Scratch


def get_cell_layouts(params: CellParams, history: int) -> ArrayLayouts:
    """Return the per-environment arrays of a `CellState` that keeps `history` received slots for each device."""
    n, groups = params.n_devices, count_words(params.n_devices)
    return {
        "cells": ((), CELL),
        "packets": ((n, count_row_words(params)), np.uint64),
        "oldest": ((groups * WORD,), np.int32),
        "ready": ((groups * WORD,), np.int32),
        "queue_heads": ((n,), QUEUE_HEAD),
        "groups": ((groups,), GROUP),
        "latency_counts": ((params.deadline,), np.int32),
        "seen": ((count_words(n * params.deadline),), np.uint64),
        "received_slots": ((n, history), np.int32),
    }


def count_bytes(layouts: ArrayLayouts) -> int:
    """Return the size of one environment's arrays."""
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts.values())


def allocate_arrays(layouts: ArrayLayouts, batch_size: int) -> dict[str, np.ndarray]:
    """Return zeroed arrays with leading dimension `batch_size`."""
    return {name: np.zeros((batch_size, *shape), dtype) for name, (shape, dtype) in layouts.items()}


def allocate_cells(params: CellParams, batch_size: int, traffic: Traffic, history: int) -> CellState:
    """Return the state of `batch_size` cells."""
    arrays, n = allocate_arrays(get_cell_layouts(params, history), batch_size), params.n_devices
    arrays["cells"]["next_start"] = RANDOM_START
    arrays["oldest"][:] = params.horizon
    return CellState(
        constants=build_constants(params),
        classes=assign_classes(params),
        aged_mask=pack_bits(np.tile(np.arange(params.deadline) > 0, n), arrays["seen"].shape[1]),
        traffic=traffic,
        trace=build_trace(params),
        scratch=Scratch(
            scores=np.full(count_words(n) * WORD, -np.inf, np.float32),
            requests=np.zeros(n, REQUEST),
            sender_counts=np.zeros(params.n_preambles, np.int32),
        ),
        **arrays,
    )


def assign_classes(params: CellParams) -> np.ndarray:
    """Return each device's DEVICE_CLASS. The classes take consecutive ranges of devices, in their order."""
    if params.device_classes is None:
        return np.array([(params.deadline, 1)] * params.n_devices, DEVICE_CLASS)
    classes = np.array([(c.deadline or params.deadline, c.weight) for c in params.device_classes], DEVICE_CLASS)
    stops = np.cumsum([device_class.fraction for device_class in params.device_classes])
    return classes[np.searchsorted(stops / stops[-1] * params.n_devices, np.arange(params.n_devices) + 0.5)]
