"""The rule by which `calendar` and `di` score devices for a slot. The policies and the backtest share it.

A device's score is the maximum over the context of its own history and the links from recent aperiodic packets. Link
scores accumulate in `upcoming`, a ring buffer of shape (slots × devices,) whose current row starts at `row`.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from baselines.grant.intervals import find_candidate, update_intervals
from baselines.grant.links import LinkIndex
from baselines.grant.tracking import find_next_report, update_track
from mtc_envs.core.compilation import kernel

_DENSE_FRACTION = 0.15  # of all possible links; above it, dense rows are faster than lists


class LinkScores(NamedTuple):
    """Links in the layout that `apply_links` reads."""

    offsets: np.ndarray  # as in LinkIndex
    positions: np.ndarray  # each link's lag × devices + target
    scores: np.ndarray  # each link's score
    rows: np.ndarray  # (devices, lags × devices): the same as a dense matrix; no rows unless most pairs are linked

    @classmethod
    def from_index(cls, links: LinkIndex, scores: np.ndarray, idle_score: np.float32) -> Self:
        """Arrange `links` with their float32 `scores`. `idle_score` is the score of a device that needs no grant."""
        n_devices = len(links.offsets)
        ring_size = int(links.lag.max(initial=1)) * n_devices
        positions = links.lag * np.uint32(n_devices) + links.target
        is_dense = len(scores) > _DENSE_FRACTION * n_devices * ring_size
        rows = np.full((n_devices * is_dense, ring_size), idle_score)
        if is_dense:
            sources = np.repeat(np.arange(n_devices), links.offsets[:, -1] - links.offsets[:, 0])
            rows[sources, positions - n_devices] = scores
        return cls(links.offsets, positions, scores, rows)

    @property
    def ring_size(self) -> int:
        """The length of an `upcoming` buffer."""
        return self.rows.shape[1]


@kernel
def apply_links(links: LinkScores, upcoming: np.ndarray, row: int, source: int, age: int) -> None:
    """Score the targets of an aperiodic packet that is `age` slots old, except those whose lag has passed."""
    n_devices = len(links.offsets)
    if len(links.rows):
        scores = links.rows[source, (age - 1) * n_devices :]
        _apply_maximum(upcoming[row:], scores)
        _apply_maximum(upcoming, scores[len(upcoming) - row :])
        return
    offsets, origin = links.offsets[source], row - age * n_devices
    for link in range(np.uint64(offsets[min(age, len(offsets)) - 1]), np.uint64(offsets[-1])):
        position = origin + links.positions[link]
        index = np.uint64(position - len(upcoming) if position >= len(upcoming) else position)
        upcoming[index] = max(upcoming[index], links.scores[link])


@kernel
def observe_packet(
    model: Any, track: Any, aperiodic_times: np.ndarray, intervals: Any, time: float
) -> tuple[bool, bool]:
    """Update a device's state. Return whether the packet fits its calendar, and whether it fits its recent period."""
    return update_track(model, track, aperiodic_times, time) > 0, update_intervals(model, intervals, time)


@kernel
def score_device(
    model: Any, track: Any, intervals: Any, context_scores: np.ndarray, min_scores: np.ndarray, slot: float
) -> tuple[float, float]:
    """Return a device's score in `slot` from its own history, and the next slot in which it requests a grant.

    It requests one where its entry in `context_scores` exceeds that in `min_scores`, and otherwise scores -infinity.
    """
    score = -math.inf
    candidate, context = find_candidate(model, track, intervals, slot)
    while candidate < math.inf:
        if context_scores[context] > min_scores[context]:
            if candidate > slot:
                break
            score = context_scores[context]
        candidate, context = find_candidate(model, track, intervals, candidate + 1)
    return score, candidate


@kernel
def score_fixed_device(model: Any, track: Any, slot: float) -> tuple[float, float]:
    """Like `score_device`, for a simulated device, whose only context is a report on the frame clock."""
    due = find_next_report(model, track, slot)
    return (1.0, find_next_report(model, track, slot + 1)) if due == slot else (-math.inf, due)


@kernel
def _apply_maximum(scores: np.ndarray, minimum: np.ndarray) -> None:
    for index in range(min(len(scores), len(minimum))):
        scores[index] = minimum[index] if minimum[index] > scores[index] else scores[index]
