"""The optional causes of a packet's failure: errors, the attempt limit, and its class's shorter deadline."""

import numpy as np

from mtc_envs.core.bitsets import ONE, pop_bit
from mtc_envs.core.compilation import subroutine
from mtc_envs.core.streams import draw_bits, stream, uniform
from mtc_envs.grant.constants import PACKET_ERRORS
from mtc_envs.grant.state import CellState


@subroutine
def mark_class_deadlines(state: CellState, env_index: int) -> None:
    """Mark the packets that reach their class's deadline in this slot as dropped, unless they are received."""
    slot = state.cells[env_index].slot
    for device, device_class in enumerate(state.classes):
        is_expiring = state.oldest[env_index, device] <= slot + 1 - device_class.deadline
        state.groups[env_index, device >> 6].dropped |= np.uint64(is_expiring) << np.uint64(device & 63)


@subroutine
def mark_failed_attempts(state: CellState, env_index: int) -> None:
    """Remove the transmissions with an error from `received`, and mark packets with no attempt left as dropped."""
    constants, cell = state.constants[0], state.cells[env_index]
    errors = stream(cell.key, cell.slot, PACKET_ERRORS)
    for index, group in enumerate(state.groups[env_index]):
        devices = group.received | group.contending | group.dropped
        while devices:
            device, devices = pop_bit(devices, index)
            bit, queue_head = ONE << np.uint64(device & 63), state.queue_heads[env_index, device]
            queue_head.attempt_count += (group.received | group.contending) & bit != 0
            if uniform(draw_bits(errors, device)) < constants.packet_error_rate:
                group.received &= ~bit
            if queue_head.attempt_count >= constants.max_attempts:
                group.dropped |= bit
            if (group.received | group.dropped) & bit:
                queue_head.attempt_count = 0
