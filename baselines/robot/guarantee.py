"""The regret guarantee of lazy mirror descent on the robots' problem, and the step size that it prescribes.

With step size η, static regret after T slots is at most D/η + ηHT/2 (Shalev-Shwartz, "Online Learning and Online
Convex Optimization"). The paper mentions such a bound without stating one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from baselines.robot.mirror import Mirror
from mtc_envs.robot.conditions import compute_max_conditions
from mtc_envs.robot.contention import compute_clear_probability, compute_own_derivative
from mtc_envs.robot.costs import compute_staleness_derivative
from mtc_envs.robot.parameters import EnergyParams, TeamParams


class Guarantee(NamedTuple):
    regulariser_range: float  # D: the range of the regulariser R over the feasible set
    squared_gradient_bound: float  # H: the largest squared dual norm of a gradient, over R's strong convexity

    def compute_step_size(self, horizon: int) -> float:
        """Return the η that minimises the bound at `horizon`, where it is √(2DHT)."""
        return math.sqrt(2 * self.regulariser_range / (self.squared_gradient_bound * horizon))

    def compute_regret_bound(self, step_size: float, slots: Any) -> Any:
        return self.regulariser_range / step_size + step_size * self.squared_gradient_bound * slots / 2


def compute_guarantee(params: EnergyParams, mirror: Mirror, start_rate: float | None = None) -> Guarantee:
    """Compute D and H for ``mtc/RobotEnergy-v0``.

    Args:
        params: The environment's parameters. With a trace, the result holds for the replayed part.
        mirror: The mirror map.
        start_rate: x₀ in Hz; by default `capacity_per_robot`.

    Returns:
        The constants, from which the step size and the bound follow.
    """
    energy, urgency = compute_max_conditions(params)
    gradient = max(energy, -urgency * compute_staleness_derivative(params.cost_model, params.rate_min))
    start_rate = start_rate or params.capacity_per_robot
    return build_guarantee(mirror, _list_extreme_vertices(params), start_rate, params.capacity, gradient)


def compute_team_guarantee(params: TeamParams, mirror: Mirror, start_rate: float) -> Guarantee:
    """Return D and H for one robot's own cost fᵢ in ``mtc/RobotTeam-v0``, for any rates of the other robots."""
    energy, urgency = compute_max_conditions(params)
    min_clear_prob = compute_clear_probability(params.collision_window_s, (params.n_robots - 1) * params.rate_max, 0.0)
    gradient = max(
        2 * energy, -compute_own_derivative(params.cost_model, 0.0, urgency, params.rate_min, min_clear_prob)
    )
    vertices = np.array([[params.rate_min], [params.rate_max]])
    return build_guarantee(mirror, vertices, start_rate, params.rate_max, gradient)


def build_guarantee(mirror: Mirror, vertices: np.ndarray, start: Any, max_sum: float, max_gradient: float) -> Guarantee:
    """Return D and H for a region with `vertices` of shape (count, d), in which Σx is at most `max_sum`.

    `start` is x₀, and `max_gradient` bounds the magnitude of each entry of a gradient.
    """
    if mirror == "euclidean":
        regulariser, scale = (vertices - start) ** 2 / 2, float(vertices.shape[1])
    else:
        regulariser, scale = vertices * np.log(vertices / start) - vertices + start, max_sum
    return Guarantee(float(regulariser.sum(axis=1).max()), scale * (max_gradient * max_gradient))


def _list_extreme_vertices(params: EnergyParams) -> np.ndarray:
    """Return the vertices at which a convex, symmetric R can be largest.

    R is linear in the number of robots at `rate_max` while the others are at `rate_min`, so that number is zero or the
    maximum. One more robot may take the remaining capacity.
    """
    span, slack = params.rate_max - params.rate_min, params.capacity - params.n_robots * params.rate_min
    used = np.array([[0], [slack // span * span], [slack]])
    return params.rate_min + np.clip(used - span * np.arange(params.n_robots), 0, span)
