"""The rule-based baselines and the bound of ``mtc/RobotBattery-v0``."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from baselines.policy import Bound, Policy, PolicyState
from baselines.robot.scheduler import (
    PolicyModel,
    build_policy_model,
    compute_equal_split_threshold,
    decode_age,
    schedule_senders,
    split_robots,
)
from baselines.task import Task
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.elementary import compute_exp, compute_log
from mtc_envs.core.parameters import Checked
from mtc_envs.robot.battery import (
    AGE,
    BATTERY,
    IS_HARVESTING,
    LOG_URGENCY,
    LOSS,
    POWER,
    SEND,
    RobotBattery,
    decode_log_loss,
)
from mtc_envs.robot.battery_bound import compute_score_bounds
from mtc_envs.robot.hall import NEPERS_PER_DB
from mtc_envs.robot.packets import REFERENCE_AGE_SLOTS, compute_age_cost, encode_log_power
from mtc_envs.robot.parameters import BatteryParams

_MARGIN_DESCRIPTION = "Mean received power above the decoding threshold, dB"
_URGENCY_TOLERANCE = 1 + 1e-5  # an observation rounds ln urgency to float32


class BatteryPolicy(Policy):
    """A policy that knows the radio's and the cost's parameters. With `bandwidth_action` its weights are equal."""

    required_parameters: ClassVar[tuple[str, ...]] = (
        *("airtime_s", "circuit_mw", "amp_efficiency", "payload_bits", "bandwidth_per_robot_khz", "noise_dbm_per_hz"),
        *("battery_mj", "staleness", "violation_cost"),
    )

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.model = build_policy_model(self.params)

    def allocate_actions(self, batch_size: int) -> np.ndarray:
        """Return silent actions, shape (batch_size, robots, action size)."""
        return np.zeros((batch_size, self.params.n_robots, self.params.robot_action_size))


@kernel
def _invert_channels(model: PolicyModel, margin_db: float, robots: np.ndarray, actions: np.ndarray) -> None:
    """Set the power of each sender in `actions` to the threshold plus its last loss plus `margin_db`."""
    sender_count = 0
    for action in actions:
        sender_count += action[SEND] > 0
    log_threshold = math.log(compute_equal_split_threshold(model.link, len(robots), max(sender_count, 1)))
    for i, robot in enumerate(robots):
        log_tx_mw = log_threshold + decode_log_loss(robot[LOSS]) + NEPERS_PER_DB * margin_db
        actions[i, POWER] = encode_log_power(model.link, log_tx_mw)


@compiled
def _send_periodically(
    model: PolicyModel, period: int, margin_db: float, robots: np.ndarray, slots: np.ndarray, actions: np.ndarray
) -> None:
    robot_count = robots.shape[1]
    for env_index in range(len(robots)):
        for i in range(robot_count):
            actions[env_index, i, SEND] = (slots[env_index] + i * period // robot_count) % period == 0
        slots[env_index] += 1
        _invert_channels(model, margin_db, robots[env_index], actions[env_index])


class Periodic(BatteryPolicy):
    """The robots send in turn, with channel inversion."""

    class Settings(Checked):
        period: int = Field(8, ge=1, le=10**6, description="Slots between a robot's packets")
        margin_db: float = Field(10.0, ge=-100, le=100, description=_MARGIN_DESCRIPTION)

    def remember(self, observations: np.ndarray) -> PolicyState:
        return (np.zeros(len(observations), np.int64),)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        actions, settings = self.allocate_actions(len(observations)), self.settings
        _send_periodically(
            self.model, settings.period, settings.margin_db, split_robots(observations), memory[0], actions
        )
        return actions.reshape(len(actions), -1)


@compiled
def _send_above_threshold(
    model: PolicyModel, threshold: float, exponent: float, margin_db: float, robots: np.ndarray, actions: np.ndarray
) -> None:
    for env_index in range(len(robots)):
        for i, robot in enumerate(robots[env_index]):
            actions[env_index, i, SEND] = decode_age(model, robot) * math.exp(exponent * robot[LOG_URGENCY]) > threshold
        _invert_channels(model, margin_db, robots[env_index], actions[env_index])


class Threshold(BatteryPolicy):
    """Event-triggered: a robot sends when its weighted age exceeds a threshold, with channel inversion."""

    class Settings(Checked):
        threshold: float = Field(11.5, ge=0, le=1e9, description="Send when age × urgency^exponent exceeds this")
        urgency_exponent: float = Field(0.28, ge=0, le=10, description="That exponent")
        margin_db: float = Field(5.0, ge=-100, le=100, description=_MARGIN_DESCRIPTION)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        actions, settings = self.allocate_actions(len(observations)), self.settings
        constants = settings.threshold, settings.urgency_exponent, settings.margin_db
        _send_above_threshold(self.model, *constants, split_robots(observations), actions)
        return actions.reshape(len(actions), -1)


class SearchPolicy(BatteryPolicy):
    """A policy that gives each robot a gain and an energy price, from which `schedule_senders` chooses the action."""

    @abstractmethod
    def write_weights(self, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray) -> None:
        """Write `gains` and `prices`, shape (rows,), for observations of shape (rows, ROBOT_OBSERVATION_SIZE)."""

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        robots = split_robots(observations)
        gains, prices = np.empty((2, *robots.shape[:2]))
        self.write_weights(robots.reshape(gains.size, -1), gains.ravel(), prices.ravel())
        return schedule_senders(self.model, robots, gains, prices, self.params.robot_action_size)


@compiled
def write_drift_plus_penalty(
    model: PolicyModel, price: float, offset: float, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray
) -> None:
    """The gain is the cost that a delivery saves in this slot. The price is the drift of the squared deficit."""
    for row in range(len(robots)):
        robot = robots[row]
        urgency, age = compute_exp(robot[LOG_URGENCY]), decode_age(model, robot)
        delivered_cost = model.age_model.change_prob * compute_age_cost(model.age_model, urgency, 1)
        gains[row] = (age > 0) * (compute_age_cost(model.age_model, urgency, age + 1) - delivered_cost)
        prices[row] = price * (1 - robot[BATTERY] + offset)


class Lyapunov(SearchPolicy):
    """Drift plus penalty: the senders and powers with the most expected gain minus energy priced by the deficit."""

    class Settings(Checked):
        price: float = Field(100.0, gt=0, le=1e12, description="Price of one mJ at an empty battery, without `offset`")
        offset: float = Field(
            0.01, ge=0, le=1e6, description="Added to the battery's deficit, a fraction, in the price"
        )

    def write_weights(self, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray) -> None:
        write_drift_plus_penalty(self.model, self.settings.price, self.settings.offset, robots, gains, prices)


class IndexConstants(NamedTuple):
    price: float
    offset: float
    decay: float
    harvest_discount: float
    age_exponent: float
    urgency_exponent: float
    bonus: float


@compiled
def write_index(
    model: PolicyModel, constants: IndexConstants, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray
) -> None:
    for row in range(len(robots)):
        robot = robots[row]
        age = decode_age(model, robot)
        log_gain = constants.urgency_exponent * robot[LOG_URGENCY] + constants.age_exponent * compute_log(age)
        is_near_limit = age >= max(model.age_model.max_age - 2, 1)
        gains[row] = compute_exp(log_gain) * (age > 0) / REFERENCE_AGE_SLOTS + constants.bonus * is_near_limit
        discount = constants.harvest_discount if robot[IS_HARVESTING] else 1.0
        prices[row] = constants.price * discount * (compute_exp(-constants.decay * robot[BATTERY]) + constants.offset)


class Index(SearchPolicy):
    """The search of `lyapunov` with a tuned gain and price: power laws, an exponential price, a harvesting discount."""

    class Settings(Checked):
        price: float = Field(460.0, gt=0, le=1e12, description="Price of one mJ at an empty battery, without `offset`")
        offset: float = Field(0.004, ge=0, le=1e6, description="Added to exp(-decay × battery fraction) in the price")
        decay: float = Field(3.4, ge=0, le=100, description="That decay rate")
        harvest_discount: float = Field(0.22, gt=0, le=100, description="Factor on the price while harvesting")
        age_exponent: float = Field(1.45, gt=0, le=10, description="Exponent of age in the gain")
        urgency_exponent: float = Field(0.55, ge=0, le=10, description="Exponent of urgency in the gain")
        bonus: float = Field(2.8, ge=0, le=1e9, description="Added to the gain from 2 slots below `max_age_slots`")

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._constants = IndexConstants(**settings.model_dump())

    def write_weights(self, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray) -> None:
        write_index(self.model, self._constants, robots, gains, prices)


class PriorityIndex(SearchPolicy):
    """`index` with a gain for urgent tasks, a power-law price, and priority in the band for urgent and stale robots."""

    required_parameters = (*SearchPolicy.required_parameters, "urgency_range")

    class Settings(Checked):
        price: float = Field(35.0, gt=0, le=1e12, description="Price of one mJ where battery fraction + `offset` is 1")
        offset: float = Field(0.15, ge=1e-6, le=1e6, description="Added to the battery fraction in the price")
        battery_exponent: float = Field(1.8, ge=0, le=10, description="The price falls with this power of that sum")
        harvest_discount: float = Field(0.6, gt=0, le=100, description="Factor on the price while harvesting")
        harvest_decay: float = Field(1.7, ge=0, le=100, description="Decrease of its logarithm per battery fraction")
        age_exponent: float = Field(1.33, gt=0, le=10, description="Exponent of age in the gain")
        urgent_gain: float = Field(3.1, gt=0, le=1e6, description="Factor on the gain during an urgent task")
        bonus: float = Field(5.0, ge=0, le=1e9, description="Added to the gain from an age of `max_age_slots`")
        priority_exponent: float = Field(
            0.55, ge=0, le=10, description="Exponent of urgency × age in a factor on both the gain and the price"
        )

    def write_weights(self, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray) -> None:
        write_priority_index(self.params, self.settings, robots, gains, prices)


def write_priority_index(
    params: BatteryParams, settings: PriorityIndex.Settings, robots: np.ndarray, gains: np.ndarray, prices: np.ndarray
) -> None:
    max_age = params.max_age_slots
    battery, urgency = robots[:, BATTERY].astype(float), np.exp(robots[:, LOG_URGENCY], dtype=float)
    age = np.rint(robots[:, AGE].astype(float) * max_age)
    is_urgent = urgency > _URGENCY_TOLERANCE * params.urgency_range[1]
    age_gains = np.where(is_urgent, settings.urgent_gain, 1) * age**settings.age_exponent / REFERENCE_AGE_SLOTS
    harvest_factors = settings.harvest_discount * np.exp(-settings.harvest_decay * battery)
    unit_prices = settings.price * (battery + settings.offset) ** -settings.battery_exponent
    priorities = (urgency * np.maximum(age, 1)) ** settings.priority_exponent
    gains[:] = priorities * (age_gains + settings.bonus * (age >= max_age))
    prices[:] = priorities * unit_prices * np.where(robots[:, IS_HARVESTING], harvest_factors, 1)


class BatteryHindsight(Bound):
    """A lower bound on the score: each robot alone on the whole band, with its episode known in advance."""

    def act(self, simulator: RobotBattery) -> np.ndarray:
        return np.zeros((simulator.n_lanes, *simulator.action_space.shape))  # type: ignore[misc]

    def override_metrics(self, simulator: RobotBattery, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """No actions attain the bound, so the other metrics are undefined."""
        scores = compute_score_bounds(simulator)
        undefined = {name: np.full(len(scores), np.nan) for name in columns}
        return undefined | {"score": scores, "return": -scores * simulator.state.clocks["slot"]}
