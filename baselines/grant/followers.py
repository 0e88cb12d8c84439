"""Counting how often each link's target follows its source in a log."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from baselines.grant.periods import group_by_device
from mtc_envs.core.compilation import compiled


class DeviceTimes(NamedTuple):
    """Packet times in slots, in CSR layout: those of device d are ``times[bounds[d] : bounds[d + 1]]``, sorted."""

    times: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_packets(cls, times: np.ndarray, devices: np.ndarray, n_devices: int) -> Self:
        """Group packets that are sorted by time."""
        order, bounds = group_by_device(devices, n_devices)
        return cls(times[order], bounds)


def count_followers(
    links: pd.DataFrame, sources: DeviceTimes, targets: DeviceTimes, shifts: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each link, its source's packets, those that its target follows, and the sum of their delays.

    The result has shape (3, links). `shifts` is added to the source's times of each link. Times are in slots.
    """
    totals = np.zeros((3, len(links)))
    triples = np.array(links[["source", "target", "lag"]], np.int64, order="C")
    _count_followers(triples, sources, targets, np.zeros(len(links)) if shifts is None else shifts, totals)
    return totals


@compiled
def _count_followers(
    links: np.ndarray, sources: DeviceTimes, targets: DeviceTimes, shifts: np.ndarray, totals: np.ndarray
) -> None:
    for link in range(len(links)):
        source, target, lag = links[link, 0], links[link, 1], links[link, 2]
        index, stop = targets.bounds[target], targets.bounds[target + 1]
        for time in sources.times[sources.bounds[source] : sources.bounds[source + 1]]:
            slot = np.floor(time + shifts[link]) + lag
            while index < stop and targets.times[index] < slot:
                index += 1
            totals[0, link] += 1
            if index < stop and targets.times[index] < slot + 1:
                totals[1, link] += 1
                totals[2, link] += targets.times[index] - time
