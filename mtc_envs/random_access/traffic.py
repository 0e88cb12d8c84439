"""An episode's arrivals, as a histogram over RAOs: a Beta-distributed burst, or a window of a trace."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.streams import Bits, draw_bits, draw_integer, stream, uniform
from mtc_envs.random_access.parameters import MAX_DEVICES, RandomAccessParams

_QUANTILE_INTERVALS = 4096
_LOAD_STREAM, _ARRIVAL_STREAM = range(2)

BURST = np.dtype(
    [(name, np.float64, (2,)) for name in ("log_device_count", "start_rao", "duration_raos", "beta_parameters")]
)


class Traffic(NamedTuple):
    """The source of arrivals, which all the environments of a batch share."""

    burst: np.ndarray  # (1,) of BURST; each range is (low, high)
    quantiles: np.ndarray  # of the Beta distribution, at equally spaced probabilities from 0 to 1
    trace_raos: np.ndarray  # the sorted arrivals of the replayed part of a trace; empty without one
    trace_start: int  # the RAO at which that part begins


def make_traffic(params: RandomAccessParams) -> Traffic:
    """Return the arrays from which kernels draw the arrivals that `params` describe."""
    ranges_in_raos = np.array([params.burst_start_ms, params.burst_duration_ms]) / params.rao_period_ms
    burst = np.array([(np.log(params.n_devices), *ranges_in_raos, params.burst_shape)], BURST)
    quantiles = betaincinv(*params.burst_shape, np.linspace(0, 1, _QUANTILE_INTERVALS + 1))
    return Traffic(burst, quantiles, *_select_trace_part(params))


def _select_trace_part(params: RandomAccessParams) -> tuple[np.ndarray, int]:
    if params.log is None:
        return np.zeros(0, np.int64), 0
    raos = params.log.slots(params.rao_seconds)
    if params.replayed_part == "all":
        return raos, 0
    split = params.log.count_earlier_packets(params.rao_seconds)
    return (raos[:split].copy(), 0) if params.replayed_part == "earlier" else (raos[split:].copy(), int(raos[split]))


def get_device_capacity(params: RandomAccessParams) -> int:
    """Return the maximum number of requests in an episode, or raise a ``ValueError`` if a trace has too many."""
    if params.log is None:
        return params.n_devices[1]
    raos, _ = _select_trace_part(params)
    capacity = int((np.searchsorted(raos, raos + params.episode_rao_count) - np.arange(len(raos))).max())
    if capacity > MAX_DEVICES:
        raise ValueError(f"trace has {capacity:,} requests within one horizon; the limit is {MAX_DEVICES:,}")
    return capacity


def get_histogram_size(params: RandomAccessParams) -> int:
    """Return the number of RAOs, from an episode's start, in which a request can arrive."""
    burst_end = int((params.burst_start_ms[1] + params.burst_duration_ms[1]) / params.rao_period_ms) + 2
    return params.episode_rao_count if params.log else min(burst_end, params.episode_rao_count)


@subroutine
def draw_arrivals(traffic: Traffic, key: Bits, histogram: np.ndarray) -> tuple[int, int, int]:
    """Fill `histogram` with the arrivals in each RAO. Return the device count, and the burst's first and end RAO."""
    for rao in range(len(histogram)):
        histogram[rao] = 0
    if len(traffic.trace_raos):
        return _draw_trace_window(traffic, stream(key, 0, _LOAD_STREAM), histogram)
    burst, load_stream, arrival_stream = traffic.burst[0], stream(key, 0, _LOAD_STREAM), stream(key, 0, _ARRIVAL_STREAM)
    device_count = round(math.exp(_draw_from_range(burst.log_device_count, draw_bits(load_stream, 0))))
    start = _draw_from_range(burst.start_rao, draw_bits(load_stream, 1))
    duration = _draw_from_range(burst.duration_raos, draw_bits(load_stream, 2))
    for device in range(device_count):
        rao = int(start + duration * _draw_beta(burst, traffic.quantiles, draw_bits(arrival_stream, device)))
        if rao < len(histogram):  # a device that arrives after the horizon stays pending
            histogram[np.uint64(rao)] += 1
    return device_count, int(start), max(math.ceil(start + duration), int(start) + 1)


@kernel
def _draw_from_range(bounds: np.ndarray, bits: Bits) -> float:
    return float(bounds[0] + (bounds[1] - bounds[0]) * uniform(bits))


@kernel
def _draw_beta(burst: Any, quantiles: np.ndarray, bits: Bits) -> float:
    """Interpolate the quantile function: linearly, and by the distribution's power laws in the two end intervals."""
    position = uniform(bits) * _QUANTILE_INTERVALS
    index = int(position)
    low, high, fraction = quantiles[np.uint64(index)], quantiles[np.uint64(index + 1)], position - index
    if not 0 < index < _QUANTILE_INTERVALS - 1:
        alpha, beta = burst.beta_parameters[0], burst.beta_parameters[1]
        fraction = fraction ** (1 / alpha) if index == 0 else 1 - (1 - fraction) ** (1 / beta)
    return float(low + (high - low) * fraction)


@kernel
def _draw_trace_window(traffic: Traffic, bits: Bits, histogram: np.ndarray) -> tuple[int, int, int]:
    """The window holds a uniformly drawn request at a uniform offset, so that no episode is empty."""
    raos, length = traffic.trace_raos, len(histogram)
    index = draw_integer(draw_bits(bits, 0), len(raos))
    start = raos[index] - draw_integer(draw_bits(bits, 1), length)
    start = max(min(start, raos[-1] + 1 - length), traffic.trace_start)
    while index > 0 and raos[index - 1] >= start:
        index -= 1
    stop = index
    while stop < len(raos) and raos[stop] < start + length:
        histogram[raos[stop] - start] += 1
        stop += 1
    return int(stop - index), int(raos[index] - start), int(raos[stop - 1] - start + 1)
