"""What a slot earns and costs each device: its reward and its energy."""

from typing import Any

import numpy as np

from mtc_envs.core.bitsets import pop_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.simd import count_bits
from mtc_envs.grant.state import CellState


@kernel
def compute_packet_reward(state: CellState, env_index: int, device: int) -> float:
    """Return the reward for the last packet that left a device's queue. It is positive only for a delivery."""
    latency, device_class = state.queue_heads[env_index, device].latency, state.classes[device]
    is_in_time = latency < device_class.deadline
    return device_class.weight * (1 - latency / device_class.deadline if is_in_time else -state.constants[0].miss_cost)


@subroutine
def sum_device_rewards(state: CellState, env_index: int) -> float:
    """Return the last slot's reward, with each packet valued by its device's class."""
    reward = 0.0
    for index, group in enumerate(state.groups[env_index]):
        reward -= state.constants[0].waste_cost * count_bits(group.wasted)
        devices = group.received | group.dropped
        while devices:
            device, devices = pop_bit(devices, index)
            reward += compute_packet_reward(state, env_index, device)
    return reward


@kernel
def write_device_rewards(state: CellState, env_index: int, rewards: np.ndarray) -> None:
    """Write the last slot's reward for each device that has one. `rewards` must hold zeros."""
    for index, group in enumerate(state.groups[env_index]):
        devices = group.wasted
        while devices:
            device, devices = pop_bit(devices, index)
            rewards[device] = -state.constants[0].waste_cost
        devices = group.received | group.dropped
        while devices:
            device, devices = pop_bit(devices, index)
            rewards[device] = compute_packet_reward(state, env_index, device)


@kernel
def compute_energy(
    constants: Any, grants: int | np.int64, wasted: int | np.int64, preambles: int | np.int64, accesses: int | np.int64
) -> float:
    """Return the energy in mJ of these numbers of grants, wasted grants, preambles and successful preambles.

    A device listens for one slot to a grant and after a preamble, and for `ra_delay` slots during a handshake.
    """
    transmissions = grants - wasted + preambles + accesses
    receptions = grants + preambles + accesses * constants.ra_delay
    return constants.transmit_energy_mj * transmissions + constants.receive_energy_mj * receptions
