"""The baselines of ``mtc/RobotEnergy-v0``."""

from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import expit

from baselines.policy import Bound, Policy, PolicyState
from baselines.robot.features import OVERDRAFT_OFFSET, split_observations
from baselines.robot.guarantee import compute_guarantee
from baselines.robot.mirror import DescentConstants, MirrorDescent, apply_gradient, capped_box
from baselines.robot.online import (
    ForecastSettings,
    MirrorSettings,
    OnlinePolicy,
    decode_conditions,
    forecast_conditions,
    resolve_start_rate,
)
from baselines.task import Task
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.parameters import Checked
from mtc_envs.robot.budgets import lagrangian_bound
from mtc_envs.robot.costs import CostModel, compute_staleness_derivative, encode_rates
from mtc_envs.robot.energy import Constraints, RobotEnergy, build_constraints
from mtc_envs.robot.hindsight import dynamic_optimum

_DUAL_STEP_DESCRIPTION = "α: step size of the price on each robot's energy budget"


class Fixed(Policy):
    """One common, constant rate."""

    class Settings(Checked):
        rate: float = Field(5.0, gt=0, le=1e4, description="The requested rate, Hz")

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        low, high = self.params.rate_min, self.params.rate_max
        if "rate" in settings.get_overrides() and not low <= settings.rate <= high:
            raise ValueError(f"rate must be from rate_min ({low:g}) to rate_max ({high:g}), got {settings.rate:g}")
        self._action = encode_rates(self.params.cost_model, np.array(settings.rate))

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        return np.full((len(observations), self.params.n_robots), self._action)


@kernel
def _update_energy_price(constraints: Constraints, dual_step: float, price: Any, power_mw: Any) -> Any:
    """Return μ ← clip(μ + αg, 0, ρ)."""
    return np.minimum(np.maximum(price + dual_step * (power_mw - constraints.budget_mw), 0.0), constraints.fit_penalty)


@compiled
def _update_rates(
    constants: DescentConstants,
    model: CostModel,
    constraints: Constraints,
    dual_step: float,
    observations: np.ndarray,
    memory: PolicyState,
    gradient: np.ndarray,
) -> None:
    d = len(gradient)
    for env_index, observation in enumerate(observations):
        duals, rates, prices = memory[0][env_index], memory[1][env_index], memory[2][env_index]
        if observation[-1] > 0:
            for i in range(d):
                energy, urgency = decode_conditions(observation[i], observation[d + i])
                prices[i] = _update_energy_price(constraints, dual_step, prices[i], energy * rates[i])
                gradient[i] = (1 + prices[i]) * energy + urgency * compute_staleness_derivative(model, rates[i])
            apply_gradient(constants, duals, rates, gradient)


class Omd(OnlinePolicy):
    """Online mirror descent on the slot's cost: the paper's Algorithm 2."""

    class Settings(MirrorSettings):
        step_size: float | None = Field(None, gt=0, le=1e9, description="η; by default the one with the best guarantee")
        start_rate: float | None = Field(None, gt=0, le=1e4, description="x₀, Hz; by default `capacity_per_robot`")

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        params = self.params
        equal_rate = params.capacity_per_robot
        start_rate = resolve_start_rate(settings.start_rate, equal_rate, params.rate_min, equal_rate)
        self.step_size = settings.step_size or self._compute_theory_step(start_rate)
        start = np.full(params.n_robots, start_rate)
        region = capped_box(np.full(params.n_robots, params.rate_min), params.rate_max, params.capacity)
        self._learner = MirrorDescent(region, self.step_size, settings.mirror, settings.lazy, start)
        self._constants = (
            self._learner.constants,
            params.cost_model,
            build_constraints(params),
            getattr(settings, "dual_step", 0.0),
        )

    def _compute_theory_step(self, start_rate: float) -> float:
        params = self.task.for_purpose("fitting").params
        return compute_guarantee(params, self.settings.mirror, start_rate).compute_step_size(params.horizon)

    def remember(self, observations: np.ndarray) -> PolicyState:
        duals, rates = self._learner.replicate_state(len(observations))
        return duals, rates, np.zeros_like(rates)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        _update_rates(*self._constants, observations, memory, np.empty(self.params.n_robots))
        return encode_rates(self.params.cost_model, memory[1])


class PrimalDual(Omd):
    """Online mirror descent with a learnt price on each robot's energy budget."""

    class Settings(Omd.Settings):
        dual_step: float = Field(0.03, ge=0, le=1e9, description=_DUAL_STEP_DESCRIPTION)


class FollowLast(OnlinePolicy):
    """The rates that were optimal in the last slot; with `dual_step`, at a learnt price on each budget."""

    class Settings(Checked):
        dual_step: float = Field(0.0, ge=0, le=1e9, description=_DUAL_STEP_DESCRIPTION)

    def __init__(self, task: Task, settings: Settings, seed: int) -> None:
        super().__init__(task, settings, seed)
        self.needs_history = settings.dual_step > 0
        self._constraints = build_constraints(self.params)

    def remember(self, observations: np.ndarray) -> PolicyState:
        rates = np.full((len(observations), self.params.n_robots), self.params.capacity_per_robot)
        return rates, np.zeros_like(rates)

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        (rates, prices), d = memory, self.params.n_robots
        energy, urgency = decode_conditions(observations[:, :d], observations[:, d : 2 * d])
        started_mask = observations[:, -1:] > 0
        np.copyto(
            prices,
            _update_energy_price(self._constraints, self.settings.dual_step, prices, energy * rates),
            where=started_mask,
        )
        np.copyto(rates, dynamic_optimum((1 + prices) * energy, urgency, self.params).rates, where=started_mask)
        return encode_rates(self.params.cost_model, rates)


