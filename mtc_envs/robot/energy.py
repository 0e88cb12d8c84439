"""``mtc/RobotEnergy-v0``: one controller sets all robots' reporting rates, under a capacity and energy budgets."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import Simulator
from mtc_envs.core.streams import Bits, episode_key
from mtc_envs.robot.columns import ROBOT_BYTES, allocate_columns, clear_rows, get_env_rows, get_rows, sum_rows
from mtc_envs.robot.conditions import (
    OBSERVATION_BOUND,
    ConditionObserver,
    ConditionProcess,
    ConditionsMixin,
    advance_process,
    allocate_observer,
    allocate_process,
    get_condition_info_fields,
    get_encoded_condition_fields,
    get_encoded_conditions,
    observe_conditions,
    record_conditions,
    reset_process,
)
from mtc_envs.robot.costs import CostModel, compute_slot_cost, compute_staleness, decode_rate
from mtc_envs.robot.hindsight import periodic_optimum
from mtc_envs.robot.metrics import (
    AVAILABILITY,
    BATTERY_DAYS,
    COST,
    ENERGY_MJ,
    REPORTS,
    MetricConstants,
    aggregate_power_sums,
    build_metric_constants,
    compute_availability,
    compute_battery_days,
    make_per_report_metric,
)
from mtc_envs.robot.parameters import EnergyParams

TOTALS = np.dtype(
    [(name, float) for name in ("cost", "fit", "rate", "on_time", "attempts", "attempts_squared")], align=True
)
HISTORY = np.dtype([("cost", float), ("fit", float)], align=True)
REGRETS = ("static_regret", "dynamic_regret", "periodic_regret")


class Constraints(NamedTuple):
    capacity: float
    budget_mw: float
    fit_penalty: float
    deadline_attempts: int
    airtime_s: float


def build_constraints(params: EnergyParams) -> Constraints:
    return Constraints(
        params.capacity, params.budget_mw, params.fit_penalty, params.deadline_attempts, params.airtime_s
    )


class Radios(NamedTuple):
    """Columns of the last slot's rate, and of sums over the elapsed slots."""

    rate: np.ndarray  # x
    power_sum: np.ndarray  # Σe·x
    availability_sum: np.ndarray


class EnergyState(NamedTuple):
    process: ConditionProcess
    observer: ConditionObserver
    cost_model: CostModel
    constraints: Constraints
    metric_constants: MetricConstants
    radios: Radios
    totals: np.ndarray  # (num_envs,) of TOTALS
    history: np.ndarray  # (num_envs, slots) of HISTORY: the totals after each slot; no slots unless `regret`


@kernel
def begin_episode(state: EnergyState, env_index: int, seed: Bits, episode: int) -> None:
    rows, totals = get_env_rows(state.process.hall.robot_count, env_index), state.totals[env_index]
    reset_process(state.process, env_index, episode_key(seed, episode))
    clear_rows(state.observer.sums, rows)
    clear_rows(state.radios, rows)
    totals.cost = totals.fit = totals.rate = totals.on_time = totals.attempts = totals.attempts_squared = 0.0


@kernel
def advance_batch(state: EnergyState, start: int, stop: int, actions: np.ndarray) -> None:
    """Set the rates, and advance the conditions."""
    process, rates, d = state.process, state.radios.rate, state.process.hall.robot_count
    rows = get_rows(d, start, stop)
    for i, row in enumerate(rows):
        rates[row] = decode_rate(state.cost_model, actions[i])
    for env_index in range(start, stop):
        limit_rates(state.cost_model, state.constraints.capacity, rates, get_env_rows(d, env_index))
    for row in rows:
        state.radios.availability_sum[row] += compute_availability(state.metric_constants, rates[row])
    advance_process(process, start, stop)
    observe_conditions(state.observer, process.channels.energy, process.robots.urgency, rows)


@kernel
def limit_rates(model: CostModel, capacity: float, rates: np.ndarray, rows: range) -> None:
    """If one environment's `rates` exceed `capacity`, scale their parts above `rate_min` by one factor."""
    requested, available = 0.0, capacity - len(rows) * model.rate_min
    for row in rows:
        requested += rates[row] - model.rate_min
    factor = min(available / requested, 1.0)
    for row in rows:
        rates[row] = model.rate_min + (rates[row] - model.rate_min) * factor


