"""One RAO of the contention-based procedure: barring, preambles, grants, contention resolution and backoff."""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.intrinsics import prefetch_element
from mtc_envs.core.simd import count_bits, find_lowest_bit
from mtc_envs.core.streams import Bits, draw_bits, stream, uniform
from mtc_envs.random_access.state import (
    ALARM_BIT,
    ARRIVAL_SHIFT,
    ATTEMPT_SHIFT,
    DELAY_BINS_PER_OCTAVE,
    MAX_HARQ_TRANSMISSIONS,
    MIN_RESOLUTION_MS,
    MSG3_DELAY_MS,
    MSG3_ROUND_TRIP_MS,
    MSG4_ROUND_TRIP_MS,
    NO_DEVICE,
    RAR_START_MS,
    RESOLUTION_TIMEOUT_MS,
)

_MISS_PROBABILITIES = np.exp(-np.arange(256.0))  # of the i-th attempt, which models power ramping
_CLASS, _ACCESS, _DETECTION, _HARQ = range(2, 6)  # random streams, after those of the traffic
_ONE = np.uint64(1)


class CellView(NamedTuple):
    """One environment's part of a `CellState`."""

    config: Any
    cell: Any
    counts: Any
    requests: np.ndarray
    wheel: np.ndarray
    delay_histograms: np.ndarray
    senders: np.ndarray
    preamble_senders: np.ndarray


@kernel
def run_rao(view: CellView, arrival_count: int) -> None:
    """Run the current RAO, in which `arrival_count` new requests arrive."""
    if arrival_count:
        _add_arrivals(view, arrival_count)
    sender_count = _apply_barring(view)
    if sender_count:
        uncollided_mask = _choose_preambles(view, sender_count)
        _grant_preambles(view, uncollided_mask)
        _time_out_senders(view, sender_count)
    view.cell.rao += 1


@kernel
def prefetch_requests(view: CellView, rao_count: int, cursors: np.ndarray) -> None:
    """Load the lists of the next `rao_count` RAOs into the cache.

    A batch's requests exceed the cache, so each link of a list is a miss. Those of different lists can overlap.
    """
    for offset in range(rao_count):
        cursors[offset] = view.wheel[np.uint64((view.cell.rao + offset) & (len(view.wheel) - 1))]
        prefetch_element(view.requests, np.int64(cursors[offset]))
    list_count = rao_count
    while list_count:
        previous_count, list_count = list_count, 0
        for index in range(previous_count):
            device = cursors[index]
            next_device = view.requests[np.uint32(max(device, 0))].next_device
            prefetch_element(view.requests, np.int64(next_device))
            cursors[np.uint32(list_count)] = next_device
            list_count += (device != NO_DEVICE) & (next_device != NO_DEVICE)


@kernel
def _add_arrivals(view: CellView, arrival_count: int) -> None:
    cell, class_stream = view.cell, stream(view.cell.key, 0, _CLASS)
    for device in range(cell.arrival_count, cell.arrival_count + arrival_count):
        is_alarm = uniform(draw_bits(class_stream, device)) < view.config.alarm_fraction
        view.requests[np.uint32(device)].status = cell.rao << ARRIVAL_SHIFT | is_alarm
        cell.alarm_count += is_alarm
        _insert_request(view, device, cell.rao)
    cell.arrival_count += arrival_count
    view.counts.arrivals += arrival_count


@kernel
def _apply_barring(view: CellView) -> int:
    """Empty this RAO's list: reschedule the barred reports, put all others in `senders`, and return their number."""
    cell, slot = view.cell, np.uint64(view.cell.rao & (len(view.wheel) - 1))
    device, view.wheel[slot] = view.wheel[slot], NO_DEVICE
    access_stream, sender_count, check_count, barred_count = stream(cell.key, cell.rao, _ACCESS), 0, 0, 0
    while device != NO_DEVICE:
        request = view.requests[np.uint32(device)]
        next_device, bits = request.next_device, draw_bits(access_stream, device)
        pass_sample, wait_sample = _split_uniform(bits)
        is_checked = (_get_attempt_count(request) | _get_class(request)) == 0
        check_count += is_checked
        if is_checked & (pass_sample >= cell.barring_factor):
            barred_count += 1
            wait_ms = (0.7 + 0.6 * wait_sample) * view.config.barring_time_ms
            view.counts.barring_cost += _schedule_request(view, device, wait_ms)
        else:
            sender = view.senders[np.uint32(sender_count)]
            sender.device, sender.random_bits = device, np.uint32(bits)  # the half that the check has not used
            sender_count += 1
        device = next_device
    view.counts.barred += barred_count
    view.counts.receive_ms += check_count  # 1 ms to read the barring parameters
    return sender_count


