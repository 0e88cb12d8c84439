"""Algorithm 1 of Ali, Saad and Rajatheva: which device follows which in an event, and how many slots later."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field

from baselines.grant.events import (
    MARK_OFFSET,
    MAX_LENGTH,
    Events,
    PackedCounter,
    SparseCounter,
    make_coincidence_counter,
)
from baselines.grant.information import (
    JointRow,
    JointTable,
    add_rows,
    compute_information,
    get_joint_table,
    tabulate_n_log_n,
)
from baselines.grant.link_screening import LinkScreen, compute_log_hypergeometric
from mtc_envs.core.bitsets import count_words, pack_bits
from mtc_envs.core.compilation import compiled, subroutine
from mtc_envs.core.parameters import Checked
from mtc_envs.core.simd import count_bits

MAX_LINKS = 20_000_000

Rule = Literal["tested", "paper", "counts"]

_LINK = np.dtype(
    [("source", "i4"), ("target", "i4"), ("lag", "i4"), ("di_bits", "f8"), ("probability", "f8"), ("p_value", "f8")],
    align=True,
)


class LinkSettings(Checked):
    rule: Rule = Field(
        "tested",
        description="Which links to keep: those whose DI is significant (tested), those whose DI is not zero (paper), "
        "or all that were ever seen, whatever their DI (counts)",
    )
    false_discovery_rate: float = Field(
        0.05, gt=0, lt=1, description="Upper bound on the expected fraction of false links"
    )


class _SearchSettings(LinkSettings):
    max_lag: int = Field(MAX_LENGTH, ge=1)


class Follower(NamedTuple):
    """A member of Algorithm 1's set K."""

    device: int
    lag: int
    di_bits: float


class LinkIndex(NamedTuple):
    """Links in CSR layout: those of source x at lag i are ``offsets[x, i - 1]:offsets[x, i]``, by falling weight."""

    offsets: np.ndarray
    target: np.ndarray
    lag: np.ndarray
    weight: np.ndarray

    @classmethod
    def from_links(cls, links: pd.DataFrame, weight: Any, n_devices: int, max_lag: int) -> Self:
        """Index the links whose `weight` is positive."""
        weight = np.asarray(weight, np.float32)
        source, target, lag = (links[name].to_numpy(np.int64)[weight > 0] for name in ("source", "target", "lag"))
        weight, keys = weight[weight > 0], source * max_lag + lag - 1
        order = np.lexsort((-weight, keys))
        offsets = np.searchsorted(keys[order], np.arange(n_devices)[:, None] * max_lag + np.arange(max_lag + 1))
        return cls(offsets, target[order].astype(np.uint32), lag[order].astype(np.uint32), weight[order])


def learn_links(
    events: Any, max_lag: int = MAX_LENGTH, rule: Rule = "tested", false_discovery_rate: float = 0.05
) -> pd.DataFrame:
    """Find which device follows which in an event, and at which lag.

    With ``rule="tested"``, a link's p-value is that of its best k, times the number of k. The Benjamini–Yekutieli
    procedure then controls the false discovery rate under any dependence between the tests. In sparse events, time
    and memory follow the packets and the links found, not the pairs of devices.

    Args:
        events: Binary array of shape (events, devices, L).
        max_lag: The largest lag in slots. It is clipped to L - 2.
        rule: Keep the links whose DI is significant ("tested"), is not zero ("paper"), or all that occur ("counts").
        false_discovery_rate: Upper bound on the expected fraction of false links under ``rule="tested"``.

    Returns:
        A row for each link: `source` X, `target` Y, `lag` i in slots, `di_bits` (eq. 6 at the k where it is largest)
        and `probability` (that Y sends i slots after X).

    Raises:
        ValueError: An argument is invalid, or there are more than `MAX_LINKS` links.
    """
    settings = _SearchSettings.parse({"max_lag": max_lag, "rule": rule, "false_discovery_rate": false_discovery_rate})
    data = events if isinstance(events, Events) else Events.from_array(events)
    max_lag = min(settings.max_lag, data.length - 2)
    links = _find_links(data, max_lag, settings) if data.count and max_lag else np.zeros(0, _LINK)
    return pd.DataFrame(links).drop(columns="p_value")


