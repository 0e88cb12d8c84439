"""The hall of every robot environment: mobility, path loss, shadowing, blockage and urgency. No action affects it."""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.elementary import compute_log
from mtc_envs.core.streams import Bits, draw_bernoulli, draw_bits, draw_normal, encode_probability, stream, uniform
from mtc_envs.robot.columns import allocate_columns, get_env_rows, get_rows
from mtc_envs.robot.parameters import HallParams

# The random streams of all robot environments.
PHASE, BASE_URGENCY, SHADOW, BLOCKED, URGENT, TRACE_WINDOW, ROUTE_ENDS, HARVESTING, STATUS_CHANGE, FADING = range(10)

NEPERS_PER_DB = math.log(10) / 10


class Routes(NamedTuple):
    """Columns of the routes, each from an end A to an end B and back."""

    x: np.ndarray  # of A, relative to the access point
    y: np.ndarray
    dx: np.ndarray  # B - A
    dy: np.ndarray
    phase_step: np.ndarray  # the phase increment of one slot


class Robots(NamedTuple):
    """Columns of the robots' state in the hall."""

    phase: np.ndarray
    shadow_db: np.ndarray
    shadow_bits: np.ndarray  # the random bits of the last innovation
    log_loss: np.ndarray  # the natural logarithm of the loss, without fading
    base_urgency: np.ndarray
    urgency: np.ndarray
    is_blocked: np.ndarray
    is_urgent: np.ndarray


def allocate_robots(row_count: int) -> Robots:
    return allocate_columns(Robots, row_count, shadow_bits=np.uint64, is_blocked=bool, is_urgent=bool)


class MarkovChain(NamedTuple):
    """A two-state Markov chain, as the `encode_probability` of the on state: initially, after off, and after on."""

    initial: int
    after_off: int
    after_on: int


class Hall(NamedTuple):
    """`HallParams` as kernel constants."""

    robot_count: int
    horizon: int
    step_m: float  # the distance that a robot moves in a slot
    height_difference_m: float
    loss_at_1m_db: float
    shadow_db: float
    shadow_correlation: float
    shadow_innovation_db: float
    block_db: float
    blockage_chain: MarkovChain
    urgency_chain: MarkovChain
    urgency_low: float
    urgency_high: float
    urgent_factor: float


def build_hall(params: HallParams) -> Hall:
    is_moving = params.dynamics != "stationary"
    step_m = params.speed_mps * params.slot_s * is_moving
    shadow_correlation = math.exp(-step_m / params.shadow_corr_m) * is_moving
    urgency_chain = make_chain(params.urgent_prob, params.urgent_persistence * is_moving)
    if params.dynamics == "adversarial":
        urgency_chain = urgency_chain._replace(after_off=encode_probability(1), after_on=encode_probability(0))
    return Hall(
        robot_count=params.n_robots,
        horizon=params.horizon,
        step_m=step_m,
        height_difference_m=params.ap_height_m - params.robot_height_m,
        loss_at_1m_db=33.63 + 20 * math.log10(params.carrier_ghz),
        shadow_db=params.shadow_db,
        shadow_correlation=shadow_correlation,
        shadow_innovation_db=math.sqrt(1 - shadow_correlation**2) * params.shadow_db,
        block_db=params.block_db,
        blockage_chain=make_chain(params.block_prob, params.block_persistence * is_moving),
        urgency_chain=urgency_chain,
        urgency_low=params.urgency_range[0],
        urgency_high=params.urgency_range[1],
        urgent_factor=params.urgent_factor,
    )


def make_chain(probability: float, persistence: float) -> MarkovChain:
    """Return the stationary chain that is on with `probability`, and whose lag-1 correlation is `persistence`."""
    after_off = (1 - persistence) * probability
    return MarkovChain(*map(encode_probability, (probability, after_off, persistence + after_off)))


def generate_routes(params: HallParams, hall: Hall, layout_seed: int, num_envs: int) -> Routes:
    """Return a route for each robot, between two uniformly random points. All environments have the same routes."""
    ends = (np.random.default_rng(layout_seed).random((params.n_robots, 2, 2)) - 0.5) * params.hall_m
    routes = allocate_columns(Routes, params.n_robots)
    set_route(hall, routes, slice(None), *ends.reshape(-1, 4).T)
    return Routes(*(np.tile(column, num_envs) for column in routes))


@kernel
def set_route(hall: Hall, routes: Routes, row: Any, start_x: Any, start_y: Any, end_x: Any, end_y: Any) -> None:
    routes.x[row], routes.y[row], routes.dx[row], routes.dy[row] = start_x, start_y, end_x - start_x, end_y - start_y
    routes.phase_step[row] = hall.step_m / np.hypot(routes.dx[row], routes.dy[row]) % 2


