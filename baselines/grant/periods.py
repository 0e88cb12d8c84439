"""Estimating each device's current period, a real number, despite lost reports, jitter and event packets.

1. Track the device with each candidate period. Keep the one with the highest likelihood ratio, if that is significant.
2. If it leaves many packets unexplained, try its divisors, the spectrum's line and the consecutive gaps.
3. If the device's last packets have another period, fit that one, from where it began.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from baselines.grant.period_candidates import (
    MIN_RELATIVE_POWER,
    Peak,
    find_peaks,
    find_sharp_peak,
    find_spectral_period,
    measure_power,
)
from baselines.grant.period_fit import OUTAGE_PERIODS, SMOOTHING_GAIN, TIMEOUT_PERIODS, Fit, fit_period, select_tightest
from baselines.grant.short_periods import (
    fit_beat_period,
    fit_known_period,
    fit_loose_period,
    fit_tick_period,
    may_be_alias,
    measure_skip_evidence,
)

PERIOD = np.dtype(
    [
        ("period", float),
        ("tolerance", float),  # bounds a report's distance from its expected time
        ("gain", float),  # as in PERIOD_MODEL
        ("delivery_ratio", float),  # the fraction of the reports that were observed
        ("jitter", float),  # root mean square distance of a report from its expected time
        ("start", float),  # the time since which the device has had this period
        ("anchor", float),  # the time of its last report
    ]
)

_MIN_DELIVERY_RATIO = 0.2
_CONGESTED_DELIVERY_RATIO = 0.01  # a congested cell observes few of the reports, though all are sent
_MIN_REPORTS = 3
_MIN_ODDS = 1e4  # against the null hypothesis, on top of the number of distinguishable periods
_MIN_SKIP_ODDS = 300  # for a period slightly above one tick, against one tick with losses
_MAX_CLUTTER = 0.15  # event packets within one tolerance; more would bias the anchor
_MIN_SPECTRUM_PACKETS = 24
_MIN_SHORTCUT_REPORTS = 12
_MAX_LOOSE_PERIOD = 3 * 3600.0  # seconds; a longer rhythm with no sharp peak is people's routine, not a timer
_TAIL_LENGTHS = (12, 64)  # packets in which a change of period is sought
_MAX_BURST_LENGTH = 64  # packets
_MIN_BURST_COUNT = 8
_LONG_RUN = 48  # reports; a shorter run at the end of a log may be a burst
_MIN_MULTIPLE_RUN = 24  # reports; a shorter run at a multiple of the period may be due to losses


def find_periods(
    seconds: np.ndarray, devices: np.ndarray, n_devices: int, resolution: float, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Return each device's `PERIOD` at the end of a log, all zeros if it has none.

    Args:
        seconds: The packets' times, sorted.
        devices: The packets' device indices.
        n_devices: The length of the result.
        resolution: The tick of the clock that recorded the times.
        earlier: The result for the start of the same log, which saves most of the search.
    """
    periods = np.zeros(n_devices, PERIOD)
    for device, times in _iter_devices(seconds, devices, n_devices):
        known, span = None if earlier is None else earlier[device], seconds[-1] - seconds[0]
        burst_starts = _select_burst_starts(times)
        period = _find_period(burst_starts, resolution, span, known) if len(burst_starts) < len(times) else None
        periods[device] = period or _find_period(times, resolution, span, known) or (0, 0, 0, 0, 0, times[-1], 0)
    return periods


def find_cell_periods(slots: np.ndarray, devices: np.ndarray, n_devices: int) -> np.ndarray:
    """Return each device's period in a simulated cell, where it has no jitter and never changes, or zero."""
    periods = np.zeros(n_devices)
    for device, times in _iter_devices(slots, devices, n_devices):
        fit = fit_tick_period(times, 1.0, slots[-1] - slots[0], 0.9) or _fit_peaks(
            times, 1.0, _CONGESTED_DELIVERY_RATIO
        )
        periods[device] = fit.period if fit else 0
    return periods


