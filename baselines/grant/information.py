"""Directed information between pairs of slots: eq. 6 of Ali, Saad and Rajatheva, estimated from counts."""

from typing import Any

import numpy as np

from baselines.grant.events import MARK_OFFSET, PackedCounter, pack_events, validate_events
from mtc_envs.core.compilation import compiled, kernel

MAX_VALUES = 2**29
_ROUNDING_ERROR = 1e-12  # bits; smaller values are cancellation error

JointRow = tuple[int, int, int, int]  # the numbers of events in which a pair of slots is 00, 01, 10 and 11
JointTable = tuple[JointRow, JointRow, JointRow, JointRow]  # a row of (Y_j, Y_j+1) for each value of (X_k, X_k+1)


def directed_information(events: Any) -> np.ndarray:
    """Estimate the directed information of eq. 6 between all pairs of devices.

    For many devices use `learn_links`, which never allocates the whole result.

    Args:
        events: Binary array of shape (events, devices, L), with 1 where a device sends in a slot of an event.

    Returns:
        Bits, shape (devices, devices, L - 1, L - 1). ``di[x, y, k, lag]`` is I(X_k X_k+1 → Y_k+lag Y_k+lag+1), and NaN
        where the lag exceeds the event.

    Raises:
        ValueError: `events` has another shape or a value other than 0 and 1, or the result exceeds `MAX_VALUES`.
    """
    bits = validate_events(events)
    n_events, n_devices, length = bits.shape
    shape = (n_devices, n_devices, length - 1, length - 1)
    if np.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"the result would have shape {shape}, over the limit of {MAX_VALUES:,} values: use learn_links"
        )
    counter, n_log_n = PackedCounter(pack_events(bits), length - 2), tabulate_n_log_n(n_events)
    di, from_source = np.empty(shape), np.full((length - 1, length - 1, n_devices), np.nan)
    for source in range(n_devices):
        _fill_information(counter.count_coincidences(source), counter.totals, source, n_log_n, from_source)
        di[source] = from_source.transpose(2, 0, 1)
    return di


def tabulate_n_log_n(n_events: int) -> np.ndarray:
    """Return n log2 n for every count from 0 to `n_events`."""
    n = np.arange(n_events + 1.0)
    return n * np.log2(np.maximum(n, 1))


@kernel
def get_joint_table(
    joint: np.ndarray, totals: np.ndarray, n_events: int, x: int, y: int, k: int, lag: int
) -> JointTable:
    """Return the 16 counts of (X_k, X_k+1, Y_k+lag, Y_k+lag+1), by inclusion–exclusion over the marks."""
    r, s, offset = 2 * k, 2 * (k + lag), 2 * lag + MARK_OFFSET
    all_events = _make_row(n_events, totals[s], totals[s + 1], totals[s + 2], y)
    first = _make_row(totals[r, x], joint[r, offset], joint[r, offset + 1], joint[r, offset + 2], y)
    both = _make_row(totals[r + 1, x], joint[r + 1, offset - 1], joint[r + 1, offset], joint[r + 1, offset + 1], y)
    second = _make_row(totals[r + 2, x], joint[r + 2, offset - 2], joint[r + 2, offset - 1], joint[r + 2, offset], y)
    only_second = _subtract_rows(second, both)
    return (
        _subtract_rows(_subtract_rows(all_events, first), only_second),
        only_second,
        _subtract_rows(first, both),
        both,
    )


@kernel
def compute_information(table: JointTable, n_log_n: np.ndarray) -> float:
    """Return eq. 6: H(X_k) - H(X_k Y_j) + H(X_k X_k+1 Y_j) + H(Y_j Y_j+1) - H(X_k X_k+1 Y_j Y_j+1).

    Over N events, N times an entropy is N log N less the sum of n log n over its cells.
    """
    n_events = len(n_log_n) - 1
    a, b, c, d = table
    silent, sent = add_rows(a, b), add_rows(c, d)
    n_sent = sent[0] + sent[1] + sent[2] + sent[3]
    x = n_log_n[np.uint64(n_sent)] + n_log_n[np.uint64(n_events - n_sent)]
    x_y = _sum_marginal_terms(silent, n_log_n) + _sum_marginal_terms(sent, n_log_n)
    xx_y = (
        _sum_marginal_terms(a, n_log_n)
        + _sum_marginal_terms(b, n_log_n)
        + _sum_marginal_terms(c, n_log_n)
        + _sum_marginal_terms(d, n_log_n)
    )
    yy = _sum_joint_terms(add_rows(silent, sent), n_log_n)
    xx_yy = (
        _sum_joint_terms(a, n_log_n)
        + _sum_joint_terms(b, n_log_n)
        + _sum_joint_terms(c, n_log_n)
        + _sum_joint_terms(d, n_log_n)
    )
    bits = (n_log_n[n_events] - x + x_y - xx_y - yy + xx_yy) / n_events
    return min(bits, 2.0) if bits > _ROUNDING_ERROR else 0.0


@kernel
def add_rows(a: JointRow, b: JointRow) -> JointRow:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@kernel
def _subtract_rows(a: JointRow, b: JointRow) -> JointRow:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@kernel
def _make_row(total: int, first: np.ndarray, both: np.ndarray, second: np.ndarray, y: int) -> JointRow:
    n_first, n_both, n_second = first[np.uint64(y)], both[np.uint64(y)], second[np.uint64(y)]
    return total - n_first - n_second + n_both, n_second - n_both, n_first - n_both, n_both + 0


@kernel
def _sum_marginal_terms(row: JointRow, n_log_n: np.ndarray) -> float:
    return n_log_n[np.uint64(row[0] + row[1])] + n_log_n[np.uint64(row[2] + row[3])]


@kernel
def _sum_joint_terms(row: JointRow, n_log_n: np.ndarray) -> float:
    low = n_log_n[np.uint64(row[0])] + n_log_n[np.uint64(row[1])]
    return low + (n_log_n[np.uint64(row[2])] + n_log_n[np.uint64(row[3])])


@compiled
def _fill_information(joint: np.ndarray, totals: np.ndarray, source: int, n_log_n: np.ndarray, di: np.ndarray) -> None:
    for k in range(len(di)):
        for lag in range(len(di) - k):
            for y in range(di.shape[2]):
                di[k, lag, y] = compute_information(
                    get_joint_table(joint, totals, len(n_log_n) - 1, source, y, k, lag), n_log_n
                )
