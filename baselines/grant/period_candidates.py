"""Candidate periods from the time differences between one device's packets.

With little jitter a period is a sharp peak among the differences, as are its multiples. With jitter near the period
those peaks merge, but the differences' spectrum still has a line at its frequency.
"""

import math
from typing import NamedTuple

import numpy as np

from mtc_envs.core.compilation import compiled, kernel, subroutine

CLOCK_DRIFT = 1e-4  # the minimum tolerance, as a fraction of the period: about a crystal's error
MIN_RELATIVE_POWER = 0.3  # a weaker line below a stronger one is an alias of it, not its fundamental

_MAX_DIFFERENCES = 24_000  # time differences examined for one device
_MIN_NEIGHBOURS = 16  # each packet examined is paired with at least this many after it
_CLUSTER_SIZES = np.unique(np.rint(2 ** np.arange(1, 14, 0.5))).astype(np.int64)
_CLUSTER = np.dtype([("first", np.int64), ("member_count", np.int64), ("evidence", float)])
_SHARPNESS_LEVELS = 5
_MAX_PEAKS = 64 * _SHARPNESS_LEVELS  # times have fewer than 64 octaves
_SAMPLE_SHAPE = (160, 6)  # the packets and the neighbours of each in which a sharp peak is sought
_ALLOWED_JITTER_SECONDS = 2.0  # jitter that any period may have, however short

_MAX_LAG_GAPS = 24  # the spectrum is computed from differences up to this many mean gaps
_BINS_PER_GAP = 32
_FFT_SIZE = 8192
_LAG_WINDOW = np.sin(np.linspace(0, np.pi, _MAX_LAG_GAPS * _BINS_PER_GAP + 1)) ** 2  # zero on bursts' short lags


class Peak(NamedTuple):
    period: float
    width: float  # half-width


