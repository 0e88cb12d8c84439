"""``mtc/RobotBattery-v0``: robots with harvesting batteries choose when to send a packet, and at what power."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from mtc_envs.core.array_specs import ArraySpec
from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.dynamics import Dynamics
from mtc_envs.core.elementary import compute_exp, compute_log, compute_log32
from mtc_envs.core.metrics import Metric
from mtc_envs.core.simulator import TeamSimulator
from mtc_envs.core.streams import Bits, draw_bernoulli, draw_bits, episode_key, stream, uniform
from mtc_envs.robot.columns import ROBOT_BYTES, allocate_columns, get_env_rows, get_rows, select_environments, sum_rows
from mtc_envs.robot.hall import (
    FADING,
    HARVESTING,
    NEPERS_PER_DB,
    ROUTE_ENDS,
    STATUS_CHANGE,
    Hall,
    MarkovChain,
    Robots,
    Routes,
    advance_robots,
    allocate_robots,
    build_hall,
    compute_attempt_energy,
    generate_routes,
    make_chain,
    reset_robots,
    set_route,
    step_chain,
    update_robots,
)
from mtc_envs.robot.packets import (
    AgeModel,
    Link,
    build_age_model,
    build_link,
    compute_age_cost,
    compute_age_staleness,
    compute_next_age,
    compute_threshold_mw,
    decode_bandwidth_weight,
    decode_power,
)
from mtc_envs.robot.parameters import MAX_AGE_SLOTS, BatteryParams

# The indices in one robot's observation, and in its action.
BATTERY, AGE, LOSS, MEAN_LOSS, LOG_URGENCY, IS_HARVESTING, ROBOT_OBSERVATION_SIZE = range(7)
SEND, POWER, BANDWIDTH = range(3)
REFERENCE_LOSS_DB, LOSS_SCALE_DB = 80.0, 10.0
_MAX_OBSERVED_LOSS = 100.0

CLOCK = np.dtype([("key", np.uint64), ("slot", np.int64)], align=True)
TOTALS = np.dtype(
    [
        *((name, float) for name in ("cost", "spent_mj", "overflow_mj")),
        *((name, np.int64) for name in ("age", "peak_age", "violations", "packets", "deliveries", "empty_slots")),
    ],
    align=True,
)
HISTORY = np.dtype(
    [("battery_mj", np.float32), ("tx_mw", np.float32), ("age", np.int16), ("is_harvesting", bool)], align=True
)
# What no action affects. A packet sent alone on the whole band is delivered if its power is at least `required_mw`.
CONDITIONS = np.dtype(
    [("required_mw", float), ("urgency", float), ("is_harvesting", bool), ("has_changed", bool)], align=True
)


class Battery(NamedTuple):
    capacity_mj: float
    harvest_mj: float  # in a slot in which the harvester is on
    harvest_chain: MarkovChain


class Surroundings(NamedTuple):
    """Columns of what no action affects, besides the hall's `Robots`."""

    channel_gain: np.ndarray  # the power gain in the last slot, with Rayleigh fading
    log_loss_sum: np.ndarray
    log_urgency: np.ndarray
    is_harvesting: np.ndarray
    has_changed: np.ndarray  # whether the robot's status changed in the last slot


class Radios(NamedTuple):
    """Columns of the charge and the age, and of the last slot's values."""

    battery_mj: np.ndarray
    age: np.ndarray
    tx_mw: np.ndarray
    spent_mj: np.ndarray
    bandwidth_weight: np.ndarray
    overflow_mj: np.ndarray
    cost: np.ndarray
    is_delivered: np.ndarray


class BatteryState(NamedTuple):
    hall: Hall
    link: Link
    age_model: AgeModel
    battery: Battery
    hall_m: tuple[float, float]
    has_fixed_routes: bool
    has_bandwidth_action: bool
    routes: Routes
    robots: Robots
    surroundings: Surroundings
    radios: Radios
    clocks: np.ndarray  # (num_envs,) of CLOCK
    totals: np.ndarray  # (num_envs,) of TOTALS
    history: np.ndarray  # (num_envs, slots, robots) of HISTORY; no slots unless `history`


