"""Periods that are too short, against their jitter or the clock's tick, to make a peak among the time differences."""

import math
from typing import NamedTuple

import numpy as np

from baselines.grant.period_candidates import measure_power
from baselines.grant.period_fit import OUTAGE_PERIODS, SMOOTHING_GAIN, TIMEOUT_PERIODS, Fit, fit_period

_MIN_TICK_RATIO = 0.6  # the delivery ratio that a period under two ticks needs, since nearly any packet fits it
_BEAT_TICKS = 2048  # a beat is sought in this many of the last ticks
_MIN_BEAT_POWER = 16  # in multiples of the mean power of independent ticks

_SKIP_TICKS = 512  # skipped ticks are sought in this many of the last ticks
_SKIP_FRACTIONS = (0.03, 0.4)  # 1 - 1 / P for the periods P that are tested: 1.03 to 1.67 ticks
_SKIP_JITTERS = np.array([0.01, 0.08, 0.25])[:, None, None]  # ticks
_SKIP_CANDIDATES = 64  # only these periods get a likelihood; the others add little to the Bayes factor
_SKIP_HARMONICS, _SKIP_FFT_SIZE = 16, 4096
_PHASE_BINS = 64

_ALIAS_TICKS = (2.03, 12)  # the periods that are tested; a period of two ticks is its own alias
_ALIAS_SEGMENT_PERIODS = 24
_ALIAS_AMPLITUDE_MARGIN = 1.3  # a period such as 3 / 2 ticks has few distinct phases, which raises its amplitude
_ALIAS_SIGNIFICANCE = 0.01
_MAX_ALIAS_JITTER = 0.3  # ticks

_MIN_GAPS = 20
_MAX_GAPS = 400  # the last ones are examined
_MAX_RELATIVE_JITTER = 0.26  # of a gap; gaps with no period have 0.29 around the multiples of any period
_MIN_LOG_ODDS = 6.0
_MULTIPLES = np.arange(1, 9)[:, None]
_OUTLIER_PROBABILITY = 0.02
_EM_STEPS = 8


class SkipEvidence(NamedTuple):
    """The evidence that a device's empty ticks are skipped by a period above one tick, and are not lost reports."""

    log_odds: float  # ln of the Bayes factor against a period of one tick with independent losses
    period: float  # the most likely such period, in the unit of the times


def fit_tick_period(
    times: np.ndarray, resolution: float, span: float, min_ratio: float = _MIN_TICK_RATIO
) -> Fit | None:
    """Fit a period of one tick. A single burst qualifies only if it fills the log's `span`."""
    min_ratio = min(min_ratio + 4 / len(times), 0.9)  # few packets reach a ratio by chance
    min_packet_count = min(max(min_ratio * span / resolution, TIMEOUT_PERIODS), OUTAGE_PERIODS)
    if len(times) <= min_packet_count or np.mean(np.diff(times) < 1.5 * resolution) <= min_ratio:
        return None
    fit = fit_period(times, resolution, resolution / 2)
    return fit._replace(period=resolution) if fit.delivery_ratio > min_ratio else None


def fit_beat_period(times: np.ndarray, resolution: float) -> Fit | None:
    """Fit a period of P ticks, between one and two, from its beat with the clock: a line at the frequency 1 - 1 / P.

    A period above two ticks can have the same line. It has fewer packets, and an amplitude above sinc(1 / P).
    """
    if len(times) < 2 * _MIN_GAPS or times[-1] - times[-_MIN_GAPS] > 8 * _MIN_GAPS * resolution:
        return None
    ticks = np.rint((times[-1] - times[-_BEAT_TICKS:]) / resolution).astype(np.int64)
    is_occupied = np.bincount(ticks[ticks < _BEAT_TICKS]) > 0
    density, frequencies = is_occupied.mean(), np.fft.rfftfreq(8 * _BEAT_TICKS)
    amplitudes = np.abs(np.fft.rfft(is_occupied - density, 8 * _BEAT_TICKS))
    ratios = amplitudes / np.maximum(is_occupied.sum() * np.sinc(1 - frequencies), 1e-9)
    is_beat = (amplitudes > np.roll(amplitudes, 1)) & (amplitudes > np.roll(amplitudes, -1)) & (ratios > 0.5)
    is_beat &= (ratios < 1.35) & (density > np.maximum(_MIN_TICK_RATIO * (1 - frequencies), 1.05 * frequencies))
    is_beat &= amplitudes**2 > max(_MIN_BEAT_POWER * is_occupied.var() * len(is_occupied), amplitudes.max() ** 2 / 2)
    if not is_beat.any():
        return None
    return fit_known_period(times, resolution / (1 - frequencies[is_beat.argmax()]))


