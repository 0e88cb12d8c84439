"""The standard models of machine-type traffic: Poisson arrivals, Beta bursts and a coupled MMPP.

Each adds an episode's packets to `packets`, a row of bits for each device. Packets of one device in one slot merge.
"""

import math
from typing import Any

import numpy as np

from mtc_envs.core.bitsets import set_bit
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.streams import Bits, draw_bits, mix_bits, stream, uniform
from mtc_envs.grant.constants import BETA_ACTIVATION, BETA_START, MMPP_BACKGROUND, MMPP_COUPLING, MMPP_DEVICE, POISSON

BETA_SHAPE = 3, 4  # α and β of traffic model 2 in 3GPP TR 37.868


@kernel
def draw_next_slot(bits: Bits, log_idle_probability: float, slot: int, horizon: int) -> int:
    """Return a Bernoulli process's first success from `slot` on, or `horizon`. The wait is geometric."""
    wait = math.log(1 - uniform(bits)) / log_idle_probability
    return slot + int(wait) if log_idle_probability < 0 and wait < horizon - slot else horizon


@subroutine
def add_poisson_packets(constants: Any, key: Bits, packets: np.ndarray) -> None:
    """Give every device an independent Poisson process, so that a slot has no packet with probability exp(-rate)."""
    for device in range(len(packets)):
        slot = -1
        while slot < constants.horizon:
            bits = draw_bits(stream(key, slot + 1, POISSON), device)
            slot = draw_next_slot(bits, -constants.poisson_rate, slot + 1, constants.horizon)
            set_bit(packets[device], slot, True)  # at the horizon, this is the sentinel bit


@subroutine
def add_beta_packets(constants: Any, key: Bits, packets: np.ndarray) -> None:
    """In a burst, each participating device generates one packet at a Beta-distributed time within `beta_len`."""
    start = -1
    while start < constants.horizon:
        start = draw_next_slot(stream(key, start + 1, BETA_START), constants.log_no_beta, start + 1, constants.horizon)
        activation = stream(key, start, BETA_ACTIVATION)
        for device in range(len(packets)):
            bits = draw_bits(activation, device)
            slot = start + int(_draw_beta(mix_bits(bits)) * constants.beta_len)
            set_bit(packets[device], min(slot, constants.horizon), uniform(bits) < constants.beta_prob)


@kernel
def _draw_beta(bits: Bits) -> float:
    """Return X / (X + Y) for Gamma variables whose integer shapes make them sums of exponentials."""
    x = total = 0.0
    for index in range(BETA_SHAPE[0] + BETA_SHAPE[1]):
        total -= math.log(1 - uniform(draw_bits(bits, index)))
        x = total if index < BETA_SHAPE[0] else x
    return x / total


@subroutine
def add_mmpp_packets(constants: Any, key: Bits, packets: np.ndarray) -> None:
    """Run a two-state chain for each device, coupled through one on-off background process.

    The model follows Laner, Svoboda, Nikaein and Rupp, "Traffic Models for Machine Type Communications".
    """
    packet_probability = -math.expm1(-constants.mmpp_packet_rate)
    for device in range(len(packets)):
        coupling = constants.mmpp_coupling * uniform(draw_bits(stream(key, 0, MMPP_COUPLING), device))
        is_active = is_alarmed = False
        for slot in range(constants.horizon):
            sample = uniform(stream(key, slot, MMPP_BACKGROUND))
            is_active = sample * constants.mmpp_len >= 1 if is_active else sample < constants.mmpp_rate
            if is_active or is_alarmed:
                bits = draw_bits(stream(key, slot, MMPP_DEVICE), device)
                is_alarmed = uniform(bits) * constants.mmpp_alarm_len >= 1 if is_alarmed else uniform(bits) < coupling
                set_bit(packets[device], slot, is_alarmed and uniform(mix_bits(bits)) < packet_probability)