@kernel
def begin_episode(state: BatteryState, env_index: int, seed: Bits, episode: int) -> None:
    key, radios, totals = episode_key(seed, episode), state.radios, state.totals[env_index]
    rows = get_env_rows(state.hall.robot_count, env_index)
    if not state.has_fixed_routes:
        draw_routes(state, key, rows)
    reset_conditions(state, env_index, key)
    for row in rows:
        radios.battery_mj[row], radios.age[row], radios.is_delivered[row] = state.battery.capacity_mj / 2, 1, False
        radios.tx_mw[row] = radios.spent_mj[row] = radios.bandwidth_weight[row] = 0.0
        radios.overflow_mj[row] = radios.cost[row] = 0.0
    totals.cost = totals.spent_mj = totals.overflow_mj = 0.0
    totals.age = totals.peak_age = totals.violations = totals.packets = totals.deliveries = totals.empty_slots = 0


@kernel
def draw_routes(state: BatteryState, key: Bits, rows: range) -> None:
    source, (length_m, width_m) = stream(key, 0, ROUTE_ENDS), state.hall_m
    for i, row in enumerate(rows):
        start_x, end_x = uniform(draw_bits(source, 4 * i)) - 0.5, uniform(draw_bits(source, 4 * i + 1)) - 0.5
        start_y, end_y = uniform(draw_bits(source, 4 * i + 2)) - 0.5, uniform(draw_bits(source, 4 * i + 3)) - 0.5
        set_route(
            state.hall, state.routes, row, start_x * length_m, start_y * width_m, end_x * length_m, end_y * width_m
        )


@kernel
def reset_conditions(state: BatteryState, env_index: int, key: Bits) -> None:
    """Draw the initial hall and harvesters."""
    clock, robots, surroundings = state.clocks[env_index], state.robots, state.surroundings
    rows, harvests = get_env_rows(state.hall.robot_count, env_index), stream(key, 0, HARVESTING)
    clock.key, clock.slot = key, 0
    reset_robots(state.hall, robots, env_index, key)
    update_robots(state.hall, state.routes, robots, rows)
    for i, row in enumerate(rows):
        surroundings.log_loss_sum[row], surroundings.has_changed[row] = robots.log_loss[row], False
        surroundings.log_urgency[row] = compute_log32(np.float32(robots.urgency[row]))
        surroundings.is_harvesting[row] = draw_bernoulli(draw_bits(harvests, i), state.battery.harvest_chain.initial)


@kernel
def advance_batch(state: BatteryState, start: int, stop: int, actions: np.ndarray) -> None:
    """Set each robot's `tx_mw` to the requested power, and advance the conditions."""
    rows, tx_mw = get_rows(state.hall.robot_count, start, stop), state.radios.tx_mw
    for i, row in enumerate(rows):  # apart from the next loop, since strided loads are not vectorised
        tx_mw[row] = actions[i * (2 + state.has_bandwidth_action) + POWER]
    for row in rows:
        tx_mw[row] = decode_power(state.link, tx_mw[row])
    advance_conditions(state, start, stop)


@kernel
def advance_conditions(state: BatteryState, start: int, stop: int) -> None:
    """Advance the hall, the fading, the harvesters and the robots' status by one slot."""
    robots, surroundings, change_prob = state.robots, state.surroundings, state.age_model.change_prob
    gains, is_harvesting, d = surroundings.channel_gain, surroundings.is_harvesting, state.hall.robot_count
    for env_index in range(start, stop):
        clock = state.clocks[env_index]
        clock.slot += 1
        harvests, changes = stream(clock.key, clock.slot, HARVESTING), stream(clock.key, clock.slot, STATUS_CHANGE)
        fading = stream(clock.key, clock.slot, FADING)
        for i, row in enumerate(get_env_rows(d, env_index)):
            is_harvesting[row] = step_chain(state.battery.harvest_chain, is_harvesting[row], draw_bits(harvests, i))
            surroundings.has_changed[row] = change_prob == 1 or uniform(draw_bits(changes, i)) < change_prob
            gains[row] = 1 - uniform(draw_bits(fading, i))
    advance_robots(state.hall, state.routes, robots, state.clocks, start, stop)
    for row in get_rows(d, start, stop):
        gains[row] = -compute_log(gains[row]) * compute_exp(-robots.log_loss[row])
    for row in get_rows(d, start, stop):
        surroundings.log_loss_sum[row] += robots.log_loss[row]
        surroundings.log_urgency[row] = compute_log32(np.float32(robots.urgency[row]))