@kernel
def step_episode(state: EnergyState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    hall, totals, slot = state.process.hall, state.totals[env_index], state.process.clocks[env_index].slot
    rows = get_env_rows(hall.robot_count, env_index)
    cost, fit = accumulate_costs(state, slot, rows)
    count_reports(state, totals, rows)
    reward = -(cost + state.constraints.fit_penalty * (fit - totals.fit)) / hall.robot_count
    totals.cost, totals.fit = totals.cost + cost, fit
    if state.history.shape[1]:
        entry = state.history[env_index, slot - 1]
        entry.cost, entry.fit = totals.cost, totals.fit
    return reward, slot == hall.horizon, False


@kernel
def accumulate_costs(state: EnergyState, slot: int, rows: range) -> tuple[float, float]:
    """Update each `power_sum`. Return the slot's cost f, and the fit so far (eq. 8, summed over the budgets)."""
    process, radios, cost, fit = state.process, state.radios, 0.0, 0.0
    for row in rows:
        energy, rate = process.channels.energy[row], radios.rate[row]
        cost += compute_slot_cost(state.cost_model, energy, process.robots.urgency[row], rate)
        radios.power_sum[row] += energy * rate
        fit += max(radios.power_sum[row] - slot * state.constraints.budget_mw, 0.0)
    return cost, fit


@kernel
def count_reports(state: EnergyState, totals: Any, rows: range) -> None:
    """Update the sums behind the metrics. A report's number of attempts is geometrically distributed."""
    rate_sum = on_time_sum = attempt_sum = square_sum = 0.0
    for row in rows:
        rate, success = state.radios.rate[row], state.process.channels.success[row]
        attempts = 1 / success
        rate_sum += rate
        on_time_sum += rate * (1 - (1 - success) ** state.constraints.deadline_attempts)
        attempt_sum += rate * attempts
        square_sum += rate * attempts * (2 * attempts - 1)
    totals.rate += rate_sum
    totals.on_time += on_time_sum
    totals.attempts += attempt_sum
    totals.attempts_squared += square_sum


@kernel
def write_observation(state: EnergyState, env_index: int, out: np.ndarray) -> None:
    slot, horizon, d = state.process.clocks[env_index].slot, state.process.hall.horizon, len(out) // 5
    if slot == 0:
        out[:] = 0
        return
    budget, scale = slot * state.constraints.budget_mw, 1 / (0.1 * horizon * state.constraints.budget_mw)
    for i, row in enumerate(get_env_rows(d, env_index)):
        out[i], out[d + i], out[2 * d + i], out[3 * d + i] = get_encoded_conditions(state.observer.encoded, row)
        out[4 * d + i] = min((state.radios.power_sum[row] - budget) * scale, OBSERVATION_BOUND)
    out[5 * d] = slot / horizon


@kernel
def compute_metrics(state: EnergyState, env_index: int) -> tuple[float, ...]:
    totals, slot_count = state.totals[env_index], state.process.clocks[env_index].slot
    constraints, constants = state.constraints, state.metric_constants
    rows = get_env_rows(state.process.hall.robot_count, env_index)
    total_power_sum, max_power_sum = aggregate_power_sums(state.radios.power_sum, rows)
    attempts = totals.attempts / totals.rate
    return (
        (totals.cost + constraints.fit_penalty * totals.fit) / slot_count,
        totals.cost,
        totals.fit,
        total_power_sum * constants.slot_s,
        totals.rate * constants.slot_s,
        totals.on_time / totals.rate,
        constraints.airtime_s * attempts,
        constraints.airtime_s * math.sqrt(max(totals.attempts_squared / totals.rate - attempts**2, 0.0)),
        sum_rows(state.radios.availability_sum, rows) / (slot_count * len(rows)),
        compute_battery_days(constants, max_power_sum / slot_count),
    )


@kernel
def record_step(state: EnergyState, env_index: int, out: Any) -> None:
    record_conditions(state.process, env_index, out)
    if out.slot == 0:
        return
    d, budget_mw = state.process.hall.robot_count, state.constraints.budget_mw
    for i, row in enumerate(get_env_rows(d, env_index)):
        rate, overdraft = state.radios.rate[row], state.radios.power_sum[row] - out.slot * budget_mw
        power_mw, staleness = out.energy[i] * rate, compute_staleness(state.cost_model, rate)
        fit_change = max(overdraft, 0.0) - max(overdraft - (power_mw - budget_mw), 0.0)
        out.rate[i], out.power[i], out.staleness[i], out.overdraft[i] = rate, power_mw, staleness, overdraft
        out.reward_energy -= power_mw / d
        out.reward_staleness -= out.urgency[i] * staleness / d
        out.reward_fit -= state.constraints.fit_penalty * fit_change / d


class RobotEnergy(ConditionsMixin, Simulator[EnergyParams]):
    """Choose each robot's reporting rate x, and then observe the slot's energy per report e and urgency w.

    ## Action
    A number in [-1, 1] for each of the d robots: -1 requests `rate_min` and 1 for `rate_max`, on a logarithmic scale.
    If the rates sum to more than the capacity, their parts above `rate_min` are scaled down to fit.

    ## Observation
    Five blocks of d numbers, then the elapsed fraction of the episode:

    | block | for each robot |
    |---|---|
    | 0 | ln(e / 0.15 mJ) in the last slot |
    | 1 | ln w in that slot |
    | 2, 3 | the same for the means of e and w so far |
    | 4 | the overdraft S = Σ(e·x - b) over a tenth of the episode's budget, at most 30 |

    ## Reward
    -(f + ρ·ΔF) / d, where f = Σ(e·x + w·φ(x)) is the slot's cost and F = Σ max(S, 0) the fit. An episode's return is
    therefore -T·`score` / d.

    ## Start
    Each robot is at a random point of its route, with a new base urgency. The first observation is all zeros.

    ## End
    Slot `horizon` terminates the episode, because the budgets cover exactly that many slots.
    """

    Params = EnergyParams
    dynamics = Dynamics(begin_episode, step_episode, write_observation, compute_metrics, record_step, advance_batch)
    picture = "mtc_envs.robot.rendering:EnergyPicture"
    metrics = (
        Metric("score", "Cost plus `fit_penalty` times fit, per slot", "mW", "lower", headline=True),
        COST,
        Metric("fit", "Energy use above the budget at the end, summed over robots", "mW·slots", "lower", headline=True),
        ENERGY_MJ,
        REPORTS,
        make_per_report_metric("reliability", "Fraction of reports delivered within `deadline_attempts`", "", "higher"),
        make_per_report_metric("latency_s", "Mean time to deliver a report", "s", "lower"),
        Metric("jitter_s", "Standard deviation of that time: the paper's determinism", "s", "lower"),
        AVAILABILITY,
        BATTERY_DAYS,
        Metric("static_regret", "Cost above that of the optimal constant rates", "mW·slots", "lower", headline=True),
        Metric("dynamic_regret", "Cost above that of each slot's optimal rates", "mW·slots", "lower"),
        Metric("periodic_regret", "Cost above that of the optimal rates for each `regret_window`", "mW·slots", "lower"),
    )

    @classmethod
    def spaces(cls, params: EnergyParams) -> tuple[Box, Box]:
        return (
            Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (5 * params.n_robots + 1,), np.float32),
            Box(-1.0, 1.0, (params.n_robots,), np.float32),
        )

    @classmethod
    def get_observation_fields(cls, params: EnergyParams) -> list[ArraySpec]:
        shape = (params.n_robots,)
        return [
            *get_encoded_condition_fields(shape),
            ArraySpec("overdraft", "S over a tenth of the episode's budget, at most 30", shape),
            ArraySpec("progress", "Elapsed fraction of the episode"),
        ]

    @classmethod
    def get_info_fields(cls, params: EnergyParams) -> list[ArraySpec]:
        shape = (params.n_robots,)
        return [
            ArraySpec("reward_energy", "-Σe·x / d"),
            ArraySpec("reward_staleness", "-Σw·φ(x) / d"),
            ArraySpec("reward_fit", "-ρ·ΔF / d"),
            *get_condition_info_fields(params.n_robots),
            ArraySpec("rate", "x: reporting rate after scaling to the capacity, Hz", shape),
            ArraySpec("power", "e·x: radio power, mW", shape),
            ArraySpec("staleness", "φ(x)", shape),
            ArraySpec("overdraft", "S = Σ(e·x - b) over the elapsed slots, mW·slots", shape),
        ]

    @classmethod
    def lane_bytes(cls, params: EnergyParams) -> int:
        regret_bytes = params.horizon * (HISTORY.itemsize + 48 * params.n_robots) if params.regret else 0
        return 256 + params.n_robots * ROBOT_BYTES + regret_bytes

    def allocate(self) -> EnergyState:
        params, row_count = self.params, self.n_lanes * self.params.n_robots
        return EnergyState(
            process=allocate_process(params, self.n_lanes),
            observer=allocate_observer(row_count),
            cost_model=params.cost_model,
            constraints=build_constraints(params),
            metric_constants=build_metric_constants(params),
            radios=allocate_columns(Radios, row_count),
            totals=np.zeros(self.n_lanes, TOTALS),
            history=np.zeros((self.n_lanes, params.horizon if params.regret else 0), HISTORY),
        )

    def get_metrics(self) -> dict[str, np.ndarray]:
        """Add the regrets (eq. 4) only with `regret`, since each one needs a solution in hindsight."""
        metrics, ended_mask, params = super().get_metrics(), self.ended_mask, self.params
        if not params.regret:
            return {name: values for name, values in metrics.items() if name not in REGRETS}
        slot_count = self.state.process.clocks["slot"][ended_mask].max(initial=0)
        if slot_count:
            energy, _, urgency = (values[:, :slot_count] for values in self.get_conditions(ended_mask))
            for name, window in zip(REGRETS, (slot_count, 1, params.regret_window), strict=True):
                optimum = periodic_optimum(energy, urgency, window, params)
                metrics[name][ended_mask] = metrics["cost"][ended_mask] - optimum.cost
        return metrics