def prediction_sets(events: Any, rule: Rule = "paper", false_discovery_rate: float = 0.05) -> dict[int, list[Follower]]:
    """Return the result of Algorithm 1: the set K of each device.

    Args:
        events: Binary array of shape (events, devices, L).
        rule: As in `learn_links`. The default keeps every nonzero DI, as the paper does; in a finite sample that is
            nearly every link, and "tested" drops those that are not significant.
        false_discovery_rate: As in `learn_links`.

    Returns:
        For each device index, the (device, lag, di_bits) of its followers, sorted by descending DI.

    Raises:
        ValueError: An argument is invalid.
    """
    data = Events.from_array(events)
    links = learn_links(data, MAX_LENGTH, rule, false_discovery_rate)
    ranked = links.sort_values("di_bits", ascending=False, kind="stable")[["source", "target", "lag", "di_bits"]]
    sets: dict[int, list[Follower]] = {device: [] for device in range(data.n_devices)}
    for source, *follower in ranked.itertuples(index=False):
        sets[source].append(Follower(*follower))
    return sets


def _find_links(events: Events, max_lag: int, settings: LinkSettings) -> np.ndarray:
    from scipy.special import digamma, gammaln

    counter, n_log_n = make_coincidence_counter(events, max_lag), tabulate_n_log_n(events.count)
    log_factorial = gammaln(np.arange(events.count + 1) + 1.0)
    n_tests = max(_count_testable_links(counter.totals[:-1:2], events.count, max_lag), 1)
    max_p_value = settings.false_discovery_rate / (digamma(n_tests + 1) + np.euler_gamma)
    # Only the first MAX_LINKS ranks matter, so a p-value above the threshold of that rank is no link.
    max_useful_p_value, is_tested = max_p_value * min(MAX_LINKS / n_tests, 1), settings.rule == "tested"
    screen = None
    if isinstance(counter, SparseCounter) and settings.rule != "paper":
        max_probability = max_useful_p_value / (events.length - 1 - max_lag) if is_tested else None
        screen = LinkScreen(events, max_lag, log_factorial, max_probability)

    batches, link_count = [np.zeros(0, _LINK)], 0
    for source, devices, joint, totals in _iterate_counts(counter, screen):
        p_values = np.full((max_lag, len(devices)), np.inf if is_tested else 0.0)
        if is_tested:
            _compute_p_values(joint, totals, source, n_log_n, log_factorial, max_useful_p_value, p_values)
        p_values[:, source] = np.inf
        lags, targets = np.nonzero(p_values <= max_useful_p_value)
        if not len(lags):
            continue
        links = np.zeros(len(lags), _LINK)
        links["source"], links["target"], links["lag"] = source, targets, lags + 1
        _compute_link_statistics(joint, totals, n_log_n, links)
        links["source"], links["target"], links["p_value"] = devices[source], devices[targets], p_values[lags, targets]
        batches.append(links[links["probability" if settings.rule == "counts" else "di_bits"] > 0])
        link_count += len(batches[-1])
        if link_count > MAX_LINKS:
            raise ValueError(f"events exceeds the limit of {MAX_LINKS:,} links: use fewer devices or a lower max_lag")
    links = np.concatenate(batches, dtype=_LINK)
    sorted_p_values = np.sort(links["p_value"])
    passing = sorted_p_values[sorted_p_values <= max_p_value * np.arange(1, len(sorted_p_values) + 1) / n_tests]
    return links[links["p_value"] <= passing.max(initial=-1)]