@kernel
def step_episode(state: BatteryState, env_index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    radios, totals, slot = state.radios, state.totals[env_index], state.clocks[env_index].slot
    rows = get_env_rows(state.hall.robot_count, env_index)
    deliver_packets(state, select_senders(state, action, rows), rows)
    update_batteries(state, totals, rows)
    cost = update_ages(state, totals, rows)
    if state.history.shape[1]:
        for i, row in enumerate(rows):
            entry = state.history[env_index, slot - 1, i]
            entry.battery_mj, entry.tx_mw = radios.battery_mj[row], radios.tx_mw[row]
            entry.age, entry.is_harvesting = radios.age[row], state.surroundings.is_harvesting[row]
    return -cost / len(rows), False, slot == state.hall.horizon


@kernel
def select_senders(state: BatteryState, action: np.ndarray, rows: range) -> float:
    """Set each robot's power, energy and bandwidth weight, which are zero if it is silent. Return the weights' sum."""
    radios, action_size, total_weight = state.radios, 2 + state.has_bandwidth_action, 0.0
    for i, row in enumerate(rows):
        energy_mj = compute_attempt_energy(state.link.energy_model, radios.tx_mw[row])
        is_sent = (action[i * action_size + SEND] > 0) & (energy_mj <= radios.battery_mj[row])
        weight = decode_bandwidth_weight(action[i * action_size + BANDWIDTH]) if state.has_bandwidth_action else 1.0
        radios.tx_mw[row] *= is_sent
        radios.spent_mj[row], radios.bandwidth_weight[row] = is_sent * energy_mj, is_sent * weight
        total_weight += is_sent * weight
    return total_weight


@kernel
def deliver_packets(state: BatteryState, total_weight: float, rows: range) -> None:
    radios, hz_per_weight = state.radios, len(rows) * state.link.bandwidth_per_robot_hz / total_weight
    threshold_mw = compute_threshold_mw(state.link, hz_per_weight) if total_weight > 0 else 0.0
    for row in rows:
        tx_mw = radios.tx_mw[row]
        if state.has_bandwidth_action and tx_mw > 0:
            threshold_mw = compute_threshold_mw(state.link, hz_per_weight * radios.bandwidth_weight[row])
        radios.is_delivered[row] = (tx_mw > 0) & (tx_mw * state.surroundings.channel_gain[row] >= threshold_mw)


@kernel
def update_batteries(state: BatteryState, totals: Any, rows: range) -> None:
    radios, min_energy_mj = state.radios, compute_attempt_energy(state.link.energy_model, state.link.tx_min_mw)
    for row in rows:
        harvest_mj = state.battery.harvest_mj * state.surroundings.is_harvesting[row]
        charge_mj = radios.battery_mj[row] - radios.spent_mj[row] + harvest_mj
        radios.battery_mj[row] = min(charge_mj, state.battery.capacity_mj)
        radios.overflow_mj[row] = charge_mj - radios.battery_mj[row]
        totals.spent_mj += radios.spent_mj[row]
        totals.overflow_mj += radios.overflow_mj[row]
        totals.packets += radios.tx_mw[row] > 0
        totals.empty_slots += radios.battery_mj[row] < min_energy_mj


@kernel
def update_ages(state: BatteryState, totals: Any, rows: range) -> float:
    """Update each robot's age and cost, and return the sum of the costs."""
    model, radios, cost = state.age_model, state.radios, 0.0
    for row in rows:
        age, is_delivered = radios.age[row], radios.is_delivered[row]
        totals.deliveries += is_delivered
        totals.peak_age += is_delivered * age
        radios.age[row] = age = compute_next_age(model, age, is_delivered, state.surroundings.has_changed[row])
        radios.cost[row] = compute_age_cost(model, state.robots.urgency[row], age)
        totals.age += age
        totals.violations += age > model.max_age
        cost += radios.cost[row]
    totals.cost += cost
    return cost


@kernel
def encode_loss(log_loss: float) -> float:
    value = log_loss * (1 / (NEPERS_PER_DB * LOSS_SCALE_DB)) - REFERENCE_LOSS_DB / LOSS_SCALE_DB
    return min(max(value, -_MAX_OBSERVED_LOSS), _MAX_OBSERVED_LOSS)


@kernel
def decode_log_loss(value: Any) -> Any:
    """Return the natural logarithm of a loss from its entry in an observation."""
    return NEPERS_PER_DB * (REFERENCE_LOSS_DB + LOSS_SCALE_DB * value)


@kernel
def write_observation(state: BatteryState, env_index: int, out: np.ndarray) -> None:
    radios, surroundings, per_sample = state.radios, state.surroundings, 1 / (state.clocks[env_index].slot + 1)
    for i, row in enumerate(get_env_rows(state.hall.robot_count, env_index)):
        part = out[i * ROBOT_OBSERVATION_SIZE :]
        part[BATTERY] = radios.battery_mj[row] / state.battery.capacity_mj
        part[AGE] = radios.age[row] / state.age_model.max_age
        part[LOSS] = encode_loss(state.robots.log_loss[row])
        part[MEAN_LOSS] = encode_loss(surroundings.log_loss_sum[row] * per_sample)
        part[LOG_URGENCY], part[IS_HARVESTING] = surroundings.log_urgency[row], surroundings.is_harvesting[row]


@kernel
def compute_metrics(state: BatteryState, env_index: int) -> tuple[float, ...]:
    totals, sample_count = state.totals[env_index], state.clocks[env_index].slot * state.hall.robot_count
    return (
        totals.cost / sample_count,
        totals.age / sample_count,
        totals.peak_age / totals.deliveries,
        1 - totals.violations / sample_count,
        totals.deliveries / totals.packets,
        float(totals.packets),
        float(totals.deliveries),
        totals.spent_mj,
        totals.overflow_mj,
        totals.empty_slots / sample_count,
    )


@kernel
def record_step(state: BatteryState, env_index: int, out: Any) -> None:
    robots, radios, d = state.robots, state.radios, state.hall.robot_count
    rows = get_env_rows(d, env_index)
    out.slot = state.clocks[env_index].slot
    for i, row in enumerate(rows):
        out.battery_mj[i], out.age[i], out.urgency[i] = radios.battery_mj[row], radios.age[row], robots.urgency[row]
        out.loss_db[i], out.agent_rewards[i] = robots.log_loss[row] / NEPERS_PER_DB, -radios.cost[row]
        out.sent[i], out.delivered[i], out.tx_mw[i] = radios.tx_mw[row] > 0, radios.is_delivered[row], radios.tx_mw[row]
        out.spent_mj[i], out.overflow_mj[i] = radios.spent_mj[row], radios.overflow_mj[row]
    if out.slot == 0:
        return
    total_weight = sum_rows(radios.bandwidth_weight, rows)
    khz_per_weight = d * state.link.bandwidth_per_robot_hz / (1000 * total_weight) if total_weight else 0.0
    staleness_cost = violation_count = 0.0
    for i, row in enumerate(rows):
        out.bandwidth_khz[i] = khz_per_weight * radios.bandwidth_weight[row]
        out.harvest_mj[i] = state.battery.harvest_mj * state.surroundings.is_harvesting[row]
        staleness_cost += robots.urgency[row] * compute_age_staleness(state.age_model, radios.age[row])
        violation_count += radios.age[row] > state.age_model.max_age
    out.reward_staleness = -staleness_cost / d
    out.reward_violation = -state.age_model.violation_cost * violation_count / d


@compiled
def _unroll_conditions(state: BatteryState, out: np.ndarray) -> None:
    """Write the episode of a batch of one into `out`, shape (robots, slots)."""
    surroundings, d = state.surroundings, state.hall.robot_count
    env_index = len(state.clocks) - 1  # a literal 0 would recompile the kernels for that constant
    threshold_mw = compute_threshold_mw(state.link, d * state.link.bandwidth_per_robot_hz)
    reset_conditions(state, env_index, state.clocks[0].key)
    for t in range(out.shape[1]):
        advance_conditions(state, env_index, env_index + 1)
        for i, entry in enumerate(out[:, t]):
            entry.required_mw, entry.urgency = threshold_mw / surroundings.channel_gain[i], state.robots.urgency[i]
            entry.is_harvesting, entry.has_changed = surroundings.is_harvesting[i], surroundings.has_changed[i]


def _pool_peak_age(rows: Any) -> tuple[Any, Any]:
    return np.nan_to_num(rows["peak_age"]) * rows["deliveries"], rows["deliveries"]


class RobotBattery(TeamSimulator[BatteryParams]):
    """Keep the robots' status fresh at the access point, on harvested energy and a shared band.

    ``gym.make`` gives one controller all the robots, with their observations and actions concatenated. In
    ``mtc_envs.parallel_env`` each robot is an agent.

    ## Action
    Numbers in [-1, 1] for each robot. A robot whose battery holds less than the packet's energy stays silent.

    | index | meaning |
    |---|---|
    | 0 | send a packet if positive |
    | 1 | transmit power: -1 is `tx_min_dbm` and 1 is `tx_max_dbm` |
    | 2 | only with `bandwidth_action`: the senders divide the band in proportion to 10 to this power |

    ## Observation
    Six numbers for each robot:

    | index | meaning |
    |---|---|
    | 0 | battery charge over `battery_mj` |
    | 1 | age over `max_age_slots` |
    | 2, 3 | (loss - 80 dB) / 10 dB, for the last slot and for the mean so far |
    | 4 | ln urgency |
    | 5 | 1 if it harvested in the last slot |

    ## Reward
    A robot gets minus its cost: urgency × age / 5 (with `voi`, × (age / 5)²), plus `violation_cost` if its age exceeds
    `max_age_slots`. The single controller gets the mean over the robots.

    ## Start
    Each robot has a new route, half a battery and an age of 1.

    ## End
    Slot `horizon` truncates the episode.
    """

    Params = BatteryParams
    dynamics = Dynamics(begin_episode, step_episode, write_observation, compute_metrics, record_step, advance_batch)
    picture = "mtc_envs.robot.rendering:BatteryPicture"
    agent_name = "robot"
    metrics = (
        Metric("score", "Mean cost of a robot in a slot", "", "lower", headline=True),
        Metric("mean_age", "Mean age of a robot's status", "slots", "lower", headline=True),
        Metric("peak_age", "Mean age just before a delivery", "slots", "lower", _pool_peak_age),
        Metric("availability", "Fraction of slots with an age within `max_age_slots`", "", "higher", headline=True),
        Metric(
            "delivery_rate",
            "Fraction of packets that are delivered",
            better="higher",
            pool=lambda rows: (rows["deliveries"], rows["packets"]),
        ),
        Metric("packets", "Number of packets that all robots send"),
        Metric("deliveries", "Number of those that are delivered"),
        Metric("energy_mj", "Radio energy of all robots over the episode", "mJ"),
        Metric("overflow_mj", "Harvested energy that is lost to full batteries", "mJ", "lower"),
        Metric("empty_fraction", "Fraction of slots after which a battery is too low for any packet", "", "lower"),
    )

    @classmethod
    def spaces(cls, params: BatteryParams) -> tuple[Box, Box]:
        return _make_spaces(params, params.n_robots)

    @classmethod
    def agent_spaces(cls, params: BatteryParams) -> tuple[Box, Box]:
        return _make_spaces(params, 1)

    @classmethod
    def get_observation_fields(cls, params: BatteryParams) -> list[ArraySpec]:
        return [
            ArraySpec("battery", "Charge over `battery_mj`"),
            ArraySpec("age", "Age over `max_age_slots`"),
            ArraySpec("loss", "(loss - 80 dB) / 10 dB in the last slot, without fading"),
            ArraySpec("mean_loss", "The same for the mean loss in dB so far"),
            ArraySpec("log_urgency", "ln urgency"),
            ArraySpec("harvesting", "1 if the harvester was on in the last slot"),
        ]

    @classmethod
    def get_info_fields(cls, params: BatteryParams) -> list[ArraySpec]:
        shape = (params.n_robots,)
        return [
            ArraySpec("reward_staleness", "Minus the robots' mean of urgency × staleness"),
            ArraySpec("reward_violation", "Minus `violation_cost` × the fraction of robots over `max_age_slots`"),
            ArraySpec("agent_rewards", "Minus each robot's cost", shape),
            ArraySpec("slot", "Number of elapsed slots", (), np.int64),
            ArraySpec("sent", "1 if the robot sent a packet", shape, np.int8),
            ArraySpec("delivered", "1 if the packet was delivered", shape, np.int8),
            ArraySpec("tx_mw", "Transmit power, mW; 0 if silent", shape),
            ArraySpec("bandwidth_khz", "The robot's part of the band, kHz; 0 if silent", shape),
            ArraySpec("loss_db", "Loss without fading, dB", shape),
            ArraySpec("spent_mj", "Energy of the packet, mJ", shape),
            ArraySpec("harvest_mj", "Harvested energy, overflow included, mJ", shape),
            ArraySpec("overflow_mj", "Energy lost to a full battery, mJ", shape),
            ArraySpec("battery_mj", "Charge at the end of the slot, mJ", shape),
            ArraySpec("age", "Age at the end of the slot, slots", shape, np.int64),
            ArraySpec("urgency", "Weight of the robot's staleness", shape),
        ]

    @classmethod
    def lane_bytes(cls, params: BatteryParams) -> int:
        history_bytes = 4 * params.horizon * HISTORY.itemsize if params.history else 0  # with its aggregation
        return 256 + params.n_robots * (ROBOT_BYTES + history_bytes)

    def allocate(self) -> BatteryState:
        params, hall, row_count = self.params, build_hall(self.params), self.n_lanes * self.params.n_robots
        if params.layout_seed is None:
            routes = allocate_columns(Routes, row_count)
        else:
            routes = generate_routes(params, hall, params.layout_seed, self.n_lanes)
        harvest_chain = make_chain(params.harvest_prob, params.harvest_persistence * (params.dynamics != "stationary"))
        return BatteryState(
            hall=hall,
            link=build_link(params),
            age_model=build_age_model(params),
            battery=Battery(params.battery_mj, params.harvest_mw * params.slot_s, harvest_chain),
            hall_m=params.hall_m,
            has_fixed_routes=params.layout_seed is not None,
            has_bandwidth_action=params.bandwidth_action,
            routes=routes,
            robots=allocate_robots(row_count),
            surroundings=allocate_columns(
                Surroundings, row_count, log_urgency=np.float32, is_harvesting=bool, has_changed=bool
            ),
            radios=allocate_columns(Radios, row_count, age=np.int64, is_delivered=bool),
            clocks=np.zeros(self.n_lanes, CLOCK),
            totals=np.zeros(self.n_lanes, TOTALS),
            history=np.zeros((self.n_lanes, params.horizon * params.history, params.n_robots), HISTORY),
        )

    def agent_rewards(self) -> np.ndarray:
        return -self.state.radios.cost.reshape(self.n_lanes, -1)

    def get_conditions(self, env_index: int, slot_count: int) -> np.ndarray:
        """Return the CONDITIONS of an episode's first `slot_count` slots, past or future, shape (robots, slots)."""
        self.require_episode()
        state, d = self.state, self.params.n_robots
        copies = {
            name: select_environments(getattr(state, name), d, env_index)
            for name in ("routes", "robots", "surroundings")
        }
        conditions = np.zeros((d, slot_count), CONDITIONS)
        _unroll_conditions(state._replace(clocks=state.clocks[[env_index]], **copies), conditions)
        return conditions


def _make_spaces(params: BatteryParams, n_robots: int) -> tuple[Box, Box]:
    low = np.array([0, 0, -_MAX_OBSERVED_LOSS, -_MAX_OBSERVED_LOSS, -30, 0], np.float32)
    high = np.array([1, MAX_AGE_SLOTS, _MAX_OBSERVED_LOSS, _MAX_OBSERVED_LOSS, 30, 1], np.float32)
    action_space = Box(-1.0, 1.0, (n_robots * params.robot_action_size,), np.float32)
    return Box(np.tile(low, n_robots), np.tile(high, n_robots)), action_space
