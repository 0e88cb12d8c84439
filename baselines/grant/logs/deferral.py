"""Deferring to a plain comparator until `di` has shown that its own ranking is better.

When equally probable devices compete for too few grants, or a hit rate lies near its threshold, estimated rates differ
only by noise. A ranking by them then loses to a comparator half of the time.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from baselines.grant.logs.comparators import Schedule, make_schedules
from baselines.grant.traffic_model import MIN_HIT_RATE

_SAMPLED_PACKETS = 200_000  # the comparators are ranked on this many of the last training packets
_MIN_Z_SCORE = 3.0  # of McNemar's test, which is repeated after every slot


class PriorityGrants(NamedTuple):
    """Grants, sorted by slot, whose `bonuses` are added to the scores of `di`, which are at most 1."""

    slots: np.ndarray
    devices: np.ndarray
    bonuses: np.ndarray

    @classmethod
    def from_schedules(cls, schedules: list[Schedule], end_slot: float = math.inf) -> Self:
        """Merge the grants before `end_slot`. Those of a later schedule precede those of the earlier ones."""
        parts = [np.zeros((3, 0), np.int64)]
        for index, schedule in enumerate(schedules):
            count = np.searchsorted(schedule.slots, end_slot)
            parts.append(np.array([schedule.slots[:count], schedule.devices[:count], np.full(count, 2 << index)]))
        grants = np.hstack(parts)
        return cls(*grants.take(np.argsort(grants[0], kind="stable"), axis=1))


def rank_comparators(times: np.ndarray, devices: np.ndarray, n_devices: int, n_grants: int) -> list[str]:
    """Return the comparators that use `MIN_HIT_RATE` of their grants on these packets, by increasing hits."""
    times, devices = times[-_SAMPLED_PACKETS:], devices[-_SAMPLED_PACKETS:]
    schedules = make_schedules(times, devices, len(times) // 4, n_devices, n_grants)
    hits = {name: int(schedule.is_hit.sum()) for name, schedule in schedules.items()}
    useful = (name for name in hits if hits[name] > MIN_HIT_RATE * len(schedules[name].slots))
    return sorted(useful, key=hits.__getitem__)


def find_lead_slot(slots: np.ndarray, is_hit: np.ndarray, schedule: Schedule) -> float:
    """Return the first slot before which the mask `is_hit` has significantly more packets than that of `schedule`."""
    differences = is_hit.astype(np.int8) - schedule.is_hit
    is_ahead = differences.cumsum() > _MIN_Z_SCORE * np.sqrt(np.abs(differences).cumsum())
    is_ahead[:-1] &= slots[1:] > slots[:-1]
    return float(slots[is_ahead.argmax()] + 1) if is_ahead.any() else math.inf