def group_by_device(devices: np.ndarray, n_devices: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable permutation that groups packets by device, and each device's offset in it."""
    bounds = np.append(0, np.cumsum(np.bincount(devices, minlength=n_devices)))
    return np.argsort(devices.astype(np.uint16), kind="stable"), bounds


def _iter_devices(times: np.ndarray, devices: np.ndarray, n_devices: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each device that has enough packets for a period, with their times."""
    order, bounds = group_by_device(devices, n_devices)
    for device in np.flatnonzero(np.diff(bounds) > _MIN_REPORTS).tolist():
        yield device, np.asarray(times[order[bounds[device] : bounds[device + 1]]], float)


def _find_period(times: np.ndarray, resolution: float, span: float, known: Any) -> tuple[float, ...] | None:
    """Return the fields of one device's `PERIOD`. `known` is its `PERIOD` for the start of the log, or None."""
    fit: Fit | None = None
    if known is not None and known["period"]:
        times = times[min(np.searchsorted(times, known["start"]), len(times) - 1) :]
        fit = fit_period(times, known["period"], known["tolerance"], known["gain"])
    elif known is None or not 2 * np.searchsorted(times, known["start"]) > len(times) > _LONG_RUN:
        fit = _find_fit(times, resolution, span)  # unless most of these packets have been searched
    start, fit = _find_changed_period(times, resolution, fit) or (0, fit)
    return fit and (fit.period, fit.tolerance, fit.gain, fit.delivery_ratio, fit.jitter, times[start], fit.anchor)


def _select_burst_starts(times: np.ndarray) -> np.ndarray:
    """Return the first packet of each burst if a device sends short bursts, as repeats make, and otherwise `times`."""
    gaps = np.diff(times)
    sorted_gaps = np.sort(gaps)
    typical_gap = sorted_gaps[np.searchsorted(sorted_gaps.cumsum(), (times[-1] - times[0]) / 2)]  # weighted by length
    is_long = gaps > typical_gap / 20
    starts = np.flatnonzero(np.append(True, is_long))
    if not _MIN_BURST_COUNT <= len(starts) <= 0.8 * len(times) or gaps[~is_long].sum() > 0.1 * gaps.sum():
        return times
    if gaps[~is_long].mean() > typical_gap / 100 and gaps[~is_long].max() > gaps[is_long].min() / 4:
        return times  # the short gaps are the tail of one distribution
    lengths = np.diff(starts, append=len(times))
    may_be_new_period = lengths[-1] > 2 * lengths[:-1].max()
    return times if may_be_new_period or len(times) > _MAX_BURST_LENGTH * len(starts) else times[starts]


def _find_fit(times: np.ndarray, resolution: float, span: float) -> Fit | None:
    """Return the best fit of one period to all of `times`. `span` is as in `fit_tick_period`."""
    skips, tick_fit = measure_skip_evidence(times, resolution), fit_tick_period(times, resolution, span)
    if skips.log_odds > math.log(_MIN_SKIP_ODDS) and (fit := fit_known_period(times, skips.period)):
        return fit
    if fit := fit_beat_period(times, resolution):
        return fit
    if tick_fit:
        return tick_fit if skips.log_odds < 0 else None  # the packets favour a longer period, without establishing it
    sharp_fit = _fit_sharp_peak(times, resolution)
    fit = sharp_fit or _fit_peaks(times, resolution, _MIN_DELIVERY_RATIO)
    if fit and fit.tolerance < resolution < fit.period / 2 and abs(math.remainder(fit.period / resolution, 1)) > 0.01:
        fit = fit_period(times, fit.period, 0.96 * resolution)  # rounding to ticks moves a gap by up to one
    if not (sharp_fit or (fit and _explains_gaps(times, fit))):
        spectral_fit = _fit_spectrum(times, resolution, fit) if len(times) >= _MIN_SPECTRUM_PACKETS else None
        fit = _fit_gaps(times, resolution, spectral_fit or fit)
    if fit is None or _is_bursty(times, fit) or may_be_alias(times, resolution, fit):
        return None
    if fit.gain == 1:
        # Jitter around a steady clock averages out, whereas a timer that restarts at each report must be followed.
        smoothed = fit_period(times, fit.period, fit.tolerance, SMOOTHING_GAIN)
        if smoothed.jitter < 0.9 * fit.jitter and smoothed.report_count >= 0.98 * fit.report_count:
            return smoothed
    return fit


def _fit_sharp_peak(times: np.ndarray, resolution: float) -> Fit | None:
    """Skip the search if a sample's sharpest peak is a period at which many reports arrive."""
    if len(times) <= _MIN_SHORTCUT_REPORTS or (peak := find_sharp_peak(times, resolution)) is None:
        return None
    fit = _fit_tolerance(times, peak, resolution)
    is_significant = fit.report_count >= _MIN_SHORTCUT_REPORTS and _is_significant(fit, peak)
    return _reduce_to_fundamental(times, fit) if is_significant and fit.delivery_ratio > 0.3 else None


def _is_significant(fit: Fit, peak: Peak) -> bool:
    return fit.evidence > math.log(_MIN_ODDS * peak.period / peak.width)


def _fit_gaps(times: np.ndarray, resolution: float, fit: Fit | None) -> Fit | None:
    """Return the result of `fit_loose_period` if `fit` is absent, a multiple of it or less precise, and else `fit`."""
    loose_fit = fit_loose_period(times, resolution)
    if loose_fit is None or loose_fit.period > _MAX_LOOSE_PERIOD:
        return fit
    if fit is None or fit.period > 1.2 * loose_fit.period:
        return loose_fit
    return loose_fit if fit.tolerance > fit.period / 5 and loose_fit.jitter < 0.9 * fit.jitter else fit


def _explains_gaps(times: np.ndarray, fit: Fit) -> bool:
    """Return whether nearly all gaps are multiples of the period. Unlike tracking, this ignores a clock's steps."""
    gaps = np.diff(times)
    errors = np.abs(gaps - np.maximum(np.rint(gaps / fit.period), 1) * fit.period)
    return bool(fit.tolerance < fit.period / 5 and np.mean(errors <= fit.tolerance) > 0.85)


def _is_bursty(times: np.ndarray, fit: Fit) -> bool:
    """Return whether the reports come in short runs between long silences, so that the period is a burst's spacing."""
    outage_count = np.count_nonzero(np.diff(times) > OUTAGE_PERIODS * fit.period)
    is_mostly_silent = fit.report_count * fit.period < _MIN_DELIVERY_RATIO * (times[-1] - times[0])
    return bool(is_mostly_silent and outage_count >= 3 and len(times) < _MAX_BURST_LENGTH * outage_count)


def _fit_peaks(times: np.ndarray, resolution: float, min_delivery_ratio: float) -> Fit | None:
    candidates: list[tuple[Fit, float]] = []
    gaps = np.diff(times)
    for peak in find_peaks(times, resolution):
        shorter = (fit.period for fit, _ in candidates if fit.delivery_ratio > 0.5 and fit.period < peak.period / 1.5)
        if any(abs(math.remainder(peak.period, period)) <= peak.width for period in shorter):
            continue  # a multiple of a period that fits most reports
        if len(times) < min_delivery_ratio / 2 * np.minimum(gaps / peak.period, OUTAGE_PERIODS).sum():
            continue  # too few packets, even if all were reports
        fit = fit_period(times, *peak)
        if peak.width < peak.period / 100 and fit.delivery_ratio >= min_delivery_ratio / 5 and fit.evidence > 5:
            fit = _fit_tolerance(times, peak, resolution)
        has_reports = fit.report_count >= _MIN_REPORTS and fit.delivery_ratio >= min_delivery_ratio / 2
        if has_reports and _is_significant(fit, peak):
            candidates.append((fit, peak.width))
    if not candidates:
        return None
    fit, width = max(candidates, key=lambda candidate: candidate[0].evidence)
    fit = _reduce_to_fundamental(times, _fit_tolerance(times, Peak(fit.period, width), resolution))
    return fit if fit.delivery_ratio >= min_delivery_ratio else None


def _fit_tolerance(times: np.ndarray, peak: Peak, resolution: float) -> Fit:
    """Return the fit with the smallest tolerance that captures nearly all reports. A peak's width omits its tails."""
    tolerances = [factor * peak.width + resolution / 2 for factor in (2, 4)]
    wider = [fit_period(times, peak.period, tolerance) for tolerance in tolerances if tolerance <= peak.period / 3]
    exact = [fit_period(times, peak.period, resolution / 2)] if resolution / 2 < peak.width < 2 * resolution else []
    return select_tightest([*exact, fit_period(times, *peak), *(fit for fit in wider if fit.clutter < _MAX_CLUTTER)])


def _reduce_to_fundamental(times: np.ndarray, fit: Fit) -> Fit:
    """Return `fit`, or that of a divisor of its period with many more reports: a multiple's peak can be sharper."""
    for divisor in (2, 3, 5, 7):
        min_count = (0.6 + divisor / 2) * max(fit.net_report_count, _MIN_REPORTS)
        if min_count < len(times) and fit.period / divisor >= 3 * fit.tolerance and fit.clutter < _MAX_CLUTTER:
            divided_fit = fit_period(times, fit.period / divisor, fit.tolerance)
            if divided_fit.net_report_count > min_count:
                return _reduce_to_fundamental(times, divided_fit)
    return fit


def _fit_spectrum(times: np.ndarray, resolution: float, peak_fit: Fit | None) -> Fit | None:
    """Fit the spectrum's line, if it improves on `peak_fit` and is no harmonic of it."""
    period = find_spectral_period(times, resolution)
    if period is None or (not peak_fit and period > _MAX_LOOSE_PERIOD):
        return None
    tolerances = np.unique(np.minimum(period * np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2]) + resolution / 2, 0.48 * period))
    fit = select_tightest([fit_period(times, period, tolerance, SMOOTHING_GAIN) for tolerance in tolerances])
    if fit.delivery_ratio < _MIN_DELIVERY_RATIO or abs(fit.period / period - 1) > 0.01:
        return None
    if peak_fit is None:
        return fit
    if (ratio := peak_fit.period / period) > 1.2:
        power, peak_power = (measure_power(times, value, 4 * peak_fit.period) for value in (period, peak_fit.period))
        has_more_reports = fit.report_count > min(0.6 + ratio / 2, 0.8 * ratio) * peak_fit.report_count
        return fit if has_more_reports and peak_power < MIN_RELATIVE_POWER * power else None
    if ratio < 0.8:  # the peak's period is an alias if the longer one fits the same packets
        return fit if fit.report_count > 0.95 * peak_fit.report_count else None
    margin = 0.98 if peak_fit.tolerance > period / 5 else 1.05  # a wide tolerance biases a peak's period
    return fit if fit.net_report_count > margin * peak_fit.net_report_count else None


