"""The packet-level model of ``mtc/RobotBattery-v0``: transmit power, the decoding threshold, age and its cost."""

import math
from typing import Any, NamedTuple

from mtc_envs.core.compilation import kernel
from mtc_envs.core.elementary import compute_exp
from mtc_envs.robot.costs import AOII, STALENESS_MEASURES, VOI
from mtc_envs.robot.hall import NEPERS_PER_DB, EnergyModel, build_energy_model
from mtc_envs.robot.parameters import BatteryParams

REFERENCE_AGE_SLOTS = 5  # the age at which staleness is 1
_LN_2, _LN_10 = math.log(2), math.log(10)


class Link(NamedTuple):
    """The radio's parameters, as kernel constants."""

    energy_model: EnergyModel
    log_tx_min_mw: float
    log_tx_range: float  # ln(highest / lowest transmit power)
    tx_min_mw: float
    tx_max_mw: float
    bandwidth_per_robot_hz: float
    noise_mw_per_hz: float
    bit_rate: float  # payload over airtime, bit/s


def build_link(params: BatteryParams) -> Link:
    return Link(
        energy_model=build_energy_model(params),
        log_tx_min_mw=NEPERS_PER_DB * params.tx_min_dbm,
        log_tx_range=NEPERS_PER_DB * (params.tx_max_dbm - params.tx_min_dbm),
        tx_min_mw=math.exp(NEPERS_PER_DB * params.tx_min_dbm),
        tx_max_mw=math.exp(NEPERS_PER_DB * params.tx_max_dbm),
        bandwidth_per_robot_hz=1000 * params.bandwidth_per_robot_khz,
        noise_mw_per_hz=math.exp(NEPERS_PER_DB * params.noise_dbm_per_hz),
        bit_rate=params.payload_bits / params.airtime_s,
    )


@kernel
def decode_power(link: Link, action: float) -> float:
    """Return the transmit power in mW: -1 is `tx_min_dbm` and 1 is `tx_max_dbm`, linearly in dBm."""
    return compute_exp(link.log_tx_min_mw + link.log_tx_range * (action + 1) / 2)


@kernel
def encode_log_power(link: Link, log_tx_mw: float) -> float:
    """Return the action that requests the transmit power exp(`log_tx_mw`), clipped to [-1, 1]."""
    return min(max(2 * (log_tx_mw - link.log_tx_min_mw) / link.log_tx_range - 1, -1.0), 1.0)


@kernel
def decode_bandwidth_weight(action: float) -> float:
    """Return a sender's weight in the division of the band, from 0.1 to 10."""
    return compute_exp(_LN_10 * action)


@kernel
def compute_threshold_mw(link: Link, bandwidth_hz: float) -> float:
    """Return the received power at which the capacity of `bandwidth_hz` equals the bit rate: N₀·b·(2^(R/b) - 1)."""
    return link.noise_mw_per_hz * bandwidth_hz * math.expm1(min(_LN_2 * link.bit_rate / bandwidth_hz, 500.0))


class AgeModel(NamedTuple):
    """The staleness measure and the latency limit, as kernel constants."""

    staleness: int  # an index into STALENESS_MEASURES
    change_prob: float  # that a robot's status changes in a slot
    max_age: int
    age_cap: int
    violation_cost: float


def build_age_model(params: BatteryParams) -> AgeModel:
    """Age of information is the special case of `aoii` in which the status changes in every slot."""
    staleness = STALENESS_MEASURES.index(params.staleness)
    change_prob = -math.expm1(-params.change_rate * params.slot_s) if staleness == AOII else 1.0
    return AgeModel(staleness, change_prob, params.max_age_slots, params.age_cap_slots, params.violation_cost)


@kernel
def compute_next_age(model: AgeModel, age: int, is_delivered: bool, has_changed: bool) -> int:
    """Return the age at the end of a slot. A packet carries the status at the start of its slot."""
    return int(has_changed) if is_delivered | (age == 0) else min(age + 1, model.age_cap)


@kernel
def compute_age_staleness(model: AgeModel, age: Any) -> Any:
    ratio = age * (1 / REFERENCE_AGE_SLOTS)
    return ratio * ratio if model.staleness == VOI else ratio


@kernel
def compute_age_cost(model: AgeModel, urgency: Any, age: Any) -> Any:
    """Return one robot's cost in a slot that ends with `age`."""
    return urgency * compute_age_staleness(model, age) + model.violation_cost * (age > model.max_age)
