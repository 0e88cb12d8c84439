"""The search for the senders and powers that maximise expected gain minus priced energy in one slot."""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.elementary import compute_exp
from mtc_envs.robot.battery import AGE, BATTERY, LOSS, POWER, ROBOT_OBSERVATION_SIZE, SEND, decode_log_loss
from mtc_envs.robot.hall import compute_attempt_energy
from mtc_envs.robot.packets import AgeModel, Link, build_age_model, build_link, compute_threshold_mw, encode_log_power
from mtc_envs.robot.parameters import BatteryParams

_MAX_LAMBERT_ARGUMENT = 0.3033  # v·exp(-v) at v = 1/2
_CHARGE_MARGIN = 1 - 1e-5  # keeps a packet affordable after observations and actions are rounded to float32


class PolicyModel(NamedTuple):
    """What policies know of the environment, as kernel constants."""

    link: Link
    age_model: AgeModel
    battery_mj: float


def build_policy_model(params: BatteryParams) -> PolicyModel:
    return PolicyModel(build_link(params), build_age_model(params), params.battery_mj)


def split_robots(observations: np.ndarray) -> np.ndarray:
    """Return a batch of team observations with shape (batch, robots, ROBOT_OBSERVATION_SIZE)."""
    return observations.reshape(len(observations), -1, ROBOT_OBSERVATION_SIZE)


@kernel
def decode_age(model: PolicyModel, robot: np.ndarray) -> float:
    """Return the age in whole slots from one robot's observation."""
    return np.floor(robot[AGE] * model.age_model.max_age + 0.5)


@kernel
def compute_equal_split_threshold(link: Link, robot_count: int, sender_count: Any) -> float:
    """Return the decoding threshold in mW when `sender_count` robots split the band equally."""
    return compute_threshold_mw(link, link.bandwidth_per_robot_hz * robot_count / sender_count)


@kernel
def compute_affordable_power(model: PolicyModel, robot: np.ndarray) -> float:
    """Return the highest transmit power in mW, up to the limit, that the observed charge covers."""
    energy_model, charge_mj = model.link.energy_model, _CHARGE_MARGIN * model.battery_mj * robot[BATTERY]
    return min((charge_mj - energy_model.circuit_mj) / energy_model.mj_per_tx_mw, model.link.tx_max_mw)


@kernel
def maximise_net_gain(link: Link, gain: float, price: float, required_mw: float, max_mw: float) -> tuple[float, float]:
    """Return the maximum of gain·exp(-required/p) - price·energy(p), or 0 if that is higher, and its power p.

    With v = required/2p, a stationary point has v·exp(-v) = s = √(price·energy′·required/gain)/2, and a positive value
    needs v < 1/2. There a Padé approximant of Lambert's W gives v within 2.5%. It has no branches, to vectorise.
    """
    s = min(math.sqrt(price * link.energy_model.mj_per_tx_mw * required_mw / gain) / 2, _MAX_LAMBERT_ARGUMENT)
    stationary_mw = required_mw * (1 - 7 / 3 * s + 5 / 6 * s * s) / (2 * s * (1 - 4 / 3 * s))
    tx_mw = min(max(stationary_mw, link.tx_min_mw), max_mw)
    value = gain * compute_exp(-required_mw / tx_mw) - price * compute_attempt_energy(link.energy_model, tx_mw)
    is_feasible = (s < _MAX_LAMBERT_ARGUMENT) & (link.tx_min_mw <= max_mw) & (value > 0)
    return value if is_feasible else 0.0, tx_mw


@kernel
def _sift_down(heap: np.ndarray, values: np.ndarray, size: int, index: int) -> None:
    """Put `index` at the root of a min-heap of indices into `values`, and restore the heap property."""
    position = 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size and values[heap[child + 1]] < values[heap[child]]:
            child += 1
        if values[heap[child]] >= values[index]:
            break
        heap[position], position = heap[child], child
    heap[position] = index


@kernel
def _select_largest(values: np.ndarray, count: int, heap: np.ndarray) -> float:
    """Write the indices of the `count` largest values into `heap`, and return their sum.

    The last of `values` is a sentinel of zero, whose index fills the heap where fewer values are positive.
    """
    heap[:count], total = len(values) - 1, 0.0
    for index, value in enumerate(values):
        if value > values[heap[0]]:
            total += value - values[heap[0]]
            _sift_down(heap, values, count, index)
    return total


@compiled
def _search_senders(
    model: PolicyModel,
    robots: np.ndarray,
    gains: np.ndarray,
    prices: np.ndarray,
    scratch: np.ndarray,
    heap: np.ndarray,
    actions: np.ndarray,
) -> None:
    link, robot_count = model.link, robots.shape[1]
    losses, max_powers, values, powers = scratch[0], scratch[1], scratch[2], scratch[3]
    thresholds_mw = scratch[4]  # by the number of senders
    for sender_count in range(1, robot_count + 1):
        thresholds_mw[sender_count] = compute_equal_split_threshold(link, robot_count, sender_count)
    for env_index in range(len(robots)):
        for i, robot in enumerate(robots[env_index]):
            losses[i], max_powers[i] = decode_log_loss(robot[LOSS]), compute_affordable_power(model, robot)
        for i in range(robot_count):
            losses[i] = compute_exp(losses[i])
        best_total, sender_count = 0.0, 1
        while sender_count <= robot_count:
            threshold_mw = thresholds_mw[sender_count]
            for i in range(robot_count):
                gain, price = gains[env_index, i], prices[env_index, i]
                values[i], powers[i] = maximise_net_gain(link, gain, price, threshold_mw * losses[i], max_powers[i])
            total = _select_largest(values, sender_count, heap)
            if total <= best_total:
                break
            actions[env_index, :, SEND] = 0.0
            for i in heap[:sender_count]:
                if i < robot_count:
                    actions[env_index, i, SEND] = 1.0
                    actions[env_index, i, POWER] = encode_log_power(link, math.log(powers[i]))
            best_total, sender_count = total, sender_count + 1 + sender_count // 8


def schedule_senders(
    model: PolicyModel, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray, action_size: int
) -> np.ndarray:
    """Choose the senders and powers with the largest sum of gain × delivery probability - price × energy.

    The search assumes the last slot's losses and an equal split of the band. It raises the number of senders, in steps
    of one or an eighth, until the sum stops increasing.

    Args:
        model: The environment's constants.
        robots: Observations, shape (batch, robots, ROBOT_OBSERVATION_SIZE).
        gains: The value of a delivery, shape (batch, robots).
        prices: The price of one mJ, of the same shape.
        action_size: The length of one robot's action.

    Returns:
        Actions, shape (batch, robots × action_size).
    """
    batch_size, robot_count = gains.shape
    actions, scratch = np.zeros((batch_size, robot_count, action_size)), np.zeros((5, robot_count + 1))
    _search_senders(model, robots, gains, prices, scratch, np.empty(robot_count, np.int64), actions)
    return actions.reshape(batch_size, -1)