def _iterate_counts(
    counter: PackedCounter | SparseCounter, screen: LinkScreen | None
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """For each source, yield its index in `devices`, the `devices` to compare, and their joint counts and totals."""
    if isinstance(counter, PackedCounter):
        devices = np.arange(counter.totals.shape[1])
        yield from (
            (source, devices, counter.count_coincidences(source), counter.totals) for source in devices.tolist()
        )
        return
    senders = np.flatnonzero(counter.totals.any(axis=0))
    for source in senders.tolist():
        devices = np.append(source, screen.select_targets(source) if screen else senders[senders != source])
        if len(devices) > 1:
            yield 0, devices, counter.count_coincidences(source, devices), counter.totals.take(devices, axis=1)


def _count_testable_links(sent: np.ndarray, n_events: int, max_lag: int) -> int:
    """Count the links with a k at which both X_k and Y_k+i vary. `sent` counts the events by (slot, device)."""
    varies = (sent > 0) & (sent < n_events)
    words = pack_bits(varies, count_words(varies.shape[1]))
    self_count = sum(np.count_nonzero((varies[:-lag] & varies[lag:]).any(axis=0)) for lag in range(1, max_lag + 1))
    return _count_varying_pairs(varies, words, max_lag, np.empty_like(words[0])) - int(self_count)


@compiled
def _count_varying_pairs(varies: np.ndarray, words: np.ndarray, max_lag: int, targets: np.ndarray) -> int:
    count = 0
    for source in range(varies.shape[1]):
        for lag in range(1, max_lag + 1):
            targets[:] = 0
            for k in range(len(varies) - lag):
                for word in range(len(targets) if varies[k, source] else 0):
                    targets[word] |= words[k + lag, word]
            for word in range(len(targets)):
                count += count_bits(targets[word])
    return count


@compiled
def _compute_p_values(
    joint: np.ndarray,
    totals: np.ndarray,
    source: int,
    n_log_n: np.ndarray,
    log_factorial: np.ndarray,
    max_p_value: float,
    p_values: np.ndarray,
) -> None:
    """Store in `p_values`, shape (lags, targets), each p-value that is at most `max_p_value`.

    One k must pass two tests, so its p-value is the larger of theirs. Chi-square asks whether the DI is more than its
    bias, but is inaccurate on sparse tables. Fisher's test is exact at any size, and asks whether X_k makes Y_k+i
    *more* likely, since DI is also high when X predicts silence.
    """
    n_events = len(n_log_n) - 1
    for lag in range(1, len(p_values) + 1):
        position_count = len(totals) // 2 - lag
        for k in range(position_count):
            n_x, n_ys, joint_counts = totals[2 * k, source], totals[2 * (k + lag)], joint[2 * k, 2 * lag + MARK_OFFSET]
            for y in range(len(joint_counts) if n_x else 0):
                if joint_counts[y] * n_events <= n_x * n_ys[y]:
                    continue
                log_probability = compute_log_hypergeometric(joint_counts[y], n_x, n_ys[y], log_factorial)
                if log_probability <= math.log(max_p_value / position_count):
                    table = get_joint_table(joint, totals, n_events, source, y, k, lag)
                    statistic = 2 * n_events * math.log(2) * compute_information(table, n_log_n)
                    fisher = math.exp(log_probability) * _compute_tail_ratio(joint_counts[y], n_x, n_ys[y], n_events)
                    p_value = position_count * max(
                        fisher, _compute_chi_square_tail(statistic, _count_degrees_of_freedom(table))
                    )
                    p_values[lag - 1, y] = min(p_values[lag - 1, y], p_value)


@compiled
def _compute_link_statistics(joint: np.ndarray, totals: np.ndarray, n_log_n: np.ndarray, links: np.ndarray) -> None:
    for link in links:
        link.di_bits, sent, followed_count = 0.0, 0, 0
        for k in range(len(totals) // 2 - link.lag):
            table = get_joint_table(joint, totals, len(n_log_n) - 1, link.source, link.target, k, link.lag)
            link.di_bits = max(link.di_bits, compute_information(table, n_log_n))
            sent += totals[2 * k, link.source]
            followed_count += joint[2 * k, 2 * link.lag + MARK_OFFSET, link.target]
        link.probability = followed_count / max(sent, 1)


@subroutine
def _compute_tail_ratio(joint_count: int, n_x: int, n_y: int, n: int) -> float:
    """Return P(count >= `joint_count`) / P(count == `joint_count`) under the hypergeometric distribution."""
    total = term = 1.0
    for count in range(joint_count, min(n_x, n_y)):
        term *= (n_x - count) * (n_y - count) / ((count + 1) * (n - n_x - n_y + count + 1))
        total += term
        if term < 1e-12 * total:
            break
    return total


@subroutine
def _compute_chi_square_tail(statistic: float, degrees: int) -> float:
    """Return Q(degrees / 2, statistic / 2) by the recurrence of the incomplete gamma function."""
    if degrees == 0 or statistic == 0:
        return 1.0
    half, odd = statistic / 2, degrees % 2
    tail = math.erfc(math.sqrt(half)) if odd else 0.0
    for lower in range(odd, degrees, 2):
        tail += math.exp(lower / 2 * math.log(half) - half - math.lgamma(lower / 2 + 1))
    return tail


@subroutine
def _count_degrees_of_freedom(table: JointTable) -> int:
    """Sum over X_k × Y_j and, for each Y_j, (X_k, X_k+1) × Y_j+1, ignoring empty rows and columns."""
    a, b, c, d = table
    silent, sent = add_rows(a, b), add_rows(c, d)
    first = _count_subtable_degrees(
        (silent[0] + silent[1], sent[0] + sent[1], 0, 0), (silent[2] + silent[3], sent[2] + sent[3], 0, 0)
    )
    after_silence = _count_subtable_degrees((a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1]))
    return first + after_silence + _count_subtable_degrees((a[2], b[2], c[2], d[2]), (a[3], b[3], c[3], d[3]))


@subroutine
def _count_subtable_degrees(left: JointRow, right: JointRow) -> int:
    rows = n_left = n_right = 0
    for i in range(4):
        rows, n_left, n_right = rows + (left[i] + right[i] > 0), n_left + left[i], n_right + right[i]
    return rows - 1 if n_left and n_right else 0
