"""The lowest score that any policy can reach in an episode, by Lagrangian duality.

ρ·max(S, 0) ≥ μ·S for any price μ in [0, ρ]. So with a price on each robot's budget, the dynamic benchmark for energies
(1 + μ)·e, minus T·b·Σμ, is below Σf + ρF for every sequence of feasible rates. That dual value is concave in μ, and its
maximum equals the primal optimum.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mtc_envs.core.compilation import compiled, kernel, subroutine
from mtc_envs.robot.costs import CostModel, compute_price_sensitivity, compute_slot_cost
from mtc_envs.robot.hindsight import (
    ProblemParams,
    SlotProblems,
    allocate_slot_problems,
    parse_problem,
    solve_slots,
    stack_episodes,
)

_MAX_RELATIVE_GAP = 1e-7  # between the dual value and the score of its rates
_MAX_ITERATIONS = 200


class ScoreBound(NamedTuple):
    """The result of `lagrangian_bound`.

    Attributes:
        rates: The optimal rates at `prices`, in Hz, shape (..., slots, robots).
        prices: μ, shape (..., robots).
        score: The dual value per slot, in mW, shape (...).
    """

    rates: np.ndarray
    prices: np.ndarray
    score: Any


class _Episode(NamedTuple):
    model: CostModel
    capacity: float
    budget_mw: float
    fit_penalty: float
    energy: np.ndarray  # (slots, robots)
    urgency: np.ndarray


class _Workspace(NamedTuple):
    """`slots`, `overdrafts` and `curvature` describe the dual problem at the prices last evaluated."""

    slots: SlotProblems
    trial_prices: np.ndarray  # (robots,)
    savings: np.ndarray  # (robots,): the decrease in one slot's power per unit of the price of a report
    overdrafts: np.ndarray  # (robots,): the gradient, S
    curvature: np.ndarray  # (robots, robots): minus the Hessian


def lagrangian_bound(energy: ArrayLike, urgency: ArrayLike, params: ProblemParams = None) -> ScoreBound:
    """Compute a lower bound on every policy's `score`, budgets included.

    Args:
        energy: mJ per report, shape (..., slots, robots). Leading axes are separate episodes.
        urgency: mW, of the same shape.
        params: An environment's parameters, or a mapping with any of ``RateProblem``'s.

    Returns:
        The bound, the prices that prove it, and rates that attain it.

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `params` is invalid.
    """
    problem = parse_problem(params)
    energies, urgencies, shape = stack_episodes(energy, urgency)
    n_episodes, n_slots, d = energies.shape
    rates, prices, values = np.empty(energies.shape), np.zeros((n_episodes, d)), np.empty(n_episodes)
    workspace = _Workspace(allocate_slot_problems(d, n_slots), np.empty(d), np.empty(d), np.empty(d), np.empty((d, d)))
    constants = problem.cost_model, d * problem.capacity_per_robot, problem.budget_mw, problem.fit_penalty
    for k in range(n_episodes):
        values[k] = _maximise_dual(_Episode(*constants, energies[k], urgencies[k]), workspace, prices[k])
        rates[k] = workspace.slots.rates.T
    return ScoreBound(rates.reshape(shape), prices.reshape(*shape[:-2], d), values.reshape(shape[:-2])[()] / n_slots)


@subroutine
def _evaluate_dual(episode: _Episode, workspace: _Workspace, prices: np.ndarray) -> float:
    """Return the dual value at `prices`, and write the rates and overdrafts there."""
    slots, n_slots, value = workspace.slots, len(episode.energy), 0.0
    for i, price in enumerate(prices):
        for t in range(n_slots):
            slots.energy[i, t], slots.urgency[i, t] = (1 + price) * episode.energy[t, i], episode.urgency[t, i]
    solve_slots(episode.model, episode.capacity, slots)
    for i, price in enumerate(prices):
        overdraft = -n_slots * episode.budget_mw
        for t in range(n_slots):
            value += compute_slot_cost(episode.model, episode.energy[t, i], slots.urgency[i, t], slots.rates[i, t])
            overdraft += episode.energy[t, i] * slots.rates[i, t]
        workspace.overdrafts[i] = overdraft
        value += price * overdraft
    return value


@kernel
def _compute_curvature(episode: _Episode, workspace: _Workspace) -> None:
    slots, savings, d = workspace.slots, workspace.savings, len(workspace.savings)
    workspace.curvature[:] = 0.0
    for t in range(len(episode.energy)):
        total_sensitivity = 0.0
        for i in range(d):
            price = slots.energy[i, t] + slots.prices[t]
            sensitivity = compute_price_sensitivity(episode.model, slots.rates[i, t], price)
            savings[i], total_sensitivity = episode.energy[t, i] * sensitivity, total_sensitivity + sensitivity
            workspace.curvature[i, i] += episode.energy[t, i] * savings[i]
        if slots.prices[t] > 0 and total_sensitivity > 0:  # at capacity, the rates' sum is constant
            for i in range(d):
                fraction = savings[i] / total_sensitivity
                for j in range(d):
                    workspace.curvature[i, j] -= fraction * savings[j]


@kernel
def _compute_duality_gap(fit_penalty: float, prices: np.ndarray, overdrafts: np.ndarray) -> float:
    gap = 0.0
    for i, overdraft in enumerate(overdrafts):
        gap += fit_penalty * max(overdraft, 0.0) - prices[i] * overdraft
    return gap


@kernel
def _propose_prices(episode: _Episode, workspace: _Workspace, prices: np.ndarray, damping: float) -> None:
    """Maximise the damped quadratic model of the dual value over [0, ρ] by coordinate ascent."""
    trial, total_budget = workspace.trial_prices, len(episode.energy) * episode.budget_mw
    for i in range(len(prices)):
        trial[i] = prices[i]
    for _ in range(100):
        max_change = 0.0
        for i in range(len(prices)):
            penalty = damping * (workspace.overdrafts[i] + 2 * total_budget) / (1 + prices[i])
            slope = workspace.overdrafts[i] - penalty * (trial[i] - prices[i])
            for j in range(len(prices)):
                slope -= workspace.curvature[i, j] * (trial[j] - prices[j])
            price = min(max(trial[i] + slope / (workspace.curvature[i, i] + penalty), 0.0), episode.fit_penalty)
            max_change, trial[i] = max(max_change, abs(price - trial[i])), price
        if max_change < 1e-12:
            return


@compiled
def _maximise_dual(episode: _Episode, workspace: _Workspace, prices: np.ndarray) -> float:
    """Run Newton's method with Levenberg-Marquardt damping on `prices`, in place, and return the dual value."""
    workspace.slots.prices[:] = 0.0
    value, damping = _evaluate_dual(episode, workspace, prices), 1e-4
    for _ in range(_MAX_ITERATIONS):
        if _compute_duality_gap(episode.fit_penalty, prices, workspace.overdrafts) <= _MAX_RELATIVE_GAP * value:
            break
        _compute_curvature(episode, workspace)
        _propose_prices(episode, workspace, prices, damping)
        trial_value = _evaluate_dual(episode, workspace, workspace.trial_prices)
        if trial_value >= value * (1 - 1e-13):  # near the maximum, improvements are below rounding error
            value, damping = trial_value, max(damping / 4, 1e-9)
            for i in range(len(prices)):
                prices[i] = workspace.trial_prices[i]
        else:
            value, damping = _evaluate_dual(episode, workspace, prices), damping * 16
    return value
