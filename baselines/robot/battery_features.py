"""The agents' input features and action decoders in ``mtc/RobotBattery-v0``."""

from collections.abc import Callable
from functools import partial

import numpy as np

from baselines.robot.battery_policies import (
    IndexConstants,
    PriorityIndex,
    write_drift_plus_penalty,
    write_index,
    write_priority_index,
)
from baselines.robot.scheduler import build_policy_model, schedule_senders, split_robots
from mtc_envs.robot.parameters import BatteryParams

# Stored agents depend on these values. They copy the baselines' defaults, which may change.
_BASE_INDEX = IndexConstants(
    price=460.0, offset=0.004, decay=3.4, harvest_discount=0.22, age_exponent=1.45, urgency_exponent=0.55, bonus=2.8
)
_BASE_PRIORITY_INDEX = PriorityIndex.Settings(
    price=35,
    offset=0.15,
    battery_exponent=1.8,
    harvest_discount=0.6,
    harvest_decay=1.7,
    age_exponent=1.33,
    urgent_gain=3.1,
    bonus=5,
    priority_exponent=0.55,
)
_BASE_LYAPUNOV = 100.0, 0.05  # price and offset


def compute_battery_features(observations: np.ndarray) -> np.ndarray:
    """Return centred inputs with logarithms and products: (batch, 11) for one robot, or (batch, robots, 11)."""
    battery, age, loss, mean_loss, log_urgency, is_harvesting = np.moveaxis(split_robots(observations), 2, 0)
    log_battery, urgency = np.log(battery + 0.03) + 1, 0.3 * np.exp(log_urgency)
    columns = [2 * battery - 1, log_battery, np.log(age + 0.1) + 0.5, age - 0.5, loss, mean_loss, log_urgency, urgency]
    columns += [2 * is_harvesting - 1, (1 - is_harvesting) * log_battery, urgency * age]
    rows = np.stack(columns, axis=-1, dtype=np.float32)
    return rows[:, 0] if rows.shape[1] == 1 else rows


def decode_index_prices(outputs: np.ndarray, observations: np.ndarray, params: BatteryParams) -> np.ndarray:
    """Return the actions of the `index` baseline with each robot's energy price multiplied by exp(2 × its output)."""
    write_weights = partial(write_index, build_policy_model(params), _BASE_INDEX)
    return _schedule_with_factors(write_weights, np.exp(2.0 * outputs), observations, params)


def decode_priority_index_prices(outputs: np.ndarray, observations: np.ndarray, params: BatteryParams) -> np.ndarray:
    """Return the actions of `priority_index` with each robot's energy price multiplied by exp(2 × its output)."""
    write_weights = partial(write_priority_index, params, _BASE_PRIORITY_INDEX)
    return _schedule_with_factors(write_weights, np.exp(2.0 * outputs), observations, params)


def decode_lyapunov_prices(outputs: np.ndarray, observations: np.ndarray, params: BatteryParams) -> np.ndarray:
    """Return the actions of `lyapunov` with each robot's energy price multiplied by exp(2.5 × its output)."""
    write_weights = partial(write_drift_plus_penalty, build_policy_model(params), *_BASE_LYAPUNOV)
    return _schedule_with_factors(write_weights, np.exp(2.5 * outputs), observations, params)


def _schedule_with_factors(
    write_weights: Callable[..., None], price_factors: np.ndarray, observations: np.ndarray, params: BatteryParams
) -> np.ndarray:
    model, robots = build_policy_model(params), split_robots(observations)
    gains, prices = np.empty((2, *price_factors.shape))
    write_weights(robots.reshape(gains.size, -1), gains.ravel(), prices.ravel())
    return schedule_senders(model, robots, gains, prices * price_factors, params.robot_action_size)
