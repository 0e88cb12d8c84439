"""Online estimation of a device's reporting period, a real number of slots, from its received packets.

A track is the hypothesis that the device reports every `period` slots. Half a period after each expected report, a
review adds to its log-likelihood ratio against aperiodic traffic, or subtracts. While that evidence is below its cap,
each unexpected packet starts a search among the device's last packets, and a better hypothesis replaces the track.
"""

import math
from typing import Any

import numpy as np

from mtc_envs.core.compilation import kernel, subroutine

HISTORY = 16  # packets kept for each device; a power of two
MIN_PERIOD = 2
NO_WAKE_SLOT = 2**31 - 1

TRACK = np.dtype(
    [
        ("period", float),  # zero for a device with no track
        ("anchor", float),  # the estimated time of the last received report
        ("next_cycle", np.int64),  # the next report is expected this many periods after the anchor
        ("cycle_count", np.int64),  # periods behind the estimates, at most _MAX_CYCLES
        ("evidence", float),  # the log-odds that the track is real
        ("hit_evidence", float),  # what a report in its expected slot adds
        ("hits", float),  # the discounted number of reports in their expected slot
        ("reviews", float),  # the discounted number of expected reports
        ("packet_count", np.int64),
        ("history", np.int32, (HISTORY,)),  # a ring of the packets' slots
    ],
    align=True,
)

_MAX_EVIDENCE, _MIN_EVIDENCE = 16.0, -6.0
_HIT_PROBABILITY = 0.8
_NEAR_HIT_PENALTY = 2.8  # a report in an adjacent slot is 16 times less likely than one in the expected slot
_MISS_PENALTY = -math.log(1 - _HIT_PROBABILITY)
_DISCOUNT = 0.95
_MAX_CYCLES = 256
_SLOT_MARGIN = 0.05  # the anchor keeps this distance from its slot's edges, where a slow drift would miss repeatedly


@kernel
def reset_track(track: Any) -> None:
    track.period, track.evidence, track.packet_count = 0.0, _MIN_EVIDENCE, 0


@kernel
def get_due_slot(track: Any) -> int:
    """Return the slot of the first expected report that has not been reviewed."""
    return math.floor(track.anchor + track.next_cycle * track.period)


@kernel
def get_report_probability(track: Any) -> float:
    """Return the probability of a report in the due slot."""
    is_real = 1.0 if track.evidence >= _MAX_EVIDENCE else 1 / (1 + math.exp(-track.evidence))
    return is_real * (track.hits + 1) / (track.reviews + 1)


@kernel
def advance_track(track: Any, slot: int) -> int:
    """Run the reviews up to `slot`. Return the next slot after it that has an expected report or a review."""
    while track.period:
        due_slot = get_due_slot(track)
        review_slot = due_slot + int(track.period / 2)
        if slot < review_slot:
            return min(due_slot if slot < due_slot else review_slot, NO_WAKE_SLOT)
        _review_report(track, due_slot)
    return NO_WAKE_SLOT


@kernel
def add_packet(track: Any, slot: int) -> bool:
    """Add a packet that was generated in `slot`, and return whether a new hypothesis replaced the track."""
    track.history[track.packet_count & (HISTORY - 1)] = slot
    track.packet_count += 1
    if track.evidence >= _MAX_EVIDENCE or (track.period and get_due_slot(track) == slot):
        return False
    return _search_periods(track)


@kernel
def _get_packet_slot(track: Any, rank: int) -> int:
    """Return the slot of a recent packet; the newest has `rank` 0."""
    return int(np.int64(track.history[(track.packet_count - 1 - rank) & (HISTORY - 1)]))


@kernel
def _get_tolerance(period: float) -> float:
    """Return how many slots a report may be off: one for rounding, and more for a long period's jitter."""
    return min(1.25 + period / 256, period / 2 - 0.75)


