"""Online mirror descent on each robot's send probability and transmit power in ``mtc/RobotBattery-v0``.

A robot that sends with probability q at the power p, where a is the threshold times its loss, has a mean age of
exp(a/p)/q. The surrogate cost takes A = (1 + a/p)/q for that age, and adds energy at a price μ:

    f = ln(urgency·staleness(A) + violation_cost·A/(max_age + 1) + μ·q·energy(p) + toll·q)

The second term is Markov's bound on the cost of violations. f is the logarithm of a posynomial, so it is convex in
(ln q, ln p), and no entry of its gradient exceeds 2 in magnitude. The learner's variables are those logarithms, shifted
to start at 1 as the entropic map needs positive values.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from baselines.policy import PolicyState
from baselines.robot.battery_policies import BatteryPolicy
from baselines.robot.guarantee import build_guarantee
from baselines.robot.mirror import DescentConstants, MirrorDescent, apply_gradient, box
from baselines.robot.online import MirrorSettings
from baselines.robot.scheduler import PolicyModel, compute_equal_split_threshold, split_robots
from baselines.task import Task
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.elementary import compute_exp
from mtc_envs.robot.battery import BATTERY, LOG_URGENCY, LOSS, POWER, SEND, decode_log_loss
from mtc_envs.robot.costs import VOI
from mtc_envs.robot.hall import compute_attempt_energy
from mtc_envs.robot.packets import compute_age_staleness, encode_log_power

MIN_SEND_PROB = 0.01


class _Prices(NamedTuple):
    price: float
    offset: float
    toll: float


@kernel
def _decode_send_prob(variable: float) -> float:
    return MIN_SEND_PROB * compute_exp(variable - 1)


@kernel
def _compute_gradient(
    model: PolicyModel, prices: _Prices, robot: np.ndarray, threshold_mw: float, send_prob: float, tx_mw: float
) -> tuple[float, float]:
    """Return ∂f/∂ln q and ∂f/∂ln p."""
    ages, energy_model = model.age_model, model.link.energy_model
    ratio = min(threshold_mw * compute_exp(decode_log_loss(robot[LOSS])) / tx_mw, 1e100)
    age = (1 + ratio) / send_prob
    staleness_cost = compute_exp(robot[LOG_URGENCY]) * compute_age_staleness(ages, age)
    violation_cost = ages.violation_cost * age / (ages.max_age + 1)
    age_derivative = staleness_cost * (2 if ages.staleness == VOI else 1) + violation_cost  # in ln A
    price = prices.price * (1 - robot[BATTERY] + prices.offset)
    sending_cost = send_prob * (price * compute_attempt_energy(energy_model, tx_mw) + prices.toll)
    power_derivative = send_prob * price * energy_model.mj_per_tx_mw * tx_mw - age_derivative * ratio / (1 + ratio)
    total = staleness_cost + violation_cost + sending_cost
    return (sending_cost - age_derivative) / total, power_derivative / total


@compiled
def _update_and_send(
    constants: DescentConstants,
    model: PolicyModel,
    prices: _Prices,
    robots: np.ndarray,
    memory: PolicyState,
    scratch: np.ndarray,
    gradient: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Sums and calls of ``expm1`` have loops of their own, so that the others are vectorised."""
    link, d, send_probs, thresholds_mw = model.link, robots.shape[1], scratch[0], scratch[1]
    for env_index in range(len(robots)):
        duals, variables, credits = memory[0][env_index], memory[1][env_index], memory[2][env_index]
        for i in range(d):
            send_probs[i] = _decode_send_prob(variables[i])
        total_prob = sum(send_probs)
        for i in range(d):
            thresholds_mw[i] = compute_equal_split_threshold(link, d, 1 + total_prob - send_probs[i])
        for i in range(d):
            robot, tx_mw = robots[env_index, i], link.tx_min_mw * compute_exp(variables[d + i] - 1)
            gradient[i], gradient[d + i] = _compute_gradient(
                model, prices, robot, thresholds_mw[i], send_probs[i], tx_mw
            )
        apply_gradient(constants, duals, variables, gradient)
        for i in range(d):
            credits[i] += _decode_send_prob(variables[i])
        for i in range(d):
            actions[env_index, i, SEND] = credits[i] >= 1
            actions[env_index, i, POWER] = encode_log_power(link, link.log_tx_min_mw + variables[d + i] - 1)
            credits[i] -= actions[env_index, i, SEND]


class BatteryOmd(BatteryPolicy):
    """Each robot runs the paper's Algorithm 2 on its send probability and power, with a price on energy.

    A robot sends whenever the running sum of its probabilities passes an integer. That spaces its packets evenly, which
    gives a lower age than independent draws do.
    """

    class Settings(MirrorSettings):
        step_size: float | None = Field(None, gt=0, le=1e9, description="η; by default the one with the best guarantee")
        price: float = Field(600.0, gt=0, le=1e12, description="Price of one mJ at an empty battery, without `offset`")
        offset: float = Field(
            0.01, ge=0, le=1e6, description="Added to the battery's deficit, a fraction, in the price"
        )
        toll: float = Field(18.0, ge=0, le=1e12, description="Charge on each packet, for its use of the band")

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        upper_bounds = 1 + np.array([-math.log(MIN_SEND_PROB), self.model.link.log_tx_range])
        self.step_size = settings.step_size or self._compute_theory_step(upper_bounds)
        region = box(1.0, np.repeat(upper_bounds, self.params.n_robots))
        self._learner = MirrorDescent(region, self.step_size, settings.mirror, settings.lazy)
        self._prices = _Prices(settings.price, settings.offset, settings.toll)

    def _compute_theory_step(self, upper_bounds: np.ndarray) -> float:
        """The regulariser is separable, and a vertex with both variables at one end maximises it."""
        vertices, centre = np.array([np.ones(2), upper_bounds]), (1 + upper_bounds) / 2
        max_gradient = 2.0 if self.params.staleness == "voi" else 1.0
        guarantee = build_guarantee(self.settings.mirror, vertices, centre, upper_bounds.sum(), max_gradient)
        return guarantee.compute_step_size(self.params.horizon)

    def remember(self, observations: np.ndarray) -> PolicyState:
        credits = (np.arange(self.params.n_robots) + 0.5) / self.params.n_robots
        return *self._learner.replicate_state(len(observations)), np.tile(credits, (len(observations), 1))

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        actions, gradient = self.allocate_actions(len(observations)), np.empty(2 * self.params.n_robots)
        constants = self._learner.constants, self.model, self._prices
        _update_and_send(
            *constants, split_robots(observations), memory, np.empty((2, self.params.n_robots)), gradient, actions
        )
        return actions.reshape(len(actions), -1)
