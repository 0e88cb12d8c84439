"""Simulated traffic: periodic reports, and events that spread from fixed sources.

An episode's packets are drawn when it begins, as a row of bits for each device with one bit a slot.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.bitsets import count_words, set_bit
from mtc_envs.core.compilation import compiled, kernel, subroutine
from mtc_envs.core.streams import Bits, draw_bits, draw_integer, mix_bits, stream, uniform
from mtc_envs.grant.constants import FIRST_SOURCE, LAYOUT, build_constants
from mtc_envs.grant.parameters import CellParams, GrantParams
from mtc_envs.grant.traffic_models import add_beta_packets, add_mmpp_packets, add_poisson_packets, draw_next_slot

NOT_HIT = -1

EXPOSURE = np.dtype([("hit_prob", float), ("late_prob", float), ("lag", np.int64)], align=True)


class Layout(NamedTuple):
    """What `layout_seed` fixes for all episodes."""

    positions: np.ndarray  # (devices, 2)
    sources: np.ndarray  # (sources, 2)
    period: np.ndarray  # (devices,); zero if there are no periodic reports
    phase: np.ndarray  # (devices,)


class Event(NamedTuple):
    """One firing of a source, and the devices that it hit within the episode, in order of onset."""

    source: int
    slot: int
    devices: np.ndarray
    onsets: np.ndarray  # the slot of each device's first packet


class Traffic(NamedTuple):
    """A layout as the tables that `generate_packets` reads."""

    reports: np.ndarray  # (devices, words): the periodic packets, and a sentinel bit at slot `horizon`
    exposure: np.ndarray  # (sources, devices) of EXPOSURE


def generate_layout(params: GrantParams) -> Layout:
    """Return the positions of devices and sources, and the devices' reporting periods and phases."""
    rng = np.random.default_rng(params.layout_seed)
    positions, sources = rng.random((params.n_devices, 2)), rng.random((params.n_sources, 2))
    if not params.periods:
        return Layout(positions, sources, *np.zeros((2, params.n_devices), np.int64))
    period = np.array(params.periods)[rng.integers(len(params.periods), size=params.n_devices)]
    return Layout(positions, sources, period, rng.integers(period))


def count_row_words(params: CellParams) -> int:
    """Return the length of a device's row of packets: its slots, the sentinel bit, and a spare word for searches."""
    return count_words(params.horizon + 1) + 1