@kernel
def _choose_preambles(view: CellView, sender_count: int) -> np.uint64:
    """Let each sender choose a preamble. Return the set of preambles that have exactly one sender."""
    cell, preamble_count = view.cell, np.uint64(view.config.n_preambles)
    used_mask, collided_mask, first_attempt_count = np.uint64(0), np.uint64(0), 0
    for sender_index in range(sender_count):
        sender = view.senders[sender_index]
        request = view.requests[np.uint32(sender.device)]
        first_attempt_count += _get_attempt_count(request) == 0
        request.status += 1 << ATTEMPT_SHIFT
        # The integer part of U × n selects the preamble. Its fractional part is independent, and selects the backoff.
        product = np.uint64(sender.random_bits) * preamble_count
        preamble, sender.random_bits = product >> np.uint64(32), np.uint32(product)
        collided_mask |= used_mask & (_ONE << preamble)
        used_mask |= _ONE << preamble
        view.preamble_senders[preamble] = sender_index
    view.counts.attempts += sender_count
    view.counts.first_attempts += first_attempt_count
    view.counts.collided += count_bits(collided_mask)
    cell.burst_collision_count += count_bits(collided_mask) * (cell.rao < cell.burst_end)
    return used_mask & ~collided_mask


@kernel
def _grant_preambles(view: CellView, uncollided_mask: np.uint64) -> None:
    """Decode preambles in index order and grant the first ones. Granted devices are removed from `senders`."""
    config, cell, decoded_count = view.config, view.cell, 0
    detection_stream, harq_stream = stream(cell.key, cell.rao, _DETECTION), stream(cell.key, cell.rao, _HARQ)
    while uncollided_mask:
        sender = view.senders[np.uint32(view.preamble_senders[np.uint32(find_lowest_bit(uncollided_mask))])]
        device, uncollided_mask = sender.device, uncollided_mask & (uncollided_mask - _ONE)
        miss_probability = _MISS_PROBABILITIES[np.uint32(_get_attempt_count(view.requests[np.uint32(device)]))]
        if uniform(draw_bits(detection_stream, device)) >= miss_probability:
            if decoded_count < config.grants_per_rao:
                subframe = 1 + np.int64(np.uint32(decoded_count) // np.uint32(config.grants_per_rar))
                _resolve_contention(
                    view, sender, RAR_START_MS + subframe + MSG3_DELAY_MS, draw_bits(harq_stream, device)
                )
                sender.device = NO_DEVICE
            decoded_count += 1
    view.counts.decoded += decoded_count


@kernel
def _resolve_contention(view: CellView, sender: Any, msg3_start_ms: Any, bits: Bits) -> None:
    """Exchange Msg3 and Msg4 under HARQ. The device connects, or times out and retries."""
    msg3_sample, msg4_sample = _split_uniform(bits)
    msg3_errors = _count_harq_errors(msg3_sample, view.config.harq_error_prob)
    msg4_errors = _count_harq_errors(msg4_sample, view.config.harq_error_prob)
    resolution_ms = MIN_RESOLUTION_MS + msg3_errors * MSG3_ROUND_TRIP_MS + msg4_errors * MSG4_ROUND_TRIP_MS
    is_resolved = (max(msg3_errors, msg4_errors) < MAX_HARQ_TRANSMISSIONS) & (resolution_ms <= RESOLUTION_TIMEOUT_MS)
    elapsed_ms = msg3_start_ms + (resolution_ms if is_resolved else RESOLUTION_TIMEOUT_MS)
    _add_radio_time(view.counts, elapsed_ms, 1 + min(1 + msg3_errors, MAX_HARQ_TRANSMISSIONS))
    if is_resolved:
        _connect_device(view, sender.device, elapsed_ms)
    else:
        _retry_or_fail(view, sender, elapsed_ms)


@kernel
def _time_out_senders(view: CellView, sender_count: int) -> None:
    """The senders without a grant listen until the end of the RAR window."""
    elapsed_ms, timeout_count = RAR_START_MS + view.config.rar_window_ms, 0
    for sender_index in range(sender_count):
        if view.senders[sender_index].device != NO_DEVICE:
            timeout_count += 1
            _retry_or_fail(view, view.senders[sender_index], elapsed_ms)
    _add_radio_time(view.counts, timeout_count * elapsed_ms, timeout_count)


@kernel
def _connect_device(view: CellView, device: int, elapsed_ms: int) -> None:
    cell, request = view.cell, view.requests[np.uint32(device)]
    device_class, delay_ms = _get_class(request), _get_age_ms(view, request) + elapsed_ms
    view.counts.delay_cost += _compute_wait_cost(view, request, elapsed_ms)
    view.counts.connections[device_class] += 1
    cell.delay_sums_ms[device_class] += delay_ms
    cell.timely_alarm_count += (device_class == 1) & (delay_ms <= view.config.deadlines_ms[1])
    cell.connected_attempt_count += _get_attempt_count(request)
    view.delay_histograms[device_class, np.uint32(DELAY_BINS_PER_OCTAVE * math.log2(np.float32(delay_ms)))] += 1


@kernel
def _retry_or_fail(view: CellView, sender: Any, elapsed_ms: int) -> None:
    request = view.requests[np.uint32(sender.device)]
    if _get_attempt_count(request) < view.config.max_attempts:
        wait_ms = elapsed_ms + sender.random_bits * 2.0**-32 * view.cell.backoff_ms
        view.counts.delay_cost += _schedule_request(view, sender.device, wait_ms)
    else:
        view.counts.failures += 1
        view.counts.failure_cost += _compute_wait_cost(view, request, math.inf)


@kernel
def _schedule_request(view: CellView, device: int, wait_ms: float) -> float:
    """Round a wait up to RAOs, put the request in the wheel, and return the wait's cost."""
    wait_raos = np.ceil(wait_ms / view.config.rao_period_ms)
    _insert_request(view, device, view.cell.rao + int(wait_raos))
    return _compute_wait_cost(view, view.requests[np.uint32(device)], wait_raos * view.config.rao_period_ms)


@kernel
def _insert_request(view: CellView, device: int, rao: int) -> None:
    slot = np.uint64(rao & (len(view.wheel) - 1))
    view.requests[np.uint32(device)].next_device, view.wheel[slot] = view.wheel[slot], device


@kernel
def _compute_wait_cost(view: CellView, request: Any, wait_ms: float) -> float:
    """Return the increase of weight × min(1, delay / deadline) over a wait that starts in this RAO."""
    device_class = _get_class(request)
    remaining_ms = max(view.config.deadlines_ms[device_class] - _get_age_ms(view, request), 0.0)
    return float(view.config.costs_per_ms[device_class] * min(wait_ms, remaining_ms))


@kernel
def _count_harq_errors(sample: float, error_probability: float) -> int:
    """Return a geometric number of failed transmissions, up to ``MAX_HARQ_TRANSMISSIONS``, by inversion."""
    error_count, tail_probability = 0, 1.0
    for _ in range(MAX_HARQ_TRANSMISSIONS):
        tail_probability *= error_probability
        error_count += sample < tail_probability
    return error_count


@kernel
def _add_radio_time(counts: Any, elapsed_ms: int, transmit_ms: int) -> None:
    counts.transmit_ms += transmit_ms
    counts.receive_ms += elapsed_ms - transmit_ms


@kernel
def _split_uniform(bits: Bits) -> tuple[float, float]:
    """Return two independent uniform samples on [0, 1), of 32 bits each."""
    return float(np.uint32(bits >> np.uint64(32))) * 2.0**-32, float(np.uint32(bits)) * 2.0**-32


@kernel
def _get_class(request: Any) -> np.uint32:
    """Return 0 for a report and 1 for an alarm."""
    return np.uint32(request.status & ALARM_BIT)


@kernel
def _get_attempt_count(request: Any) -> int:
    return int(np.int64(request.status) >> ATTEMPT_SHIFT & 255)


@kernel
def _get_age_ms(view: CellView, request: Any) -> float:
    return float((view.cell.rao - (np.int64(request.status) >> ARRIVAL_SHIFT)) * view.config.rao_period_ms)


@kernel
def count_barred_reports(requests: np.ndarray, wheel: np.ndarray, rao: int) -> int:
    """Return the number of barred reports that will be checked again in a future `rao`."""
    device, count = wheel[rao & (len(wheel) - 1)], 0
    while device != NO_DEVICE:
        count += _get_attempt_count(requests[device]) == 0
        device = requests[device].next_device
    return count
