"""The one-slot game among robots whose reports collide: its costs, its Nash equilibrium and its social optimum.

An attempt is clear of the others with probability s = 1 - c = exp(-v·Σ others' x), and is retried once. A robot thus
spends e·x(1 + c), and its reports arrive at the rate x(1 - c²).
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mtc_envs.core.compilation import compiled, kernel, subroutine
from mtc_envs.core.elementary import compute_exp
from mtc_envs.robot.columns import sum_rows
from mtc_envs.robot.costs import (
    AOI,
    CostModel,
    clip_rate,
    compute_staleness,
    compute_staleness_derivative,
    compute_unconstrained_rate,
)
from mtc_envs.robot.hindsight import Optimum, stack_episodes
from mtc_envs.robot.parameters import TeamParams

_MAX_ITERATIONS = 10_000
_GAME_BLOCK_SIZE = 32  # games that iterate together, until all have converged
_TOTAL_RATE, _IS_RUNNING, _MOVE_COUNT = range(3)  # the rows of that iteration's scratch array


@kernel
def compute_clear_probability(window_s: float, total_rate: float, rate: float) -> float:
    """Return s = 1 - c for the robot whose own rate is `rate`."""
    return compute_exp(-window_s * (total_rate - rate))


@kernel
def compute_mean_attempts(clear_prob: float) -> float:
    """Return 1 + c, the attempts per report."""
    return 2 - clear_prob


@kernel
def compute_delivery_probability(clear_prob: float) -> float:
    """Return 1 - c², in a form that has no cancellation as c approaches 1."""
    return clear_prob * (2 - clear_prob)


@kernel
def compute_robot_cost(model: CostModel, energy: float, urgency: float, rate: float, clear_prob: float) -> float:
    """Return fᵢ = e·x(1 + c) + w·φ(x(1 - c²))."""
    staleness = compute_staleness(model, rate * compute_delivery_probability(clear_prob))
    return energy * rate * compute_mean_attempts(clear_prob) + urgency * staleness


@kernel
def compute_own_derivative(model: CostModel, energy: float, urgency: float, rate: float, clear_prob: float) -> float:
    """Return ∂fᵢ/∂xᵢ."""
    delivery_prob = compute_delivery_probability(clear_prob)
    slope = compute_staleness_derivative(model, rate * delivery_prob)
    return energy * compute_mean_attempts(clear_prob) + urgency * delivery_prob * slope


@kernel
def compute_cross_derivative(
    model: CostModel, window_s: float, energy: float, urgency: float, rate: float, clear_prob: float
) -> float:
    """Return ∂fᵢ/∂xⱼ for any j ≠ i, given robot i's `energy`, `urgency`, `rate` and `clear_prob`."""
    slope = compute_staleness_derivative(model, rate * compute_delivery_probability(clear_prob))
    return window_s * clear_prob * rate * (energy + -2 * (1 - clear_prob) * urgency * slope)


@kernel
def _compute_best_response(model: CostModel, energy: float, urgency: float, clear_prob: float, toll: float) -> float:
    """Return the rate that minimises fᵢ + `toll`·x."""
    delivery_prob = compute_delivery_probability(clear_prob)
    price = (energy * compute_mean_attempts(clear_prob) + toll) / delivery_prob  # of a delivered report
    return clip_rate(model, compute_unconstrained_rate(model, urgency / price) / delivery_prob)


class _Game(NamedTuple):
    model: CostModel
    window_s: float
    energy: np.ndarray  # (robots,), or (games, robots) for a batch
    urgency: np.ndarray


