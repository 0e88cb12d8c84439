"""One slot of the cell: grants, then random access, then deadlines."""

from typing import Any

import numpy as np

from mtc_envs.core.bitsets import ONE, count_bits_before, expand_bits, find_next_bit, pop_bit, set_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.intrinsics import MIN_PREFETCH_BYTES, prefetch_element
from mtc_envs.core.simd import WORD, count_bits, mask_greater
from mtc_envs.core.streams import Bits, draw_bits, draw_integer, episode_key, stream
from mtc_envs.grant.constants import ACCESS, START
from mtc_envs.grant.costs import compute_energy, sum_device_rewards
from mtc_envs.grant.failures import mark_class_deadlines, mark_failed_attempts
from mtc_envs.grant.observation import encode_age
from mtc_envs.grant.replay import draw_start, replay_packets
from mtc_envs.grant.selection import select_grants
from mtc_envs.grant.state import RANDOM_START, CellState
from mtc_envs.grant.traffic import generate_packets


@subroutine
def begin(state: CellState, env_index: int, seed: Bits, episode: int) -> None:
    cell, packets = state.cells[env_index], state.packets[env_index]
    cell.key = episode_key(seed, episode)
    cell.slot = cell.last_collisions = cell.preambles = cell.accesses = 0
    cell.delivered = cell.missed = cell.latency = cell.grants = cell.wasted = cell.collisions = 0
    state.latency_counts[env_index] = 0
    generate_packets(state.constants[0], state.traffic, cell.key, packets)
    if len(state.trace.segments):
        cell.start, cell.next_start = cell.next_start, RANDOM_START
        if cell.start == RANDOM_START:
            cell.start = draw_start(state.trace, stream(cell.key, 0, START))
        replay_packets(state.trace, cell.start, state.constants[0].horizon, packets, state.received_slots[env_index])
    for device in range(len(packets)):
        state.oldest[env_index, device], state.ready[env_index, device] = find_next_bit(packets[device], 0), 0
        state.queue_heads[env_index, device].attempt_count = 0
    for group in state.groups[env_index]:
        group.granted = group.wasted = group.contending = group.accessed = group.received = group.dropped = 0
    for word in range(len(state.aged_mask)):
        state.seen[env_index, word] = 0


