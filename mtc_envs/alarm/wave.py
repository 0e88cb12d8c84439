"""A wave of learning: the breadth-first tree along which messages propagate, and the devices' private signals."""

from typing import Any

import numpy as np

from mtc_envs.alarm.field import (
    NEIGHBOUR_COLUMNS,
    Field,
    Site,
    draw_site,
    find_nearest_device,
    generate_devices,
    is_in_range,
)
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.simd import (
    WINDOW,
    count_bits,
    find_lowest_bit,
    find_nth_bit,
    mask_less,
    mask_within_range,
    to_signed,
)
from mtc_envs.core.streams import Bits, draw_bernoulli, draw_bits, draw_integer, stream

_LOW_32_BITS = 2**32 - 1
_MULTIPLIER = np.uint64(0xF1357AEA2E62A9C5)  # a device needs few draws, and a congruential step is cheaper than a hash
_DEVICE_STREAM, _SITE_STREAM, _SENDER_STREAM = range(3)


@kernel
def generate_wave(field: Field, key: Bits) -> tuple[Site, int]:
    """Generate a field and a wave from its alarm site. Return the site and the number of devices reached."""
    generate_devices(field, stream(key, 0, _DEVICE_STREAM))
    site = draw_site(field, stream(key, 0, _SITE_STREAM), field.model[0].is_site_centred)
    return site, propagate_wave(field, find_nearest_device(field, site), stream(key, 0, _SENDER_STREAM))


@subroutine
def propagate_wave(field: Field, root: int, sender_stream: Bits) -> int:
    """Fill ``field.wave`` breadth first from the device `root`, and return the number of devices reached."""
    range_squared, row_stride = np.float32(field.model[0].comm_range ** 2), field.model[0].row_stride
    for word in range(len(field.reached)):
        field.earlier[word] = field.reached[word] = 0
    field.wave[0].device, field.reached[root >> 5] = root, 1 << (root & 31)
    hop_index, start, stop = 0, 0, 1
    while start < stop:
        nodes = field.wave[start:stop]
        for offset, node in enumerate(nodes):
            node.hop, field.node_indices[node.device] = hop_index, start + offset
        for node in nodes:
            bits = draw_bits(sender_stream, node.device)
            node.sender = _visit_device(field, range_squared, row_stride, node.device, bits)
        hop_index, start, stop = hop_index + 1, stop, _append_frontier(field, start, stop)
    return stop


@kernel
def _visit_device(
    field: Field, range_squared: np.float32, row_stride: np.uint32, device: np.uint32, bits: Bits
) -> np.uint32:
    """Add the neighbours of `device` to the frontier. Return a uniform neighbour node of the previous hop."""
    corner_cell = field.corner_cells[device]
    sender_count, selected_window, selected_mask, selected_rank = 0, to_signed(device), 1, 0
    for row in range(3):
        cell = corner_cell + row * row_stride
        start, stop = to_signed(field.cell_starts[cell]), field.cell_starts[cell + NEIGHBOUR_COLUMNS]
        while True:
            neighbours = mask_within_range(field.x, field.y, start, device, range_squared)
            neighbours &= (1 << min(stop - start, WINDOW)) - 1
            senders = neighbours & field.earlier[start >> 5] >> (start & 31)
            field.frontier[start >> 5] |= neighbours << (start & 31)
            # Reservoir sampling: this window is selected with probability equal to its fraction of the senders so far.
            sender_count += count_bits(senders)
            rank, bits = draw_integer(bits, sender_count), bits * _MULTIPLIER
            if rank < count_bits(senders):
                selected_window, selected_mask, selected_rank = start, senders, int(rank)
            start += WINDOW
            if start >= stop:
                break
    return np.uint32(field.node_indices[np.uint32(selected_window + find_nth_bit(selected_mask, selected_rank))])


@kernel
def _append_frontier(field: Field, start: int, stop: int) -> int:
    """Append the unreached neighbours of the nodes from `start` to `stop` to the wave, and return the wave's length."""
    first_device = field.cell_starts[field.corner_cells[field.wave[start].device]]
    last_cell = field.corner_cells[field.wave[stop - 1].device] + 2 * field.model[0].row_stride + NEIGHBOUR_COLUMNS
    for first_word in range(to_signed(first_device >> 5), to_signed(field.cell_starts[last_cell] >> 5) + 1, WINDOW):
        nonzero_mask = ~mask_less(field.frontier, first_word, 1)
        word_mask = (nonzero_mask | nonzero_mask << 1) & (2**WINDOW - 1)  # each word, and the one that it overlaps
        while word_mask:
            word = first_word + find_lowest_bit(word_mask)
            neighbours, reached = field.frontier[word], field.reached[word]
            field.frontier[word], field.reached[word] = 0, reached | neighbours & _LOW_32_BITS
            field.frontier[word + 1] |= neighbours >> 32
            field.earlier[word] |= reached
            field.earlier[word - 1] |= reached << 32  # index -1 is padding
            stop = _append_devices(field.wave, stop, 32 * word, neighbours & _LOW_32_BITS & ~reached)
            word_mask &= word_mask - 1
    return stop


@kernel
def _append_devices(wave: np.ndarray, length: int, first_device: int, mask: int) -> int:
    """Append the devices of a `mask` whose bit 0 is `first_device`, and return the wave's new length."""
    index, length = length, length + count_bits(mask)
    while True:
        for _ in range(6):  # writing into the padding is cheaper than an unpredictable branch
            wave[np.uint64(index)].device = first_device + find_lowest_bit(mask)
            index, mask = index + 1, mask & (mask - 1)
        if not mask:
            return length


@kernel
def draw_signal(model: Any, bits: Bits, is_near_real_alarm: bool) -> bool:
    """Return one device's private signal."""
    detect_threshold, false_threshold = model.detect_threshold, model.false_threshold
    return draw_bernoulli(bits, detect_threshold if is_near_real_alarm else false_threshold)


@subroutine
def draw_signals(field: Field, site: Site, is_real: bool, signal_stream: Bits) -> None:
    """Fill ``field.signals``. The signal of the wave's root is 1."""
    model = field.model[0]
    for device in range(model.n_devices):
        is_near_real_alarm = is_real & is_in_range(field, device, site)
        field.signals[device] = draw_signal(model, draw_bits(signal_stream, device), is_near_real_alarm)
    field.signals[field.wave[0].device] = True
