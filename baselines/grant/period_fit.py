"""Evaluating a candidate period by tracking a device's packets with it."""

import math
from typing import NamedTuple

import numpy as np

from baselines.grant.tracking import APERIODIC_HISTORY, PERIOD_MODEL, TRACK, reset_track, update_track
from mtc_envs.core.compilation import compiled

TIMEOUT_PERIODS = 8.5
OUTAGE_PERIODS = 50  # a longer gap counts as this many missing reports
SMOOTHING_GAIN = 0.2  # for jitter around a steady clock

_SEGMENT_PERIODS = 24


class Fit(NamedTuple):
    """The result of tracking a device with one period, tolerance and gain."""

    period: float  # refined
    tolerance: float
    gain: float
    is_report: np.ndarray  # for each packet
    report_count: float
    due_count: float  # reports, observed or lost
    tracked_count: float  # those of them that were due before the timeout
    packets_per_period: float  # mean count from 0.5 to 1.5 periods after a packet
    jitter: float  # root mean square distance of a report from its expected time
    anchor: float  # after the last packet

    @property
    def delivery_ratio(self) -> float:
        return min(self.report_count / self.due_count, 1.0) if self.report_count else 0.0

    @property
    def evidence(self) -> float:
        """The log-likelihood ratio of the tracked reports, against packets with a uniform phase."""
        rate = max(self.packets_per_period, self.delivery_ratio)
        null_count = self.tracked_count * rate * 2 * self.tolerance / self.period
        surplus = self.report_count - null_count
        return self.report_count * math.log(self.report_count / null_count) - surplus if surplus > 0 else 0.0

    @property
    def clutter(self) -> float:
        """The expected number of event packets within the tolerance of one expected time."""
        return max(self.packets_per_period - self.delivery_ratio, 0) * 2 * self.tolerance / self.period

    @property
    def net_report_count(self) -> float:
        """The tracked reports, minus the expected number of event packets misclassified as reports."""
        return self.report_count - self.tracked_count * self.clutter * (1 - self.delivery_ratio / 2)


def fit_period(times: np.ndarray, period: float, tolerance: float, gain: float = 1.0) -> Fit:
    """Refine `period`, and track sorted `times` with the refined value."""
    track, aperiodic_times, is_report = np.empty(1, TRACK), np.empty(APERIODIC_HISTORY), np.empty(len(times), bool)

    def track_packets(period: float) -> tuple[float, float, int, float, float]:
        model = np.array([(period, tolerance, 0, TIMEOUT_PERIODS * period, gain)], PERIOD_MODEL)
        return _count_reports(times, model, track, aperiodic_times, is_report)

    if gain < 1 and tolerance > period / 5:  # tracking would slip cycles, which biases the period
        period = _refine_by_phase(times, period)
        _, jitter, *counts = track_packets(period)
    else:
        period, jitter, *counts = track_packets(track_packets(period)[0])
    density = _measure_density(times, period)
    return Fit._make((period, tolerance, gain, is_report, *counts, density, jitter, track["anchor"][0]))


def select_tightest(fits: list[Fit]) -> Fit:
    """Return the first of `fits`, which have increasing tolerances, that captures nearly all the reports."""
    max_count = max(fit.net_report_count for fit in fits)
    return next(fit for fit in fits if fit.net_report_count >= max_count - 0.01 * abs(max_count))


def _refine_by_phase(times: np.ndarray, period: float) -> float:
    """Correct `period` by the mean drift of the packets' phase between consecutive segments of the log."""
    cycles = (times - times[0]) / period
    segments, starts = np.unique(cycles // _SEGMENT_PERIODS, return_index=True)
    phasors = np.add.reduceat(np.exp(2j * np.pi * cycles), starts)
    steps = (phasors[1:] * phasors[:-1].conj())[np.diff(segments) == 1]
    weights = np.minimum(np.abs(steps), np.median(np.abs(steps))) if len(steps) else np.zeros(0)
    drift = weights @ np.angle(steps) / weights.sum() if weights.any() else 0.0
    return period / (1 - drift / (2 * np.pi * _SEGMENT_PERIODS))


@compiled
def _measure_density(times: np.ndarray, period: float) -> float:
    """Return the mean number of packets from 0.5 to 1.5 periods after each packet of a sample."""
    sample, start, stop, total = times[:: len(times) // 200 + 1], 0, 0, 0
    for time in sample:
        while start < len(times) and times[start] < time + period / 2:
            start += 1
        while stop < len(times) and times[stop] < time + 1.5 * period:
            stop += 1
        total += stop - start
    return total / len(sample)


@compiled
def _count_reports(
    times: np.ndarray, models: np.ndarray, tracks: np.ndarray, aperiodic_times: np.ndarray, is_report: np.ndarray
) -> tuple[float, float, int, float, float]:
    """Return the refined period, the jitter, and the counts of `Fit`."""
    model, track = models[0], tracks[0]
    reset_track(track, aperiodic_times)
    elapsed = period_count = squared_error = due_count = tracked_count = 0.0
    report_count = 0
    for index, time in enumerate(times):
        anchor = track.anchor
        periods = update_track(model, track, aperiodic_times, time)
        is_report[index] = periods > 0
        if periods:
            elapsed += track.anchor - anchor
            period_count += periods
            squared_error += (time - anchor - periods * model.period) ** 2
            report_count += 1
        gap = (time - times[max(index - 1, 0)]) / model.period
        due_count += min(gap, OUTAGE_PERIODS)
        tracked_count += min(gap, TIMEOUT_PERIODS)
    period = elapsed / period_count if period_count else model.period
    return period, math.sqrt(squared_error / max(report_count, 1)), report_count, due_count, tracked_count