def fit_known_period(times: np.ndarray, period: float) -> Fit | None:
    """Track `times` with a known `period` under two ticks. Return None if too few of its reports arrive."""
    fit = fit_period(times, period, 0.48 * period, SMOOTHING_GAIN)
    return fit._replace(period=period) if fit.delivery_ratio > _MIN_TICK_RATIO else None


def measure_skip_evidence(times: np.ndarray, resolution: float) -> SkipEvidence:
    """Test a device that sends in most ticks for a period of P ticks, slightly above one.

    Such a period skips the ticks t for which the phase f t mod 1 lies in a window of width f = 1 - 1 / P. That pulse
    train spreads its power over many harmonics, so its likelihood shows it long before one spectral line does.
    """
    no_evidence = SkipEvidence(-math.inf, resolution)
    ticks = np.rint((times[-1] - times[-_SKIP_TICKS:]) / resolution).astype(np.int64)[::-1]
    ticks = ticks[ticks < _SKIP_TICKS]
    if len(ticks) < TIMEOUT_PERIODS or np.mean(np.diff(ticks) == 1) <= 0.5:
        return no_evidence
    is_occupied = np.bincount(ticks) > 0
    is_outage = np.append(np.repeat(np.diff(ticks) > TIMEOUT_PERIODS, np.diff(ticks)), False)
    occupied, empty = np.flatnonzero(is_occupied), np.flatnonzero(~is_occupied & ~is_outage)
    if not len(empty):
        return no_evidence
    from scipy.special import logsumexp, ndtr

    density = len(occupied) / (len(occupied) + len(empty))
    max_fraction = np.clip(1.5 * (1 - density), 2 * _SKIP_FRACTIONS[0], _SKIP_FRACTIONS[1])
    grid = np.exp(np.arange(math.log(_SKIP_FRACTIONS[0]), math.log(max_fraction), 1 / len(is_occupied)))
    fractions = _select_strongest_frequencies(np.where(is_outage, 0, is_occupied - density), grid)[:, None]
    phases, deviations = (np.arange(_PHASE_BINS) + 0.5) / _PHASE_BINS - 0.5, _SKIP_JITTERS * (1 - fractions)
    skip_probabilities = ndtr((phases + fractions / 2) / deviations) - ndtr((phases - fractions / 2) / deviations)
    probabilities = np.clip(np.minimum(density / (1 - fractions), 1) * (1 - skip_probabilities), 0.01, 0.99)

    def correlate_phases(indices: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
        """Return the spectrum, over the window's offset, of the sum of `log_ratios` at the ticks `indices`."""
        bins = (fractions * _PHASE_BINS * indices).astype(np.int64) % _PHASE_BINS
        bins += _PHASE_BINS * np.arange(len(fractions))[:, None]
        counts = np.bincount(bins.ravel(), minlength=len(fractions) * _PHASE_BINS).reshape(-1, _PHASE_BINS)
        return np.fft.rfft(counts) * np.fft.rfft(log_ratios).conj()

    log_ratios = np.fft.irfft(  # shape (jitters, fractions, offsets)
        correlate_phases(occupied, np.log(probabilities / density))
        + correlate_phases(empty, np.log((1 - probabilities) / (1 - density)))
    )
    by_fraction = logsumexp(log_ratios, axis=(0, 2))
    log_odds = float(logsumexp(by_fraction)) - math.log(len(_SKIP_JITTERS) * len(grid) * _PHASE_BINS)
    return SkipEvidence(log_odds, resolution / (1 - float(fractions[by_fraction.argmax(), 0])))


def _select_strongest_frequencies(signal: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the `frequencies` whose harmonics, below the sampling rate, have the most power in `signal`."""
    power = np.abs(np.fft.fft(signal, _SKIP_FFT_SIZE)) ** 2
    harmonics = frequencies[:, None] * np.arange(1, _SKIP_HARMONICS + 1)
    weights = np.sinc(np.minimum(harmonics, 1)) ** 2
    excess_power = power[np.rint(harmonics * _SKIP_FFT_SIZE).astype(np.int64) % _SKIP_FFT_SIZE] - power.mean()
    scores = (weights * excess_power).sum(axis=1) / np.linalg.norm(weights, axis=1)
    return frequencies[np.argsort(scores)[-_SKIP_CANDIDATES:]]


def may_be_alias(times: np.ndarray, resolution: float, fit: Fit) -> bool:
    """Return whether a period of P ticks, below two, with more losses explains `times` as well as `fit` does.

    The clock aliases P to P / (P - 1) ticks. P is ruled out if their common spectral line has an amplitude above
    sinc(1 / P), or if fewer gaps are one tick long than P implies, given the jitter that the amplitude implies.
    """
    ticks = fit.period / resolution
    if not _ALIAS_TICKS[0] < ticks < _ALIAS_TICKS[1]:
        return False
    from scipy.special import ndtri, pdtr

    short_ticks, segment_length = ticks / (ticks - 1), _ALIAS_SEGMENT_PERIODS * fit.period
    counts = np.unique((times - times[0]) // segment_length, return_counts=True)[1]
    mean_power = measure_power(times, fit.period, segment_length) / max(int(counts @ (counts - 1)), 1)
    relative_amplitude = math.sqrt(max(mean_power, 1e-9)) / np.sinc(1 / short_ticks)
    if relative_amplitude > _ALIAS_AMPLITUDE_MARGIN:
        return False
    jitter = min(short_ticks / math.pi * math.sqrt(max(-math.log(relative_amplitude), 0) / 2), _MAX_ALIAS_JITTER)
    gap_quantiles = short_ticks + math.sqrt(2) * jitter * ndtri(np.linspace(0.01, 0.99, 50))
    one_tick_probability = np.maximum(1 - np.abs(gap_quantiles - 1), 0).mean()
    delivery_ratio = min(len(times) / (fit.due_count * ticks / short_ticks), 1)
    one_tick_count = np.count_nonzero(np.diff(times) < 1.5 * resolution)
    # A large sample would make the error of this approximation significant, hence the discount.
    expected_count = 0.85 * len(times) * delivery_ratio * one_tick_probability
    return bool(pdtr(one_tick_count, expected_count) > _ALIAS_SIGNIFICANCE)


def fit_loose_period(times: np.ndarray, resolution: float) -> Fit | None:
    """Fit a period from consecutive gaps alone, which jitter does not blur even if it accumulates.

    The gaps are either nearly equal, or a mixture of normal distributions at the period's multiples. That mixture
    must be far likelier than a log-normal distribution, and than an exponential one after a dead time.
    """
    gaps = np.diff(times[-_MAX_GAPS - 1 :])
    if len(gaps) < _MIN_GAPS or gaps.min() <= 0:
        return None
    period, deviation = float(gaps.mean()), float(gaps.std())
    # The variance of a sum of independent gaps grows with their number, and on a steady clock it does not.
    is_steady = len(gaps) >= 3 * _MIN_GAPS and np.convolve(gaps, np.ones(8), "valid").var() < 2 * deviation**2
    if (deviation > _MAX_RELATIVE_JITTER * period and not is_steady) or gaps.max() > 1.8 * period:
        low, middle = np.sort(gaps)[[len(gaps) // 20, len(gaps) // 3]]
        if low < 0.45 * middle:
            return None
        period, deviation, log_likelihood = _fit_gap_mixture(gaps, middle)
        log_gaps = np.log(gaps)
        null_entropy = min(
            1 + math.log(gaps.mean() - gaps.min() + resolution / 2),
            log_gaps.mean() + math.log(2 * math.pi * math.e * log_gaps.var()) / 2,
        )
        is_resolved = resolution / 2 < deviation <= _MAX_RELATIVE_JITTER * period  # ticks alone look like multiples
        if not is_resolved or log_likelihood + len(gaps) * null_entropy < _MIN_LOG_ODDS:
            return None
    if period < 1.5 * resolution:
        return None
    return fit_period(times, period, min(3 * deviation + resolution / 2, 0.48 * period))._replace(period=period)


def _fit_gap_mixture(gaps: np.ndarray, period: float) -> tuple[float, float, float]:
    """Return the period, the gaps' standard deviation and the log-likelihood, by expectation-maximisation."""
    deviation, loss = period / 5, 0.3
    for _ in range(_EM_STEPS):
        weights = (1 - _OUTLIER_PROBABILITY) * (1 - loss) * loss ** (_MULTIPLES - 1) / (deviation * math.tau**0.5)
        posteriors = weights * np.exp(-0.5 * ((gaps - _MULTIPLES * period) / deviation) ** 2)
        densities = posteriors.sum(axis=0) + _OUTLIER_PROBABILITY / gaps.max()
        posteriors /= densities
        gap_count, period_count = posteriors.sum(), (posteriors * _MULTIPLES).sum()
        period, loss = (posteriors @ gaps).sum() / period_count, max(1 - gap_count / period_count, 0.01)
        deviation = max(((posteriors * (gaps - _MULTIPLES * period) ** 2).sum() / gap_count) ** 0.5, period / 100)
    return float(period), float(deviation), float(np.log(densities).sum())
