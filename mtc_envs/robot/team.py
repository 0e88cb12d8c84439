"""``mtc/RobotTeam-v0``: each robot picks its own rate, and its reports collide with the others' (the paper's IV-C)."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import kernel
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import TeamSimulator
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
from mtc_envs.robot.contention import (
    compute_clear_probability,
    compute_delivery_probability,
    compute_mean_attempts,
    compute_robot_cost,
)
from mtc_envs.robot.costs import CostModel, decode_rate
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
from mtc_envs.robot.parameters import TeamParams

TOTALS = np.dtype([(name, float) for name in ("cost", "rate", "collision_rate")], align=True)
LOG_ENERGY, LOG_URGENCY, LOG_MEAN_ENERGY, LOG_MEAN_URGENCY, COLLISION_PROB, PROGRESS, ROBOT_OBSERVATION_SIZE = range(7)


class Radios(NamedTuple):
    """Columns of the last slot's values, and of sums over the elapsed slots."""

    rate: np.ndarray  # x
    total_rate: np.ndarray  # Σx in the robot's environment
    clear_prob: np.ndarray  # 1 - c
    cost: np.ndarray  # fᵢ
    power_sum: np.ndarray
    availability_sum: np.ndarray


class TeamState(NamedTuple):
    process: ConditionProcess
    observer: ConditionObserver
    cost_model: CostModel
    window_s: float
    metric_constants: MetricConstants
    radios: Radios
    totals: np.ndarray  # (num_envs,) of TOTALS


@kernel
def begin_episode(state: TeamState, env_index: int, seed: Bits, episode: int) -> None:
    rows, totals = get_env_rows(state.process.hall.robot_count, env_index), state.totals[env_index]
    reset_process(state.process, env_index, episode_key(seed, episode))
    clear_rows(state.observer.sums, rows)
    clear_rows(state.radios, rows)
    for row in rows:
        state.radios.clear_prob[row] = 1.0
    totals.cost = totals.rate = totals.collision_rate = 0.0


@kernel
def advance_batch(state: TeamState, start: int, stop: int, actions: np.ndarray) -> None:
    """Set the rates, advance the conditions, and compute each robot's cost."""
    model, radios, d = state.cost_model, state.radios, state.process.hall.robot_count
    energy, urgency, rows = state.process.channels.energy, state.process.robots.urgency, get_rows(d, start, stop)
    for i, row in enumerate(rows):
        radios.rate[row] = decode_rate(model, actions[i])
    for env_index in range(start, stop):
        total_rate = sum_rows(radios.rate, get_env_rows(d, env_index))
        state.totals[env_index].rate += total_rate
        for row in get_env_rows(d, env_index):
            radios.total_rate[row] = total_rate
    for row in rows:
        radios.clear_prob[row] = compute_clear_probability(state.window_s, radios.total_rate[row], radios.rate[row])
    advance_process(state.process, start, stop)
    observe_conditions(state.observer, energy, urgency, rows)
    for row in rows:
        rate, clear_prob = radios.rate[row], radios.clear_prob[row]
        radios.cost[row] = compute_robot_cost(model, energy[row], urgency[row], rate, clear_prob)
        radios.power_sum[row] += energy[row] * rate * compute_mean_attempts(clear_prob)
    for row in rows:
        delivered_rate = radios.rate[row] * compute_delivery_probability(radios.clear_prob[row])
        radios.availability_sum[row] += compute_availability(state.metric_constants, delivered_rate)