def find_peaks(times: np.ndarray, resolution: float) -> list[Peak]:
    """Return the densest clusters in each octave of the differences between sorted `times`."""
    n_firsts = min(len(times) - 1, _MAX_DIFFERENCES // _MIN_NEIGHBOURS)
    differences = _sample_differences(times, n_firsts, min(_MAX_DIFFERENCES // n_firsts, len(times)), resolution)
    peaks, clusters = np.empty((_MAX_PEAKS, 2)), np.empty(_SHARPNESS_LEVELS, _CLUSTER)
    count = _find_peaks(differences, np.empty_like(differences), resolution, _CLUSTER_SIZES, clusters, peaks)
    return list(map(Peak._make, peaks[:count].tolist()))


def find_sharp_peak(times: np.ndarray, resolution: float) -> Peak | None:
    """Return the shortest difference that a sixth of the packets have to a close neighbour, to within 1%, if any."""
    n_firsts = min(len(times) - 1, _SAMPLE_SHAPE[0])
    differences, size = _sample_differences(times, n_firsts, _SAMPLE_SHAPE[1], resolution), max(n_firsts // 6, 4)
    is_sharp = differences[size:] - differences[:-size] + resolution < differences[size:] / 100
    if not is_sharp.any():
        return None
    start, stop = np.searchsorted(differences, differences[size + is_sharp.argmax()] * np.array([0.98, 1.02]))
    members = differences[start:stop]
    period = members[len(members) // 2]
    width = np.sort(np.abs(members - period))[len(members) * 2 // 3] + resolution / 2
    return Peak(float(period), float(max(width, CLOCK_DRIFT * period))) if width < period / 100 else None


def _sample_differences(times: np.ndarray, n_firsts: int, n_neighbours: int, resolution: float) -> np.ndarray:
    """Return the sorted differences, above one tick, from evenly spaced packets to the neighbours after each."""
    differences = np.empty(n_firsts * n_neighbours)
    differences = differences[: _list_differences(times, n_firsts, n_neighbours, 1.5 * resolution, differences)]
    differences.sort()
    return differences


def find_spectral_period(times: np.ndarray, resolution: float) -> float | None:
    """Return the period of the lowest significant line in the spectrum of sorted `times`, if there is one.

    The spectrum is the Blackman–Tukey estimate: the cosine transform of the windowed histogram of differences.
    """
    gaps = np.sort(np.diff(times))
    mean_gap = float(np.minimum(gaps, gaps[len(gaps) * 19 // 20]).mean())
    if not mean_gap:
        return None
    histogram = np.zeros(len(_LAG_WINDOW))
    _count_differences(times, len(times) // 4000 + 1, mean_gap / _BINS_PER_GAP, histogram)
    frequencies = np.fft.rfftfreq(_FFT_SIZE, mean_gap / _BINS_PER_GAP)
    start, stop = np.searchsorted(frequencies, [0.22 / mean_gap, min(5 / mean_gap, 0.51 / resolution)])
    if stop - start < 3:
        return None
    power = np.fft.rfft(histogram * _LAG_WINDOW, _FFT_SIZE).real
    # Clustered packets make the spectrum noisier than independent ones would, hence the empirical scale.
    noise = max(math.sqrt(histogram @ _LAG_WINDOW**2 / 2), float(np.median(np.abs(power[start:stop]))))
    min_z_score = 5 + 40 / math.sqrt(min(len(times), 4000))  # with few packets the noise has an exponential tail
    band = power[start:stop]
    is_line = (
        (band > min_z_score * noise) & (band > power[start - 1 : stop - 1]) & (band >= power[start + 1 : stop + 1])
    )
    min_power = 4 * math.sqrt(_MAX_LAG_GAPS * len(times))  # four standard deviations for independent times
    for index in start + np.flatnonzero(is_line):
        period = float(1 / frequencies[index])
        is_strong = power[index] >= MIN_RELATIVE_POWER * power[index : min(int(3.9 * index), stop)].max()
        # The bins beat against the clock's tick, which makes lines that the unbinned times do not have.
        if is_strong and measure_power(times, period, _MAX_LAG_GAPS * mean_gap) > min_power:
            return period
    return None


def measure_power(times: np.ndarray, period: float, segment_length: float) -> float:
    """Return the spectrum's height at `period`, summed over segments of sorted `times`. Independent times give zero."""
    starts = np.unique((times - times[0]) // segment_length, return_index=True)[1]
    phasors = np.add.reduceat(np.exp(2j * np.pi * (times - times[0]) / period), starts)
    return float(np.sum(np.abs(phasors) ** 2)) - len(times)


@compiled
def _count_differences(times: np.ndarray, stride: int, bin_width: float, histogram: np.ndarray) -> None:
    for first in range(0, len(times), stride):
        for second in range(first + 1, min(first + 8 * _MAX_LAG_GAPS, len(times))):
            position = (times[second] - times[first]) / bin_width + 0.5
            if position >= len(histogram):
                break
            histogram[int(position)] += 1


@compiled
def _list_differences(times: np.ndarray, n_firsts: int, n_neighbours: int, minimum: float, out: np.ndarray) -> int:
    count = 0
    for index in range(n_firsts):
        first = index * (len(times) - 2) // max(n_firsts - 1, 1)
        for time in times[first + 1 : first + 1 + n_neighbours]:
            out[count] = time - times[first]
            count += out[count] >= minimum
    return count


@compiled
def _find_peaks(
    differences: np.ndarray,
    sparseness: np.ndarray,
    resolution: float,
    sizes: np.ndarray,
    clusters: np.ndarray,
    peaks: np.ndarray,
) -> int:
    """Store the period and width of each cluster that is narrow and stands above its flanks. Return their number."""
    _measure_sparseness(differences, sparseness)
    start = count = 0
    while start < len(differences):
        stop = _count_below(differences, math.ldexp(1.0, math.frexp(differences[start])[1]))
        _find_clusters(differences, sparseness, start, stop, resolution, sizes, clusters)
        for cluster in clusters:
            if cluster.evidence > math.log(stop - start):
                low, high = differences[cluster.first], differences[cluster.first + cluster.member_count - 1]
                period, width = differences[cluster.first + cluster.member_count // 2], (high - low + resolution) / 2
                center = (low + high) / 2
                left, right = _count_below(differences, center - width), _count_below(differences, center + width)
                flank = max(
                    left - _count_below(differences, center - 3 * width),
                    _count_below(differences, center + 3 * width) - right,
                )
                max_width = max(period / 10, min(period / 4, _ALLOWED_JITTER_SECONDS * max(resolution, 1.0)))
                if width <= max_width and right - left - flank >= min(flank, 4 * flank**0.5):
                    peaks[count, 0], peaks[count, 1] = period, max(width, CLOCK_DRIFT * period)
                    count += 1
        start = stop
    return count


@subroutine
def _count_below(values: np.ndarray, bound: float) -> int:
    return int(np.searchsorted(values, bound))


@kernel
def _measure_sparseness(differences: np.ndarray, sparseness: np.ndarray) -> None:
    """Store the mean gap between the sorted differences that lie within 50% of each one."""
    low = high = 0
    for index, difference in enumerate(differences):
        while differences[low] < difference / 2:
            low += 1
        while high < len(differences) and differences[high] < 1.5 * difference:
            high += 1
        sparseness[index] = difference / (high - low)


@kernel
def _find_clusters(
    differences: np.ndarray,
    sparseness: np.ndarray,
    start: int,
    stop: int,
    resolution: float,
    sizes: np.ndarray,
    clusters: np.ndarray,
) -> None:
    """Store the most significant cluster that begins in `start`:`stop` for each decade of sharpness, broadest first.

    The decades are separate because a broad mode, such as that of daytime events, would hide a sharp peak on top of it.
    """
    for cluster in clusters:
        cluster.evidence = 0
    for size in sizes:
        first, expected = -1, float(size)
        for index in range(start, min(stop, len(differences) - size + 1), 1 + size // 16):
            span = differences[index + size - 1] - differences[index] + resolution
            if span < expected * sparseness[index]:
                first, expected = index, span / sparseness[index]
        if first >= 0:
            sharpness = int(math.log10(differences[first] / (expected * sparseness[first])))
            best = clusters[min(max(sharpness, 0), len(clusters) - 1)]
            evidence = (size - 1) * math.log(size / expected) - size + expected
            if evidence > best.evidence:
                best.first, best.member_count, best.evidence = first, size, evidence
