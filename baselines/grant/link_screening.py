"""Finding the few targets that may be linked to a source, in time that follows the packets and not the pairs.

A link needs a slot k at which X_k and Y_k+i coincide, and a tested link needs them to do so improbably often. One scan
over the packets that follow a source's packets counts those coincidences for all targets.
"""

import math
from typing import NamedTuple

import numpy as np

from baselines.grant.events import Events
from mtc_envs.core.compilation import compiled, kernel

MAX_COMPARISONS = 200_000_000_000


class _Packets(NamedTuple):
    """The packets, sorted by event and slot. A *cell* is slot × devices + device."""

    cells: np.ndarray
    ranges: np.ndarray  # (packets, 2), by device and slot: the indices in `cells` of a packet's followers
    bounds: np.ndarray  # (devices × L + 1,): the offset in `ranges` of each device and slot


class _Workspace(NamedTuple):
    counts: np.ndarray  # (cells, 2): the coincidences plus the source's offset in `ranges`, and the cell's total
    max_totals: np.ndarray  # for each count of coincidences, the largest total with which it is significant
    is_selected: np.ndarray  # (devices,)
    targets: np.ndarray


class LinkScreen:
    """Selects the targets with a count of coincidences whose probability is at most `max_probability`, if given."""

    def __init__(self, events: Events, max_lag: int, log_factorial: np.ndarray, max_probability: float | None) -> None:
        n_devices, length = events.n_devices, events.length
        self._log_factorial = log_factorial
        self._log_limit = math.inf if max_probability is None else math.log(max_probability)
        positions = events.event * np.int64(length) + events.slot
        order = np.argsort(positions, kind="stable")
        positions, slots, devices = positions[order], events.slot[order].astype(np.uint8), events.device[order]
        ranges = np.empty((len(order), 2), np.uint32)
        ranges[:, 0] = np.searchsorted(positions, positions, "right")
        # An event's last slot starts no pair, so it is neither X_k nor Y_k+i.
        lag_limits = np.clip(length - 2 - slots.astype(np.int16), 0, max_lag)
        ranges[:, 1] = np.searchsorted(positions, positions + lag_limits, "right")
        if (comparison_count := int((ranges[:, 1] - ranges[:, 0]).sum())) > MAX_COMPARISONS:
            raise ValueError(
                f"the search for links would compare {comparison_count:,} pairs of packets; the limit is "
                f"{MAX_COMPARISONS:,}: use a shorter slot or fewer packets"
            )
        cells = slots * np.int32(n_devices) + devices.astype(np.int32)
        totals = np.bincount(cells, minlength=length * n_devices)
        bounds = np.append(0, totals.reshape(length, n_devices).T.cumsum())
        self._packets = _Packets(cells.view(np.uint32), ranges[np.lexsort((slots, devices.astype(np.uint16)))], bounds)
        self._workspace = _Workspace(
            np.column_stack([np.zeros_like(totals), totals]).astype(np.uint32),
            np.zeros(totals.max() + 1, np.uint32),
            np.zeros(n_devices, bool),
            np.empty(n_devices, np.int64),
        )

    def select_targets(self, source: int) -> np.ndarray:
        """Return the sorted targets of `source`, not itself. Sources must come in increasing order."""
        count = _select_targets(self._packets, self._workspace, source, self._log_factorial, self._log_limit)
        return np.sort(self._workspace.targets[:count])


@kernel
def compute_log_hypergeometric(joint_count: int, n_x: int, n_y: int, log_factorial: np.ndarray) -> float:
    """Return the log probability that independent devices with these totals coincide in `joint_count` events."""
    n, f = len(log_factorial) - 1, log_factorial
    margins = f[n_x] + f[n - n_x] + f[n_y] + f[n - n_y] - f[n]
    return margins - f[joint_count] - f[n_x - joint_count] - f[n_y - joint_count] - f[n - n_x - n_y + joint_count]


@compiled
def _select_targets(
    packets: _Packets, workspace: _Workspace, source: int, log_factorial: np.ndarray, log_limit: float
) -> int:
    counts, is_selected, target_count = workspace.counts, workspace.is_selected, 0
    length = len(counts) // len(is_selected)
    is_selected[source] = True
    for group in range(source * length, (source + 1) * length):
        # Counts start from the group's offset, above all earlier counts, so they need no clearing.
        offset, stop = packets.bounds[group], packets.bounds[group + 1]
        _tabulate_max_totals(stop - offset, log_factorial, log_limit, workspace.max_totals)
        for packet in range(offset, stop):
            for follower in range(np.uint64(packets.ranges[packet, 0]), np.uint64(packets.ranges[packet, 1])):
                cell = packets.cells[follower]
                counts[cell, 0] = count = max(counts[cell, 0], offset) + 1
                if counts[cell, 1] <= workspace.max_totals[np.uint64(count - offset)]:
                    target = cell % len(is_selected)
                    if not is_selected[target]:
                        is_selected[target], workspace.targets[target_count] = True, target
                        target_count += 1
    for target in workspace.targets[:target_count]:
        is_selected[target] = False
    is_selected[source] = False
    return target_count


@kernel
def _tabulate_max_totals(n_x: int, log_factorial: np.ndarray, log_limit: float, max_totals: np.ndarray) -> None:
    """Where a count is above its mean, its probability grows with the target's total, so a search can gallop."""
    n_events, total = len(log_factorial) - 1, 0
    for count in range(1, n_x + 1):
        total, step, is_growing = max(total, count - 1), 1, True
        while step and log_limit < math.inf:
            n_y = total + step
            is_significant = (
                n_y < len(max_totals)
                and n_x * n_y < count * n_events
                and compute_log_hypergeometric(count, n_x, n_y, log_factorial) <= log_limit
            )
            total, is_growing = n_y if is_significant else total, is_growing and is_significant
            step = 2 * step if is_growing else step // 2
        max_totals[count] = total if log_limit < math.inf else n_events
