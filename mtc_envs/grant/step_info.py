"""What happened to each device in the last slot, for ``step_info=True`` and custom rewards."""

from typing import Any

import numpy as np

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.bitsets import ONE, find_next_bit, pop_bit
from mtc_envs.core.compilation import kernel
from mtc_envs.core.simd import WORD, count_bits, mask_greater
from mtc_envs.grant.costs import compute_energy, compute_packet_reward
from mtc_envs.grant.state import CellState


def get_info_fields(device_count: int) -> list[ArraySpec]:
    """Return the fields that `record` writes."""
    shape = (device_count,)
    return [
        ArraySpec("reward_delivery", "Reward for the delivered packets"),
        ArraySpec("reward_miss", "Penalty for the missed packets, at most 0"),
        ArraySpec("reward_waste", "Penalty for the wasted grants, at most 0"),
        ArraySpec("collisions", "Preambles that several devices sent", (), np.int64),
        ArraySpec("granted", "1 if the device had a grant", shape, np.int8),
        ArraySpec("wasted", "1 if it had a grant and no packet", shape, np.int8),
        ArraySpec("collided", "1 if its preamble collided", shape, np.int8),
        ArraySpec("failed", "1 if it sent data that had an error", shape, np.int8),
        ArraySpec("delivered", "1 if it sent a packet that meets the deadline", shape, np.int8),
        ArraySpec("latency", "That packet's latency in slots, or 0 with no delivery", shape, np.int16),
        ArraySpec("missed", "1 if one of its packets was late or dropped", shape, np.int8),
        ArraySpec("energy_mj", "The energy that it used, in mJ", shape, np.float32),
        ArraySpec("queue_length", "Its queued packets when the next slot starts; hidden state", shape, np.int16),
    ]


@kernel
def record(state: CellState, env_index: int, out: Any) -> None:
    constants, cell = state.constants[0], state.cells[env_index]
    out.collisions = cell.last_collisions
    for index, group in enumerate(state.groups[env_index]):
        out.reward_waste -= constants.waste_cost * count_bits(group.wasted)
        _record_transmissions(constants, group, index, out)
        _record_departures(state, env_index, index, out)
        _record_queues(state, env_index, index, out)


@kernel
def _record_transmissions(constants: Any, group: Any, group_index: int, out: Any) -> None:
    devices, failed = (
        group.granted | group.contending,
        (group.granted & ~group.wasted | group.accessed) & ~group.received,
    )
    while devices:
        device, devices = pop_bit(devices, group_index)
        granted, wasted, accessed = (
            _get_bit(group.granted, device),
            _get_bit(group.wasted, device),
            _get_bit(group.accessed, device),
        )
        out.granted[device], out.wasted[device] = granted, wasted
        out.collided[device], out.failed[device] = 1 - granted - accessed, _get_bit(failed, device)
        out.energy_mj[device] = compute_energy(constants, granted, wasted, 1 - granted, accessed)


@kernel
def _record_departures(state: CellState, env_index: int, group_index: int, out: Any) -> None:
    group = state.groups[env_index, group_index]
    devices = group.received | group.dropped
    while devices:
        device, devices = pop_bit(devices, group_index)
        reward = compute_packet_reward(state, env_index, device)
        if reward > 0:
            out.delivered[device], out.latency[device] = 1, state.queue_heads[env_index, device].latency
            out.reward_delivery += reward
        else:
            out.missed[device] = 1
            out.reward_miss += reward


@kernel
def _record_queues(state: CellState, env_index: int, group_index: int, out: Any) -> None:
    last_slot = min(state.cells[env_index].slot, state.constants[0].horizon - 1)
    devices = ~mask_greater(state.oldest[env_index], group_index * WORD, last_slot)
    while devices:
        device, devices = pop_bit(devices, group_index)
        generated = state.oldest[env_index, device]
        while generated <= last_slot:
            out.queue_length[device] += 1
            generated = find_next_bit(state.packets[env_index, device], generated + 1)


@kernel
def _get_bit(word: np.uint64, device: int) -> np.int64:
    return np.int64(word >> np.uint64(device & 63) & ONE)
