"""A lower bound on the score of ``mtc/RobotBattery-v0`` that holds in every episode.

Each step of this relaxation can only lower the optimal cost:

1. Each robot has the whole band. The decoding threshold decreases with bandwidth, so every packet that the real band
   delivers is still delivered, and the robots' problems separate.
2. The robot knows its episode in advance, fading included. It then sends only packets that are delivered, each at the
   lowest power that suffices, since more charge never makes an action infeasible.
3. The battery has discrete levels. Charge and harvest are rounded up, and a packet's energy is rounded down.

What remains is a shortest-path problem over (slot, age, level), which backward induction solves exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from mtc_envs.core.compilation import compiled
from mtc_envs.robot.battery import Battery, RobotBattery
from mtc_envs.robot.hall import compute_attempt_energy
from mtc_envs.robot.packets import AgeModel, Link, compute_age_cost, compute_next_age


class _BatteryGrid(NamedTuple):
    unit_mj: float
    harvest: int  # this and the next are in units
    initial: int
    capacity: int


def _build_grid(battery: Battery, level_count: int) -> _BatteryGrid:
    """Return about `level_count` levels. Where possible a slot's harvest is a multiple of the unit, and so exact."""
    harvest_mj = min(battery.harvest_mj, battery.capacity_mj)
    harvest = max(int(level_count * harvest_mj / battery.capacity_mj), int(harvest_mj > 0))
    unit_mj = max(harvest_mj / max(harvest, 1), battery.capacity_mj / level_count)
    capacity = battery.capacity_mj / unit_mj
    return _BatteryGrid(unit_mj, harvest, math.ceil(capacity / 2), math.ceil(capacity))


@compiled
def _minimise_robot_cost(
    link: Link, model: AgeModel, grid: _BatteryGrid, conditions: np.ndarray, values: np.ndarray
) -> float:
    """Return one robot's minimum total cost.

    `values` is scratch of shape (2, ages, capacity + 1 + harvest), for the cost-to-go of two consecutive slots. Its
    columns beyond the capacity repeat the value of a full battery, so that the inner loops need no clipping.
    """
    values[:] = 0.0
    for t in range(len(conditions) - 1, -1, -1):
        slot, current, following = conditions[t], values[t % 2], values[(t + 1) % 2]
        harvest, energy = grid.harvest * slot.is_harvesting, grid.capacity + 1
        if slot.required_mw <= link.tx_max_mw:
            energy_mj = compute_attempt_energy(link.energy_model, max(slot.required_mw, link.tx_min_mw))
            energy = int(min(energy_mj / grid.unit_mj, energy))
        delivered_age = compute_next_age(model, 1, True, slot.has_changed)
        delivered_cost = compute_age_cost(model, slot.urgency, delivered_age)
        delivered_values = following[delivered_age, harvest:]
        for age in range(min(t + 1, model.age_cap) + 1):
            silent_age = compute_next_age(model, age, False, slot.has_changed)
            silent_cost = compute_age_cost(model, slot.urgency, silent_age)
            row, silent_values = current[age], following[silent_age, harvest:]
            for level in range(energy):
                row[level] = silent_cost + silent_values[level]
            upper_row, upper_values = row[energy:], silent_values[energy:]
            for level in range(grid.capacity + 1 - energy):
                upper_row[level] = min(silent_cost + upper_values[level], delivered_cost + delivered_values[level])
            row[grid.capacity + 1 :] = row[grid.capacity]
    return values[0, 1, grid.initial]


def compute_score_bounds(simulator: RobotBattery, level_count: int = 256) -> np.ndarray:
    """Compute a score that no policy can beat, for the elapsed slots of each of a simulator's episodes.

    Args:
        simulator: A batch in which every episode has had at least one step.
        level_count: The battery's approximate number of levels. More give a tighter bound, in proportionally more time.

    Returns:
        The bounds, shape (num_envs,).
    """
    state, slot_counts = simulator.state, simulator.state.clocks["slot"]
    grid, age_count = _build_grid(state.battery, level_count), min(state.age_model.age_cap, slot_counts.max() + 1) + 1
    values, costs = np.empty((2, age_count, grid.capacity + 1 + grid.harvest)), np.zeros(simulator.n_lanes)
    for env_index, slot_count in enumerate(slot_counts):
        for conditions in simulator.get_conditions(env_index, slot_count):
            costs[env_index] += _minimise_robot_cost(state.link, state.age_model, grid, conditions, values)
    return costs / (slot_counts * simulator.params.n_robots)