def _find_changed_period(times: np.ndarray, resolution: float, fit: Fit | None) -> tuple[int, Fit] | None:
    """If the last packets have another period than `fit`, return the index at which it begins, and its fit."""
    for length in _TAIL_LENGTHS:
        tail = times[-length:]
        if len(times) <= length:
            break
        gaps = np.sort(np.diff(tail))
        median_gap = gaps[len(gaps) // 2]
        if fit and _is_consistent(gaps, fit):
            is_lossless = length >= _LONG_RUN and gaps[-1] < 1.5 * fit.period
            recent = fit_period(tail, *fit[:3]) if is_lossless and fit.delivery_ratio < 0.8 else None
        elif fit and _is_still_reporting(tail, median_gap, fit):
            continue
        elif median_gap and np.mean(np.abs(gaps - median_gap) <= median_gap / 5 + resolution / 2) >= 0.25:
            recent = _find_fit(tail, resolution, math.inf)
            if recent and fit and abs(recent.period - fit.period) <= recent.tolerance / 2:
                continue
        else:
            continue
        if recent and recent.report_count >= 0.4 * length:
            start = _find_start(times, recent)
            recent = fit_period(times[start:], *recent[:3])
            if _is_change(times, start, recent, fit) and (recent := _confirm_fit(times[start:], resolution, recent)):
                return start, recent
    return None


def _is_consistent(gaps: np.ndarray, fit: Fit) -> bool:
    """Return whether most `gaps` are near the period, and those have no significant bias."""
    errors = (gaps - fit.period)[np.abs(gaps - fit.period) <= fit.tolerance]
    return 2 * len(errors) > len(gaps) and abs(errors.mean()) <= errors.std() + fit.tolerance / 10


def _is_still_reporting(tail: np.ndarray, median_gap: float, fit: Fit) -> bool:
    """Return whether `fit` tracks the `tail`, and would not do so if `median_gap` were a new period."""
    shorter, longer = sorted([median_gap, fit.period])
    if fit.tolerance > shorter / 20:
        return False
    if longer > 1.5 * shorter and abs(math.remainder(longer, shorter)) <= fit.tolerance * longer / shorter:
        has_period = (np.abs(np.diff(tail[-_TAIL_LENGTHS[0] :]) - fit.period) <= fit.tolerance).any()
        return bool(median_gap > fit.period and has_period)  # losses make the longer gaps
    min_count = max(0.6 * fit.delivery_ratio, 0.25) * (tail[-1] - tail[0]) / fit.period
    return bool(np.count_nonzero(fit.is_report[-len(tail) :]) >= max(min_count, 2))


def _confirm_fit(times: np.ndarray, resolution: float, fit: Fit) -> Fit | None:
    """Return the best fit to all of `times` if it confirms `fit`, which comes from their last few packets."""
    confirmed = _find_fit(times, resolution, 0)
    return confirmed if confirmed and abs(confirmed.period - fit.period) <= fit.tolerance else None


def _find_start(times: np.ndarray, recent: Fit) -> int:
    """Return the index from which `times` have about as many reports and losses as the packets of `recent`."""
    is_report = fit_period(times, recent.period, 2 * min(recent.tolerance, recent.period / 5), recent.gain).is_report[
        1:
    ]
    lost_counts = np.clip(np.diff(times) / recent.period - 1, 0, OUTAGE_PERIODS)
    loss_penalty = 0.5 / (1 / recent.delivery_ratio - 0.75)
    aperiodic_penalty = 0.5 / (len(recent.is_report) / recent.report_count - 0.75)
    scores = np.where(is_report, 1, -aperiodic_penalty) - loss_penalty * lost_counts
    return int(np.cumsum(scores[::-1])[::-1].argmax())


def _is_change(times: np.ndarray, start: int, recent: Fit, fit: Fit | None) -> bool:
    """Return whether the run from `start` on is a new period, and neither a burst nor a series of losses."""
    if recent.report_count < _TAIL_LENGTHS[0] - 2 or recent.delivery_ratio < _MIN_DELIVERY_RATIO:
        return False
    duration, earlier_gaps = times[-1] - times[start], np.diff(times[: start + 1])
    may_be_losses = fit and 1.5 < recent.period / fit.period < TIMEOUT_PERIODS
    if fit and may_be_losses and abs(math.remainder(recent.period, fit.period)) <= fit.tolerance:
        old_count = fit_period(times[start:], *fit[:3]).report_count
        return recent.report_count >= max(_MIN_MULTIPLE_RUN, 0.95 * old_count)
    if duration >= 0.1 * (times[-1] - times[0]):
        return True
    is_recurring = np.count_nonzero(np.abs(earlier_gaps - recent.period) <= recent.tolerance) >= recent.report_count / 2
    typical_gap = fit.period if fit else earlier_gaps.max()
    return not is_recurring and (recent.report_count >= _LONG_RUN or duration >= 3 * typical_gap)