@kernel
def _review_report(track: Any, due_slot: int) -> None:
    report_slot, error = due_slot, math.inf
    for rank in range(min(track.packet_count, HISTORY)):
        slot = _get_packet_slot(track, rank)
        if abs(slot - due_slot) >= error:
            break
        report_slot, error = slot, abs(slot - due_slot)
    track.hits, track.reviews = _DISCOUNT * track.hits + (error == 0), _DISCOUNT * track.reviews + 1
    if error <= _get_tolerance(track.period):
        _update_estimates(track, report_slot)
        track.evidence = min(track.evidence + track.hit_evidence - (error > 0) * _NEAR_HIT_PENALTY, _MAX_EVIDENCE)
    else:
        track.evidence, track.next_cycle = track.evidence - _MISS_PENALTY, track.next_cycle + 1
    if track.evidence <= _MIN_EVIDENCE:
        track.period, track.evidence = 0.0, _MIN_EVIDENCE


@kernel
def _update_estimates(track: Any, report_slot: int) -> None:
    """Apply an alpha-beta filter with the gains of a least-squares line, and keep the anchor in the report's slot."""
    expected = track.anchor + track.next_cycle * track.period
    track.cycle_count = min(track.cycle_count + track.next_cycle, _MAX_CYCLES)
    n, residual = track.cycle_count + 1, report_slot + 0.5 - expected
    anchor = expected + 2 * (2 * n - 1) / (n * (n + 1)) * residual
    track.anchor = min(max(anchor, report_slot + _SLOT_MARGIN), report_slot + 1 - _SLOT_MARGIN)
    track.period = max(track.period + (track.anchor - expected) * 3 / (2 * n - 1), MIN_PERIOD)
    track.next_cycle = 1


@subroutine
def _search_periods(track: Any) -> bool:
    """Try the time from each earlier packet to the newest as the period. Return whether one beat the track."""
    count, newest = min(track.packet_count, HISTORY), _get_packet_slot(track, 0)
    packet_rate = count / (newest - _get_packet_slot(track, count - 1) + 1)
    track.hit_evidence = math.log(max(_HIT_PROBABILITY / packet_rate, 1.0))
    prior, is_replaced = -math.log(count), False  # one of this many candidates fits by coincidence
    for rank in range(1, count):
        if newest - _get_packet_slot(track, rank) >= MIN_PERIOD:
            evidence, origin, cycle_count = _evaluate_period(track, rank, count)
            if prior + evidence > track.evidence:
                track.evidence = min(prior + evidence, _MAX_EVIDENCE)
                track.cycle_count = cycle_count
                track.period, track.anchor, track.next_cycle = (newest - origin) / cycle_count, newest + 0.5, 1
                track.hits, track.reviews, is_replaced = 0.0, 0.0, True
    return is_replaced


@kernel
def _evaluate_period(track: Any, first_rank: int, count: int) -> tuple[float, int, int]:
    """Follow the reports back from the newest packet and that at `first_rank`, refining the period on the way.

    Returns:
        The greatest evidence along the way, with the slot of the report that reaches it and the periods since.
    """
    newest, report_slot = _get_packet_slot(track, 0), _get_packet_slot(track, first_rank)
    period, evidence, cycle_count = float(newest - report_slot), 0.0, 1
    best = evidence, report_slot, cycle_count
    for rank in range(first_rank + 1, count):
        slot = _get_packet_slot(track, rank)
        cycles = int((report_slot - slot) / period + 0.5)
        expected = report_slot - cycles * period
        error = abs(slot - expected)
        has_closer = rank + 1 < count and abs(_get_packet_slot(track, rank + 1) - expected) < error
        if cycles and error <= _get_tolerance(period) and not has_closer:
            evidence += track.hit_evidence - (error > 0.5) * _NEAR_HIT_PENALTY - (cycles - 1) * _MISS_PENALTY
            report_slot, cycle_count = slot, cycle_count + cycles
            period = max((newest - slot) / cycle_count, MIN_PERIOD)
            if evidence > best[0]:
                best = evidence, report_slot, cycle_count
    return best