@kernel
def reset_robots(hall: Hall, robots: Robots, env_index: int, key: Bits) -> None:
    """Draw the initial state of the episode that `key` identifies, from which `update_robots` derives the rest."""
    for i, row in enumerate(get_env_rows(hall.robot_count, env_index)):
        robots.phase[row] = 2 * uniform(draw_bits(stream(key, 0, PHASE), i))
        factor = (hall.urgency_high / hall.urgency_low) ** uniform(draw_bits(stream(key, 0, BASE_URGENCY), i))
        robots.base_urgency[row] = hall.urgency_low * factor
        robots.shadow_db[row] = hall.shadow_db * draw_normal(draw_bits(stream(key, 0, SHADOW), i))
        robots.is_blocked[row] = draw_bernoulli(draw_bits(stream(key, 0, BLOCKED), i), hall.blockage_chain.initial)
        robots.is_urgent[row] = draw_bernoulli(draw_bits(stream(key, 0, URGENT), i), hall.urgency_chain.initial)


@kernel
def advance_robots(hall: Hall, routes: Routes, robots: Robots, clocks: np.ndarray, start: int, stop: int) -> None:
    """Advance the environments from `start` to `stop` to the slots that their `clocks` show.

    Shadowing is a Gauss-Markov process; blockage and urgent tasks are two-state chains.
    """
    for env_index in range(start, stop):
        key, slot = clocks[env_index].key, clocks[env_index].slot
        shadows, blockages, tasks = stream(key, slot, SHADOW), stream(key, slot, BLOCKED), stream(key, slot, URGENT)
        for i, row in enumerate(get_env_rows(hall.robot_count, env_index)):
            robots.shadow_bits[row] = draw_bits(shadows, i)
            robots.is_blocked[row] = step_chain(hall.blockage_chain, robots.is_blocked[row], draw_bits(blockages, i))
            robots.is_urgent[row] = step_chain(hall.urgency_chain, robots.is_urgent[row], draw_bits(tasks, i))
    rows = get_rows(hall.robot_count, start, stop)
    for row in rows:  # on its own, since the normal draw's rejection keeps a loop scalar
        innovation_db = hall.shadow_innovation_db * draw_normal(robots.shadow_bits[row])
        robots.shadow_db[row] = hall.shadow_correlation * robots.shadow_db[row] + innovation_db
    for row in rows:
        phase = robots.phase[row] + routes.phase_step[row]
        robots.phase[row] = phase - 2 if phase >= 2 else phase
    update_robots(hall, routes, robots, rows)


@kernel
def update_robots(hall: Hall, routes: Routes, robots: Robots, rows: range) -> None:
    """Derive the urgency and the loss from the rest of the state.

    Path loss is 33.63 + 21.9·log₁₀(metres) + 20·log₁₀(GHz): 3GPP TR 38.901, InF-DH without line of sight.
    """
    for row in rows:
        robots.urgency[row] = robots.base_urgency[row] * (hall.urgent_factor if robots.is_urgent[row] else 1.0)
    for row in rows:
        x, y = compute_position(routes, row, robots.phase[row])
        log_distance = compute_log(x * x + y * y + hall.height_difference_m**2) / 2
        other_db = hall.loss_at_1m_db + robots.shadow_db[row] + (hall.block_db if robots.is_blocked[row] else 0.0)
        robots.log_loss[row] = 2.19 * log_distance + NEPERS_PER_DB * other_db


@kernel
def step_chain(chain: MarkovChain, is_on: bool, bits: Bits) -> bool:
    return draw_bernoulli(bits, chain.after_off + (-np.int64(is_on) & (chain.after_on - chain.after_off)))


@kernel
def compute_position(routes: Routes, row: Any, phase: Any) -> tuple[Any, Any]:
    """Return (x, y) in metres from the access point. Phase 0 to 1 runs from A to B, and 1 to 2 back."""
    fraction = 1 - abs(1 - phase)
    return routes.x[row] + fraction * routes.dx[row], routes.y[row] + fraction * routes.dy[row]


class EnergyModel(NamedTuple):
    """The energy of one transmission attempt, as a linear function of the transmit power."""

    circuit_mj: float
    mj_per_tx_mw: float


def build_energy_model(params: HallParams) -> EnergyModel:
    return EnergyModel(params.airtime_s * params.circuit_mw, params.airtime_s / params.amp_efficiency)


@kernel
def compute_attempt_energy(model: EnergyModel, tx_mw: Any) -> Any:
    """Return airtime × (circuit power + `tx_mw` / efficiency), in mJ."""
    return model.circuit_mj + model.mj_per_tx_mw * tx_mw