@kernel
def step(state: CellState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    constants, cell = state.constants[0], state.cells[env_index]
    delivered, latency, missed, wasted = cell.delivered, cell.latency, cell.missed, cell.wasted
    prefetch_packets(state, env_index + 1)
    shift_seen(state, env_index)
    select_grants(state, env_index, action)
    classify_devices(state, env_index)
    send_preambles(state, env_index)
    resolve_contention(state, env_index)
    if constants.has_classes:
        mark_class_deadlines(state, env_index)
    if constants.has_failures:
        mark_failed_attempts(state, env_index)
    send_packets(state, env_index)
    drop_expired_packets(state, env_index)
    cell.slot += 1
    delivery_reward = cell.delivered - delivered - (cell.latency - latency) / constants.deadline
    penalty = constants.miss_cost * (cell.missed - missed) + constants.waste_cost * (cell.wasted - wasted)
    reward = sum_device_rewards(state, env_index) if constants.has_classes else delivery_reward - penalty
    return reward, False, cell.slot == constants.horizon


@kernel
def prefetch_packets(state: CellState, env_index: int) -> None:
    """Prefetch the packets of the devices that may send in a cell's next slot. Their addresses follow no pattern."""
    if env_index < len(state.cells) and state.packets.nbytes >= MIN_PREFETCH_BYTES:
        slot, (_, device_count, row_size) = state.cells[env_index].slot, state.packets.shape
        for index in range(state.groups.shape[1]):
            devices = ~mask_greater(state.oldest[env_index], index * WORD, slot)
            while devices:
                device, devices = pop_bit(devices, index)
                prefetch_element(state.packets, (env_index * device_count + device) * row_size + (slot >> 6))
                prefetch_element(state.queue_heads, env_index * device_count + device)


@kernel
def shift_seen(state: CellState, env_index: int) -> None:
    """Age `seen` by one slot, so that this slot's packets are marked as the next observation shows them."""
    seen, carry = state.seen[env_index], np.uint64(0)
    for word in range(len(seen)):
        seen[word], carry = (seen[word] << ONE | carry) & state.aged_mask[word], seen[word] >> np.uint64(63)


@kernel
def classify_devices(state: CellState, env_index: int) -> None:
    """Mark the grants to devices with no packet as wasted, and the ready devices with no grant as contending."""
    constants, cell = state.constants[0], state.cells[env_index]
    for index, group in enumerate(state.groups[env_index]):
        empty = mask_greater(state.oldest[env_index], index * WORD, cell.slot)
        waiting = mask_greater(state.ready[env_index], index * WORD, cell.slot)
        group.wasted = group.granted & empty
        group.contending = ~(group.granted | empty | waiting)
        group.dropped = ~mask_greater(state.oldest[env_index], index * WORD, cell.slot + 1 - constants.deadline)
        cell.grants += count_bits(group.granted)
        cell.wasted += count_bits(group.wasted)
        cell.preambles += count_bits(group.contending)


@kernel
def send_preambles(state: CellState, env_index: int) -> None:
    """Draw each contending device's preamble, and count the preambles that several devices send."""
    constants, cell, scratch = state.constants[0], state.cells[env_index], state.scratch
    access, collisions = stream(cell.key, cell.slot, ACCESS), 0
    for index, group in enumerate(state.groups[env_index]):
        devices = group.contending
        while devices:
            device, devices = pop_bit(devices, index)
            request = scratch.requests[device]
            request.preamble, request.backoff = draw_request(constants, access, device)
            scratch.sender_counts[request.preamble] += 1
            collisions += scratch.sender_counts[request.preamble] == 2
    cell.last_collisions = collisions
    cell.collisions += collisions


@kernel
def draw_request(constants: Any, access: Bits, device: int) -> tuple[np.int64, np.int64]:
    """Return a device's preamble, and its backoff in slots in case of a collision."""
    bits = draw_bits(access, device)
    return draw_integer(bits, constants.n_preambles), 1 + draw_integer(bits << np.uint64(32), constants.max_backoff)


@kernel
def resolve_contention(state: CellState, env_index: int) -> None:
    """Give access to each device that is alone on its preamble, for `ra_delay` slots. The others back off."""
    constants, slot, sender_counts = state.constants[0], state.cells[env_index].slot, state.scratch.sender_counts
    for index, group in enumerate(state.groups[env_index]):
        accessed = np.uint64(0)
        devices = group.contending
        while devices:
            device, devices = pop_bit(devices, index)
            request = state.scratch.requests[device]
            is_alone, sender_counts[request.preamble] = sender_counts[request.preamble] == 1, 0
            state.ready[env_index, device] = slot + is_alone * constants.ra_delay + (not is_alone) * request.backoff
            accessed |= np.uint64(is_alone) << np.uint64(device & 63)
        group.accessed, group.received = accessed, group.granted & ~group.wasted | accessed
        state.cells[env_index].accesses += count_bits(accessed)


@kernel
def send_packets(state: CellState, env_index: int) -> None:
    """Send the oldest packets: immediately on a grant, and after the handshake on random access."""
    for index, group in enumerate(state.groups[env_index]):
        devices = group.received
        while devices:
            device, devices = pop_bit(devices, index)
            is_accessed = np.int64(group.accessed >> np.uint64(device & 63) & ONE)
            receive_packet(state, env_index, device, is_accessed * state.constants[0].ra_delay)


@kernel
def receive_packet(state: CellState, env_index: int, device: int, delay: int) -> None:
    """Reveal a device's oldest packet to the base station, which has its data `delay` slots later."""
    constants, cell = state.constants[0], state.cells[env_index]
    generated = dequeue_packet(state, env_index, device)
    age = cell.slot - generated
    state.queue_heads[env_index, device].latency = age + delay
    is_in_time = age + delay < state.classes[device].deadline
    state.latency_counts[env_index, np.uint64(is_in_time * (age + delay))] += is_in_time
    cell.delivered += is_in_time
    cell.latency += is_in_time * (age + delay)
    cell.missed += not is_in_time
    set_bit(state.seen[env_index], device * constants.deadline + age, True)
    history = state.received_slots[env_index, device]
    for rank in range(len(history)):
        history[rank], generated = generated, history[rank]


@kernel
def dequeue_packet(state: CellState, env_index: int, device: int) -> int:
    """Remove a device's oldest packet, and return the slot in which it was generated."""
    generated = state.oldest[env_index, device]
    state.oldest[env_index, device] = find_next_bit(state.packets[env_index, device], generated + 1)
    return generated


@kernel
def drop_expired_packets(state: CellState, env_index: int) -> None:
    """Drop the packets that reach the deadline or the attempt limit. The base station never learns of them."""
    for index, group in enumerate(state.groups[env_index]):
        devices = group.dropped = group.dropped & ~group.received
        while devices:
            device, devices = pop_bit(devices, index)
            dequeue_packet(state, env_index, device)
            state.queue_heads[env_index, device].latency = state.constants[0].deadline
            state.cells[env_index].missed += 1


@kernel
def observe(state: CellState, env_index: int, out: np.ndarray) -> None:
    """Write the parts in order: `expand_bits` writes whole words, so each part overwrites the previous one's excess."""
    constants, cell = state.constants[0], state.cells[env_index]
    for word in range(len(state.aged_mask)):
        expand_bits(state.seen[env_index, word], out, word * WORD)
    wasted = constants.n_devices * constants.deadline
    for index, group in enumerate(state.groups[env_index]):
        expand_bits(group.wasted, out, wasted + index * WORD)
    timing = out[wasted + constants.n_devices : -1]
    if len(state.trace.segments):
        table = state.trace.age_encodings
        for entry, generated in enumerate(state.received_slots[env_index].flat):
            age = cell.slot - generated
            timing[entry] = table[np.uint64(age)] if age < len(table) else encode_age(age)
    else:
        for phase in range(len(timing)):
            timing[phase] = 0
        timing[np.uint32(cell.slot) % np.uint32(len(timing))] = 1
    out[-1] = cell.last_collisions / constants.n_preambles


@subroutine
def measure(state: CellState, env_index: int) -> tuple[float, ...]:
    constants, cell = state.constants[0], state.cells[env_index]
    slot_count = min(cell.slot + 1, constants.horizon)
    arrived = departed = 0
    for device, row in enumerate(state.packets[env_index]):
        arrived += count_bits_before(row, slot_count)
        departed += count_bits_before(row, state.oldest[env_index, device])
    return (
        float(arrived),
        float(cell.delivered),
        float(cell.missed),
        float(arrived - departed),
        float(cell.grants),
        float(cell.wasted),
        float(cell.collisions),
        cell.latency / np.float64(cell.delivered),
        cell.missed / np.float64(cell.delivered + cell.missed),
        (cell.grants - cell.wasted) / np.float64(cell.grants),
        1000 * constants.slot_seconds * cell.latency / np.float64(cell.delivered),
        compute_energy(constants, cell.grants, cell.wasted, cell.preambles, cell.accesses) / constants.n_devices,
    )