@kernel
def step_episode(state: TeamState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    hall, radios, totals = state.process.hall, state.radios, state.totals[env_index]
    cost = collision_rate = 0.0
    for row in get_env_rows(hall.robot_count, env_index):
        cost += radios.cost[row]
        collision_rate += radios.rate[row] * (1 - radios.clear_prob[row])
    totals.cost += cost
    totals.collision_rate += collision_rate
    return -cost / hall.robot_count, state.process.clocks[env_index].slot == hall.horizon, False


@kernel
def write_observation(state: TeamState, env_index: int, out: np.ndarray) -> None:
    hall, slot, encoded = state.process.hall, state.process.clocks[env_index].slot, state.observer.encoded
    if slot == 0:
        out[:] = 0
        return
    for i, row in enumerate(get_env_rows(hall.robot_count, env_index)):
        part = out[i * ROBOT_OBSERVATION_SIZE :]
        part[LOG_ENERGY], part[LOG_URGENCY], part[LOG_MEAN_ENERGY], part[LOG_MEAN_URGENCY] = get_encoded_conditions(
            encoded, row
        )
        part[COLLISION_PROB], part[PROGRESS] = 1 - state.radios.clear_prob[row], slot / hall.horizon


@kernel
def compute_metrics(state: TeamState, env_index: int) -> tuple[float, ...]:
    totals, slot_count = state.totals[env_index], state.process.clocks[env_index].slot
    rows = get_env_rows(state.process.hall.robot_count, env_index)
    total_power_sum, max_power_sum = aggregate_power_sums(state.radios.power_sum, rows)
    return (
        totals.cost / slot_count,
        totals.cost,
        totals.rate / (slot_count * len(rows)),
        totals.collision_rate / totals.rate,
        total_power_sum * state.metric_constants.slot_s,
        totals.rate * state.metric_constants.slot_s,
        sum_rows(state.radios.availability_sum, rows) / (slot_count * len(rows)),
        compute_battery_days(state.metric_constants, max_power_sum / slot_count),
    )


@kernel
def record_step(state: TeamState, env_index: int, out: Any) -> None:
    record_conditions(state.process, env_index, out)
    if out.slot == 0:
        return
    radios, d = state.radios, state.process.hall.robot_count
    for i, row in enumerate(get_env_rows(d, env_index)):
        rate, clear_prob, cost = radios.rate[row], radios.clear_prob[row], radios.cost[row]
        power_mw = out.energy[i] * rate * compute_mean_attempts(clear_prob)
        out.rate[i], out.collision_prob[i], out.power[i] = rate, 1 - clear_prob, power_mw
        out.staleness[i], out.agent_rewards[i] = (cost - power_mw) / out.urgency[i], -cost
        out.reward_energy -= power_mw / d
        out.reward_staleness -= (cost - power_mw) / d


class RobotTeam(ConditionsMixin, TeamSimulator[TeamParams]):
    """The robots of ``mtc/RobotEnergy-v0``, limited by collisions instead of a capacity and budgets.

    ``gym.make`` gives one controller all the robots, with their observations and actions concatenated. In
    ``mtc_envs.parallel_env`` each robot is an agent.

    ## Action
    A number in [-1, 1] for each robot: -1 is `rate_min` and 1 is `rate_max`, on a logarithmic scale.

    ## Observation
    Six numbers for each robot:

    | index | meaning |
    |---|---|
    | 0, 1 | ln(e / 0.15 mJ) and ln w in the last slot |
    | 2, 3 | the same for the means of e and w so far |
    | 4 | c: the probability that its attempts collided in that slot |
    | 5 | the elapsed fraction of the episode |

    ## Reward
    A robot gets -fᵢ, where fᵢ = e·x(1 + c) + w·φ(x(1 - c²)) and c = 1 - exp(-v·Σ others' x): a collided attempt is
    retried once. The single controller gets the mean over the robots.

    ## Start
    Each robot is at a random point of its route, with a new base urgency. The first observation is all zeros.

    ## End
    Slot `horizon` terminates the episode.
    """

    Params = TeamParams
    dynamics = Dynamics(begin_episode, step_episode, write_observation, compute_metrics, record_step, advance_batch)
    picture = "mtc_envs.robot.rendering:TeamPicture"
    agent_name = "robot"
    metrics = (
        Metric("score", "All robots' cost per slot", "mW", "lower", headline=True),
        COST,
        Metric("rate_hz", "Mean reporting rate of a robot", "Hz", headline=True),
        make_per_report_metric("collision_rate", "Fraction of first attempts that collide", "", "lower", headline=True),
        ENERGY_MJ,
        REPORTS,
        AVAILABILITY,
        BATTERY_DAYS,
    )

    @classmethod
    def spaces(cls, params: TeamParams) -> tuple[Box, Box]:
        return _make_spaces(params.n_robots)

    @classmethod
    def agent_spaces(cls, params: TeamParams) -> tuple[Box, Box]:
        return _make_spaces(1)

    @classmethod
    def get_observation_fields(cls, params: TeamParams) -> list[ArraySpec]:
        return [
            *get_encoded_condition_fields(()),
            ArraySpec("collision_prob", "c in the last slot"),
            ArraySpec("progress", "Elapsed fraction of the episode"),
        ]

    @classmethod
    def get_info_fields(cls, params: TeamParams) -> list[ArraySpec]:
        shape = (params.n_robots,)
        return [
            ArraySpec("reward_energy", "-Σe·x(1 + c) / d"),
            ArraySpec("reward_staleness", "-Σw·φ(x(1 - c²)) / d"),
            ArraySpec("agent_rewards", "-fᵢ: each robot's reward", shape),
            *get_condition_info_fields(params.n_robots),
            ArraySpec("rate", "x: reporting rate, Hz", shape),
            ArraySpec("collision_prob", "c: probability that an attempt collides", shape),
            ArraySpec("power", "e·x(1 + c): radio power, mW", shape),
            ArraySpec("staleness", "φ(x(1 - c²))", shape),
        ]

    @classmethod
    def lane_bytes(cls, params: TeamParams) -> int:
        return 256 + params.n_robots * ROBOT_BYTES

    def allocate(self) -> TeamState:
        params, row_count = self.params, self.n_lanes * self.params.n_robots
        return TeamState(
            process=allocate_process(params, self.n_lanes),
            observer=allocate_observer(row_count),
            cost_model=params.cost_model,
            window_s=params.collision_window_s,
            metric_constants=build_metric_constants(params),
            radios=allocate_columns(Radios, row_count),
            totals=np.zeros(self.n_lanes, TOTALS),
        )

    def agent_rewards(self) -> np.ndarray:
        return -self.state.radios.cost.reshape(self.n_lanes, -1)


def _make_spaces(n_robots: int) -> tuple[Box, Box]:
    return (
        Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (n_robots * ROBOT_OBSERVATION_SIZE,), np.float32),
        Box(-1.0, 1.0, (n_robots,), np.float32),
    )