class PricedFollowLast(Policy):
    """The rates that were optimal in the last slot, at the price that the agents' `soft_budget` implies.

    A robot's price is μ = ρ·sigmoid((overdraft - `offset`·l) / (`width`·√l)), where overdraft is the observed one
    and l is the fraction of slots that remain. At the defaults, μ is the marginal cost of energy under that shaping.
    """

    class Settings(ForecastSettings):
        offset: float = Field(
            OVERDRAFT_OFFSET, ge=-1e3, le=1e3, description="Observed overdraft at which the first price is ρ/2"
        )
        width: float = Field(1.0, ge=1e-6, le=1e3, description="Scale of the price's sigmoid, in observed overdraft")

    def act(self, observations: np.ndarray, memory: PolicyState) -> np.ndarray:
        params, settings = self.params, self.settings
        blocks, progress = split_observations(observations.astype(float))
        energy, urgency = forecast_conditions(self.select_conditions(blocks[:4], memory), settings.mean_weight)
        remaining = 1 - progress
        scale = settings.width * np.sqrt(remaining) + 1e-12  # `remaining` is 0 in a terminal observation
        prices = params.fit_penalty * expit((blocks[4] - settings.offset * remaining) / scale)
        rates = dynamic_optimum((1 + prices) * energy, urgency, params).rates
        return encode_rates(params.cost_model, np.where(progress > 0, rates, params.capacity_per_robot))

    def select_conditions(self, log_conditions: np.ndarray, memory: PolicyState) -> np.ndarray:
        """Return the argument of `forecast_conditions`, given the observed one."""
        return log_conditions


@compiled
def _select_leaders(forecasts: np.ndarray, errors: np.ndarray, counts: np.ndarray, log_conditions: np.ndarray) -> None:
    """Score and update the `forecasts`, and replace the last slot's `log_conditions` by the best ones."""
    for env_index in range(len(counts)):
        for quantity in range(2):
            latest, means = log_conditions[quantity, env_index], log_conditions[2 + quantity, env_index]
            rows, row_errors, leader = forecasts[env_index, quantity], errors[env_index, quantity], 0
            for index in range(len(rows)):
                error = 0.0
                for i, value in enumerate(latest):
                    error += (rows[index, i] - value) ** 2
                row_errors[index] += error
                leader = index if row_errors[index] < row_errors[leader] else leader
            for i, value in enumerate(latest):
                rows[0, i], rows[1, i], rows[2, i] = value, rows[0, i] if counts[env_index] > 1 else value, means[i]
                latest[i] = rows[leader, i]
        counts[env_index] += 1


class PricedFollowLeader(PricedFollowLast, OnlinePolicy):
    """`priced_follow_last` with the best forecast so far: the last slot, the one before it, or the running mean.

    Energy and urgency each take the forecast with the lowest squared error in their logarithm, summed over the robots
    and the episode. It thus recognises the `dynamics` from history, as an agent with stacked frames can.
    """

    def remember(self, observations: np.ndarray) -> PolicyState:
        """Return the forecasts, shape (batch, 2, 3, robots), their errors, and the number of observations."""
        shape = len(observations), 2, 3
        return np.zeros((*shape, self.params.n_robots)), np.zeros(shape), np.zeros(len(observations), np.int64)

    def select_conditions(self, log_conditions: np.ndarray, memory: PolicyState) -> np.ndarray:
        selected = log_conditions.copy()
        forecasts, errors, counts = memory
        _select_leaders(forecasts, errors, counts, selected)
        return selected


class Hindsight(Bound):
    """The lowest score possible, budgets included, for a controller that knows the whole episode in advance."""

    def __init__(self, task: Task, settings: Any, seed: int) -> None:
        super().__init__(task, settings, seed)
        self._solved_episodes: tuple[RobotEnergy, bytes] | None = None

    def act(self, simulator: RobotEnergy) -> np.ndarray:
        clocks = simulator.state.process.clocks
        episodes = simulator, clocks["key"].tobytes()
        if episodes != self._solved_episodes:
            energy, _, urgency = simulator.get_conditions()
            self._solution, self._solved_episodes = lagrangian_bound(energy, urgency, simulator.params), episodes
        slots = np.minimum(clocks["slot"], simulator.params.horizon - 1)
        return encode_rates(simulator.params.cost_model, self._solution.rates[np.arange(simulator.n_lanes), slots])

    def override_metrics(self, simulator: RobotEnergy, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Report the dual value, which is a bound even where the search for prices has not converged."""
        score, params = self._solution.score, simulator.params
        return columns | {"score": score, "return": -score * params.horizon / params.n_robots}
