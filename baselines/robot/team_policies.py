"""The baselines of ``mtc/RobotTeam-v0``."""

import sys
from typing import NamedTuple

import numpy as np
from pydantic import Field

from baselines.policy import Oracle, Policy, PolicyState
from baselines.robot.guarantee import compute_team_guarantee
from baselines.robot.mirror import DescentConstants, MirrorDescent, apply_gradient, box
from baselines.robot.online import (
    ForecastSettings,
    MirrorSettings,
    OnlinePolicy,
    decode_conditions,
    forecast_conditions,
    resolve_start_rate,
)
from baselines.task import Task
from mtc_envs.core.compilation import compiled
from mtc_envs.robot.contention import compute_cross_derivative, compute_own_derivative, nash_equilibrium, social_optimum
from mtc_envs.robot.costs import CostModel, clip_rate, compute_unconstrained_rate, encode_rates
from mtc_envs.robot.team import COLLISION_PROB, LOG_ENERGY, LOG_URGENCY, PROGRESS, ROBOT_OBSERVATION_SIZE, RobotTeam

_MIN_CLEAR_PROB = 2.0**-25  # a smaller 1 - c is observed as zero
_TOLL_DESCRIPTION = "Charge on each report, added to the robot's own cost, mJ"


class _Tolls(NamedTuple):
    constant: float
    externality_weight: float
    window_s: float


@compiled
def _update_rates(
    constants: DescentConstants,
    model: CostModel,
    tolls: _Tolls,
    observations: np.ndarray,
    memory: PolicyState,
    gradient: np.ndarray,
) -> None:
    """On a box, mirror descent is separable: one learner for the team equals one for each robot."""
    duals, rates = memory
    for env_index in range(len(observations)):
        if observations[env_index, PROGRESS] > 0:
            total_externality = 0.0
            for i in range(len(gradient)):
                row = observations[env_index, i * ROBOT_OBSERVATION_SIZE :]
                energy, urgency = decode_conditions(row[LOG_ENERGY], row[LOG_URGENCY])
                rate, clear_prob = rates[env_index, i], max(1.0 - row[COLLISION_PROB], _MIN_CLEAR_PROB)
                gradient[i] = compute_own_derivative(model, energy, urgency, rate, clear_prob) + tolls.constant
                if tolls.externality_weight > 0:
                    cross_derivative = compute_cross_derivative(
                        model, tolls.window_s, energy, urgency, rate, clear_prob
                    )
                    gradient[i] -= tolls.externality_weight * cross_derivative  # the total includes robot i's own term
                    total_externality += tolls.externality_weight * cross_derivative
            for i in range(len(gradient)):
                gradient[i] += total_externality
            apply_gradient(constants, duals[env_index], rates[env_index], gradient)


class IndependentOmd(OnlinePolicy):
    """Each robot runs the paper's Algorithm 2 on its own cost, plus any tolls on its reports.

    The tolls are the incentive that the paper's section IV-C proposes. With `externality_weight` 1 and no `toll`, each
    robot's gradient is that of the team's cost Σfᵢ.
    """

    class Settings(MirrorSettings):
        step_size: float | None = Field(0.05, gt=0, le=1e9, description="η; null for the one with the best guarantee")
        start_rate: float | None = Field(None, gt=0, le=1e4, description="x₀, Hz; by default `rate_ref`")
        toll: float = Field(0.0, ge=0, le=1e12, description=_TOLL_DESCRIPTION)
        externality_weight: float = Field(
            0.0, ge=0, le=1e3, description="Further toll, as a multiple of a report's marginal cost to the other robots"
        )

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        params = self.params
        default_rate = clip_rate(params.cost_model, params.rate_ref)
        start_rate = resolve_start_rate(settings.start_rate, default_rate, params.rate_min, params.rate_max)
        self.step_size = settings.step_size or self._compute_theory_step(start_rate)
        start = np.full(params.n_robots, start_rate)
        region = box(np.full(params.n_robots, params.rate_min), params.rate_max)
        self._learner = MirrorDescent(region, self.step_size, settings.mirror, settings.lazy, start)
        tolls = _Tolls(settings.toll, settings.externality_weight, params.collision_window_s)
        self._constants = self._learner.constants, params.cost_model, tolls

    def _compute_theory_step(self, start_rate: float) -> float:
        params = self.task.for_purpose("fitting").params
        step_size = compute_team_guarantee(params, self.settings.mirror, start_rate).compute_step_size(params.horizon)
        return max(step_size, sys.float_info.min)  # H grows exponentially with the load, and can overflow

    def remember(self, observations: np.ndarray) -> PolicyState:
        return self._learner.replicate_state(len(observations))

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        _update_rates(*self._constants, observations, memory, np.empty(self.params.n_robots))
        return encode_rates(self.params.cost_model, memory[1])


@compiled
def _minimise_local_costs(model: CostModel, ratios: np.ndarray, rates: np.ndarray) -> None:
    """Write the x that minimises x + q·φ(x) for each q in `ratios`, which is (batch, robots)."""
    for row in range(len(ratios)):
        for i, ratio in enumerate(ratios[row]):
            rates[row, i] = compute_unconstrained_rate(model, ratio)


class TeamFollowLast(Policy):
    """The rates with the lowest total cost in the last slot, from all robots' observations."""

    class Settings(ForecastSettings):
        pass

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        fields = np.moveaxis(observations.reshape(len(observations), -1, ROBOT_OBSERVATION_SIZE), 2, 0)
        rates = self._compute_rates(*forecast_conditions(fields[:COLLISION_PROB], self.settings.mean_weight))
        return encode_rates(self.params.cost_model, np.where(fields[PROGRESS] > 0, rates, self.params.rate_ref))

    def _compute_rates(self, energy: np.ndarray, urgency: np.ndarray) -> np.ndarray:
        return social_optimum(energy, urgency, self.params).rates


class LocalToll(TeamFollowLast):
    """Each robot minimises (e + toll)·x + w·φ(x) for its last slot, from its own observation alone."""

    class Settings(TeamFollowLast.Settings):
        toll: float = Field(0.2, ge=0, le=1e12, description=_TOLL_DESCRIPTION)

    def _compute_rates(self, energy: np.ndarray, urgency: np.ndarray) -> np.ndarray:
        rates = np.empty(energy.shape)
        _minimise_local_costs(
            self.params.cost_model, np.ascontiguousarray(urgency / (energy + self.settings.toll)), rates
        )
        return rates


class Nash(Oracle):
    """Each slot's Nash equilibrium: the rates of selfish robots that know the slot's conditions."""

    solve = staticmethod(nash_equilibrium)

    def act(self, simulator: RobotTeam) -> np.ndarray:
        energy, _, urgency = simulator.get_next_conditions()
        return encode_rates(simulator.params.cost_model, self.solve(energy, urgency, simulator.params).rates)


class SocialOptimum(Nash):
    """The rates with the lowest total cost that local search finds, given each slot in advance."""

    solve = staticmethod(social_optimum)