@kernel
def _sum_values(values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@subroutine
def _compute_social_cost(game: _Game, rates: np.ndarray, clear_probs: np.ndarray) -> float:
    """Return Σfᵢ, and write each robot's s into `clear_probs`."""
    cost, total_rate = 0.0, _sum_values(rates)
    for i in range(len(rates)):
        clear_probs[i] = compute_clear_probability(game.window_s, total_rate, rates[i])
    for i, rate in enumerate(rates):  # apart, since a sum keeps a loop scalar
        cost += compute_robot_cost(game.model, game.energy[i], game.urgency[i], rate, clear_probs[i])
    return cost


@compiled
def _iterate_best_responses(games: _Game, scratch: np.ndarray, rates: np.ndarray) -> None:
    """Move `rates` to the equilibria to which sequential best responses converge.

    The arrays have shape (robots, games): each response depends on the one before, so loops are vectorised over games.
    """
    total_rates, is_running, move_counts = scratch[_TOTAL_RATE], scratch[_IS_RUNNING], scratch[_MOVE_COUNT]
    for start in range(0, rates.shape[1], _GAME_BLOCK_SIZE):
        block = range(np.uint64(start), np.uint64(min(start + _GAME_BLOCK_SIZE, rates.shape[1])))
        for iteration in range(_MAX_ITERATIONS):
            for k in block:
                is_running[k], move_counts[k], total_rates[k] = (iteration == 0) | (move_counts[k] > 0), 0, 0
            if not sum_rows(is_running, block):
                break
            for i in range(len(rates)):
                for k in block:
                    total_rates[k] += rates[i, k]
            for i in range(len(rates)):
                if games.model.staleness == AOI:  # a constant, since a vectorised loop computes every branch
                    for k in block:
                        _update_response(games, CostModel(AOI, *games.model[1:]), scratch, rates, i, k)
                else:
                    for k in block:
                        _update_response(games, games.model, scratch, rates, i, k)


@kernel
def _update_response(games: _Game, model: CostModel, scratch: np.ndarray, rates: np.ndarray, i: int, k: int) -> None:
    """Let robot `i` of game `k` respond, unless that game has converged."""
    rate = rates[i, k]
    clear_prob = compute_clear_probability(games.window_s, scratch[_TOTAL_RATE, k], rate)
    response = _compute_best_response(model, games.energy[i, k], games.urgency[i, k], clear_prob, 0.0)
    rates[i, k] = response = response if scratch[_IS_RUNNING, k] else rate
    scratch[_TOTAL_RATE, k] += response - rate
    scratch[_MOVE_COUNT, k] += abs(response - rate) > 1e-9 * rate


@subroutine
def _minimise_social_cost(game: _Game, rates: np.ndarray, scratch: np.ndarray) -> float:
    """Move `rates` to a local minimum of Σfᵢ, and return that minimum.

    The descent direction points to each robot's best response under a toll equal to its externality.
    """
    clear_probs, cross_derivatives, direction, trial_rates = scratch[0], scratch[1], scratch[2], scratch[3]
    model, cost, step_size = game.model, _compute_social_cost(game, rates, clear_probs), 1.0
    for _ in range(_MAX_ITERATIONS):
        for i, rate in enumerate(rates):
            energy, urgency = game.energy[i], game.urgency[i]
            cross_derivatives[i] = compute_cross_derivative(model, game.window_s, energy, urgency, rate, clear_probs[i])
        total_derivative, predicted_decrease = _sum_values(cross_derivatives), 0.0
        for i, rate in enumerate(rates):
            energy, urgency, toll = game.energy[i], game.urgency[i], total_derivative - cross_derivatives[i]
            direction[i] = _compute_best_response(model, energy, urgency, clear_probs[i], toll) - rate
            gradient = compute_own_derivative(model, energy, urgency, rate, clear_probs[i]) + toll
            predicted_decrease -= direction[i] * gradient
        while step_size * predicted_decrease > 1e-11 * cost:
            for i, rate in enumerate(rates):
                trial_rates[i] = rate + step_size * direction[i]
            trial_cost = _compute_social_cost(game, trial_rates, clear_probs)
            if trial_cost <= cost - step_size * predicted_decrease / 4:  # Armijo's rule
                break
            step_size /= 2
        else:
            return cost
        cost, step_size = trial_cost, min(1.5 * step_size, 1.0)
        for i, rate in enumerate(trial_rates):
            rates[i] = rate
    return cost


@compiled
def _compute_social_costs(games: _Game, scratch: np.ndarray, rates: np.ndarray, costs: np.ndarray) -> None:
    for k in range(len(rates)):
        game = _Game(games.model, games.window_s, games.energy[k], games.urgency[k])
        costs[k] = _compute_social_cost(game, rates[k], scratch[0])


@compiled
def _find_optima(games: _Game, scratch: np.ndarray, rates: np.ndarray, costs: np.ndarray) -> None:
    """Replace the equilibria in `rates` by the better of two local minima: from there, and from `rate_min`."""
    candidate_rates = scratch[4]
    for k in range(len(rates)):
        game = _Game(games.model, games.window_s, games.energy[k], games.urgency[k])
        costs[k] = _minimise_social_cost(game, rates[k], scratch)
        candidate_rates[:] = game.model.rate_min
        cost = _minimise_social_cost(game, candidate_rates, scratch)
        if cost <= costs[k]:
            costs[k] = cost
            for i, rate in enumerate(candidate_rates):
                rates[k, i] = rate


def nash_equilibrium(
    energy: ArrayLike, urgency: ArrayLike, params: TeamParams | Mapping[str, Any] | None = None
) -> Optimum:
    """Find the Nash equilibrium to which best responses converge from `rate_min`. There may be others.

    Args:
        energy: mJ per report, shape (..., robots). Leading axes are separate slots.
        urgency: mW, of the same shape.
        params: The parameters of ``mtc/RobotTeam-v0``, or a mapping of them.

    Returns:
        Rates in Hz of shape (..., robots), and Σfᵢ in mW of shape (...).

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `params` is invalid.
    """
    return _solve_games(_compute_social_costs, energy, urgency, params)


def social_optimum(
    energy: ArrayLike, urgency: ArrayLike, params: TeamParams | Mapping[str, Any] | None = None
) -> Optimum:
    """Minimise Σfᵢ by two local searches, from `rate_min` and from the equilibrium.

    The sum is not convex, so the result is a local minimum, with no proof that it is global.

    Args:
        energy: mJ per report, shape (..., robots). Leading axes are separate slots.
        urgency: mW, of the same shape.
        params: The parameters of ``mtc/RobotTeam-v0``, or a mapping of them.

    Returns:
        Rates in Hz of shape (..., robots), and Σfᵢ in mW of shape (...).

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `params` is invalid.
    """
    return _solve_games(_find_optima, energy, urgency, params)


def _solve_games(solver: Callable[..., None], energy: Any, urgency: Any, params: Any) -> Optimum:
    """Find the equilibria, and pass them to `solver`, which writes the costs and may change the rates."""
    energies, urgencies, shape = stack_episodes(np.asarray(energy)[None], np.asarray(urgency)[None])
    d = shape[-1]
    if not isinstance(params, TeamParams):
        params = TeamParams.parse({**(params or {}), "n_robots": d})
    games = _Game(params.cost_model, params.collision_window_s, energies.reshape(-1, d), urgencies.reshape(-1, d))
    transposed_games = games._replace(energy=games.energy.T.copy(), urgency=games.urgency.T.copy())
    equilibria, costs = np.full(transposed_games.energy.shape, params.rate_min), np.empty(len(games.energy))
    _iterate_best_responses(transposed_games, np.zeros((3, len(costs))), equilibria)
    rates = equilibria.T.copy()
    solver(games, np.empty((5, d)), rates, costs)
    return Optimum(rates.reshape(shape[1:]), costs.reshape(shape[1:-1])[()])