def allocate_traffic(params: CellParams) -> Traffic:
    """Return tables that produce no packets."""
    reports = np.zeros((params.n_devices, count_row_words(params)), np.uint64)
    reports[:, params.horizon // 64] = 1 << params.horizon % 64
    return Traffic(reports, np.zeros((params.n_sources * params.has_simulated_traffic, params.n_devices), EXPOSURE))


def build_traffic(params: GrantParams) -> Traffic:
    """Return the tables of the layout that `layout_seed` fixes."""
    traffic = allocate_traffic(params)
    if params.has_simulated_traffic:
        _write_layout(build_constants(params), traffic, generate_layout(params))
    return traffic


@subroutine
def draw_layout(constants: Any, traffic: Traffic, periods: np.ndarray, key: Bits) -> None:
    """Overwrite the tables with the layout of the episode with this key, distributed as `generate_layout`'s."""
    devices, sources = stream(key, 0, LAYOUT), stream(key, 1, LAYOUT)
    for device in range(len(traffic.reports)):
        bits = draw_bits(devices, device)
        period = periods[draw_integer(draw_bits(bits, 2), len(periods))] if len(periods) else 0
        _set_reports(traffic.reports[device], period, draw_integer(draw_bits(bits, 3), period), constants.horizon)
        x, y = _draw_position(bits)
        for source in range(len(traffic.exposure)):
            source_x, source_y = _draw_position(draw_bits(sources, source))
            _set_exposure(constants, traffic.exposure[source, device], source_x - x, source_y - y)


@compiled
def redraw_layout(constants: np.ndarray, traffic: Traffic, periods: np.ndarray, key: Bits) -> None:
    """Call `draw_layout` from Python."""
    draw_layout(constants[0], traffic, periods, key)


@kernel
def _draw_position(bits: Bits) -> tuple[float, float]:
    return uniform(draw_bits(bits, 0)), uniform(draw_bits(bits, 1))


@compiled
def _write_layout(constants: np.ndarray, traffic: Traffic, layout: Layout) -> None:
    for device, position in enumerate(layout.positions):
        _set_reports(traffic.reports[device], layout.period[device], layout.phase[device], constants[0].horizon)
        for source, origin in enumerate(layout.sources):
            _set_exposure(
                constants[0], traffic.exposure[source, device], origin[0] - position[0], origin[1] - position[1]
            )


@kernel
def _set_exposure(constants: Any, exposure: Any, x_offset: float, y_offset: float) -> None:
    distance = math.sqrt(x_offset**2 + y_offset**2)
    exposure.hit_prob = constants.hit_prob * math.exp(-((distance / constants.reach) ** 4))
    exposure.late_prob, exposure.lag = exposure.hit_prob * constants.jitter_prob, int(distance / constants.speed)


@kernel
def _set_reports(row: np.ndarray, period: int, phase: Any, horizon: int) -> None:
    row[:] = 0
    set_bit(row, horizon, True)
    while period and phase < horizon:
        set_bit(row, phase, True)
        phase += period


@kernel
def draw_next_event_slot(constants: Any, key: Bits, source: int, slot: int) -> int:
    """Return the first slot from `slot` on in which a source fires, or the horizon."""
    return draw_next_slot(stream(key, slot, FIRST_SOURCE + 2 * source), constants.log_no_event, slot, constants.horizon)


@kernel
def draw_reaction_bits(key: Bits, source: int, slot: int, device: int) -> Bits:
    """Return the random bits of one device's reaction to one event."""
    return draw_bits(stream(key, slot, FIRST_SOURCE + 2 * source + 1), device)


@kernel
def compute_onset(constants: Any, exposure: Any, bits: Bits, slot: int) -> int:
    """Return the slot of a device's first packet after an event in `slot`, or NOT_HIT if the episode has none."""
    sample = uniform(bits)
    first = slot + exposure.lag + (sample < exposure.late_prob)
    return first if (sample < exposure.hit_prob) & (first < constants.horizon) else NOT_HIT


@subroutine
def generate_packets(constants: Any, traffic: Traffic, key: Bits, packets: np.ndarray) -> None:
    """Fill `packets` with one episode's traffic of all kinds. Two in one slot at one device merge."""
    for word in range(packets.size):
        packets.flat[word] = traffic.reports.flat[word]
    for source in range(len(traffic.exposure)):
        slot = draw_next_event_slot(constants, key, source, 0)
        while slot < constants.horizon:
            for device in range(len(packets)):
                bits = draw_reaction_bits(key, source, slot, device)
                first = compute_onset(constants, traffic.exposure[source, device], bits, slot)
                if first != NOT_HIT:
                    _add_burst(constants, packets[device], first, bits)
            slot = draw_next_event_slot(constants, key, source, slot + 1)
    if constants.poisson_rate:
        add_poisson_packets(constants, key, packets)
    if constants.beta_rate:
        add_beta_packets(constants, key, packets)
    if constants.mmpp_rate:
        add_mmpp_packets(constants, key, packets)


@kernel
def _add_burst(constants: Any, row: np.ndarray, first: int, bits: Bits) -> None:
    set_bit(row, first, True)
    for slot in range(first + 1, min(first + constants.burst_len, constants.horizon)):
        bits = mix_bits(bits)
        set_bit(row, slot, uniform(bits) < constants.burst_prob)


@compiled
def _draw_next_event(
    constants: np.ndarray, traffic: Traffic, key: Bits, source: int, slot: int, onsets: np.ndarray
) -> int:
    slot = draw_next_event_slot(constants[0], key, source, slot)
    for device in range(len(onsets)):
        bits = draw_reaction_bits(key, source, slot, device)
        onsets[device] = compute_onset(constants[0], traffic.exposure[source, device], bits, slot)
    return slot


def list_events(constants: np.ndarray, traffic: Traffic, key: Bits) -> list[Event]:
    """Return the events that cause the packets of `generate_packets` for this key, in order of time."""
    events, onsets = [], np.empty(len(traffic.reports), np.int64)
    for source in range(len(traffic.exposure)):
        slot = -1
        while (slot := _draw_next_event(constants, traffic, key, source, slot + 1, onsets)) < constants["horizon"][0]:
            devices = np.argsort(onsets, kind="stable")[np.count_nonzero(onsets == NOT_HIT) :]
            events.append(Event(source, slot, devices, onsets[devices]))
    return sorted(events, key=lambda event: event.slot)
