"""The paper's benchmarks: the optimal rates for energies and urgencies that are known in advance."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mtc_envs.core.compilation import bind_signature, compiled, kernel, subroutine
from mtc_envs.robot.capacity import MAX_PRICE_ITERATIONS, NO_LOWER_BOUND, update_capacity_price
from mtc_envs.robot.costs import (
    CostModel,
    clip_rate,
    compute_price_sensitivity,
    compute_slot_cost,
    compute_staleness_derivative,
    compute_unconstrained_rate,
)
from mtc_envs.robot.parameters import RateProblem

ProblemParams = RateProblem | Mapping[str, Any] | None

_BLOCK_SIZE = 64  # slots whose prices are searched together


class Optimum(NamedTuple):
    """A solver's result.

    Attributes:
        rates: The optimal rates in Hz, with robots on the last axis.
        cost: Their total cost Σf for each episode, in mW·slots.
    """

    rates: np.ndarray
    cost: Any


class SlotProblems(NamedTuple):
    """Independent one-slot problems. Slots are the last axis, so that SIMD instructions solve several at once."""

    energy: np.ndarray  # (robots, slots)
    urgency: np.ndarray
    rates: np.ndarray
    prices: np.ndarray  # (slots,): m, the price of capacity; 0 where the constraint is slack
    scratch: np.ndarray  # (4, _BLOCK_SIZE)


def allocate_slot_problems(n_robots: int, n_slots: int) -> SlotProblems:
    energy, urgency, rates = (np.empty((n_robots, n_slots)) for _ in range(3))
    return SlotProblems(energy, urgency, rates, np.empty(n_slots), np.empty((4, _BLOCK_SIZE)))


@subroutine
def solve_slots(model: CostModel, capacity: float, slots: SlotProblems) -> None:
    """Write the feasible rates that minimise each slot's Σ(e·x + w·φ(x)). The search starts from `slots.prices`."""
    lower, upper, demand, sensitivity = slots.scratch[0], slots.scratch[1], slots.scratch[2], slots.scratch[3]
    slope = -compute_staleness_derivative(model, capacity / len(slots.rates))
    for start in range(0, len(slots.prices), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        prices = slots.prices[block]
        lower[:], upper[:] = NO_LOWER_BOUND, 0.0
        for i in range(len(slots.rates)):
            for k, urgency in enumerate(slots.urgency[i, block]):
                upper[k] = max(upper[k], urgency * slope)  # at this price no robot exceeds capacity / d
        for _ in range(MAX_PRICE_ITERATIONS):
            demand[:], sensitivity[:], has_converged = 0.0, 0.0, True
            for i in range(len(slots.rates)):
                _add_demand(model, slots, i, block, demand, sensitivity)
            for k in range(len(prices)):
                price = prices[k]
                prices[k], lower[k], upper[k] = update_capacity_price(
                    price, lower[k], upper[k], demand[k], sensitivity[k], capacity
                )
                has_converged &= prices[k] == price
            if has_converged:
                break


@kernel
def _add_demand(
    model: CostModel, slots: SlotProblems, robot: int, block: slice, demand: np.ndarray, sensitivity: np.ndarray
) -> None:
    """With capacity at the price m, a robot's optimal rate is that for the energy e + m."""
    energy, urgency, rates = slots.energy[robot, block], slots.urgency[robot, block], slots.rates[robot, block]
    prices = slots.prices[block]
    for k in range(len(prices)):
        price = energy[k] + prices[k]
        rate = clip_rate(model, compute_unconstrained_rate(model, urgency[k] / price))
        rates[k] = rate
        demand[k] += rate
        sensitivity[k] += compute_price_sensitivity(model, rate, price)


@kernel
def _sum_by_window(values: np.ndarray, windows: np.ndarray, sums: np.ndarray) -> None:
    """Add (slots, robots) `values` into (robots, windows) `sums`, up to four slots at a time to save stores."""
    t = 0
    while t < len(windows):
        k = windows[t]
        if t + 3 < len(windows) and windows[t + 1] == k and windows[t + 2] == k and windows[t + 3] == k:
            first, second, third, fourth = values[t], values[t + 1], values[t + 2], values[t + 3]
            for i in range(len(sums)):
                sums[i, np.uint64(k)] += (first[i] + second[i]) + (third[i] + fourth[i])
            t += 4
        else:
            for i, value in enumerate(values[t]):
                sums[i, np.uint64(k)] += value
            t += 1


@compiled
def _solve_windows(
    model: CostModel,
    capacity: float,
    energy: np.ndarray,
    urgency: np.ndarray,
    windows: np.ndarray,
    sums: SlotProblems,
    rates: np.ndarray,
    costs: np.ndarray,
) -> None:
    """f is linear in e and w, so a window is equivalent to one slot with their sums. `rates` is flat."""
    n_robots, n_windows = sums.rates.shape
    for episode in range(len(energy)):
        sums.energy[:], sums.urgency[:], sums.prices[:] = 0.0, 0.0, 0.0
        _sum_by_window(energy[episode], windows, sums.energy)
        _sum_by_window(urgency[episode], windows, sums.urgency)
        solve_slots(model, capacity, sums)
        cost = 0.0
        for i in range(n_robots):
            for k in range(n_windows):
                cost += compute_slot_cost(model, sums.energy[i, k], sums.urgency[i, k], sums.rates[i, k])
                rates[(episode * n_windows + k) * n_robots + i] = sums.rates[i, k]
        costs[episode] = cost


@functools.cache
def _bind_window_solver() -> Callable[..., None]:
    """Return `_solve_windows` without type dispatch, which takes as long as solving a static problem."""
    episodes, flat = np.empty((1, 1, 1)), np.empty(1)
    model, windows, sums = parse_problem(None).cost_model, np.empty(1, np.intp), allocate_slot_problems(1, 1)
    return bind_signature(_solve_windows, model, 0.0, episodes, episodes, windows, sums, flat, flat)


def static_optimum(energy: ArrayLike, urgency: ArrayLike, params: ProblemParams = None) -> Optimum:
    """Solve the static benchmark (eq. 7): one action for the whole episode.

    Args:
        energy: mJ per report, shape (..., slots, robots). Leading axes are separate episodes.
        urgency: mW, of the same shape.
        params: An environment's parameters, or a mapping with any of ``RateProblem``'s.

    Returns:
        Rates of shape (..., robots), and costs of shape (...).

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `params` is invalid.
    """
    rates, cost = periodic_optimum(energy, urgency, 2**62, params)
    return Optimum(rates[..., 0, :], cost)


def dynamic_optimum(energy: ArrayLike, urgency: ArrayLike, params: ProblemParams = None) -> Optimum:
    """Solve the dynamic benchmark (eq. 6): one action for each slot.

    Args:
        energy: mJ per report, shape (..., slots, robots). Leading axes are separate episodes.
        urgency: mW, of the same shape.
        params: An environment's parameters, or a mapping with any of ``RateProblem``'s.

    Returns:
        Rates of shape (..., slots, robots), and costs of shape (...).

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `params` is invalid.
    """
    return periodic_optimum(energy, urgency, 1, params)


def periodic_optimum(
    energy: ArrayLike, urgency: ArrayLike, windows: ArrayLike, params: ProblemParams = None
) -> Optimum:
    """Solve the optimal periodic static (OPS) benchmark: one action for each window.

    Args:
        energy: mJ per report, shape (..., slots, robots). Leading axes are separate episodes.
        urgency: mW, of the same shape.
        windows: The length of consecutive windows, or a label for each slot: slots with equal labels share an action.
        params: An environment's parameters, or a mapping with any of ``RateProblem``'s.

    Returns:
        Rates of shape (..., windows, robots), in the order of the windows' labels, and costs of shape (...).

    Raises:
        ValueError: The shapes differ, a value is not positive and finite, or `windows` or `params` is invalid.
    """
    problem = parse_problem(params)
    energies, urgencies, shape = stack_episodes(energy, urgency)
    batch_shape, (n_slots, n_robots) = shape[:-2], shape[-2:]
    indices, n_windows = _get_window_indices(windows, n_slots)
    rates, costs = np.empty((*batch_shape, n_windows, n_robots)), np.empty(batch_shape)
    capacity, sums = n_robots * problem.capacity_per_robot, allocate_slot_problems(n_robots, n_windows)
    solve = _bind_window_solver()
    solve(problem.cost_model, capacity, energies, urgencies, indices, sums, rates.ravel(), costs.ravel())
    return Optimum(rates, costs[()])


def _get_window_indices(windows: Any, n_slots: int) -> tuple[np.ndarray, int]:
    """Return each slot's window index, and the number of windows."""
    if isinstance(windows, (int, np.integer)) and windows >= 1:
        return _make_consecutive_windows(int(windows), n_slots)
    if np.shape(windows) != (n_slots,):
        raise ValueError(f"windows must be a length of at least 1, or a label for each of the {n_slots} slots")
    labels, indices = np.unique(windows, return_inverse=True)
    return indices, len(labels)


@functools.lru_cache(maxsize=4)
def _make_consecutive_windows(length: int, n_slots: int) -> tuple[np.ndarray, int]:
    return np.arange(n_slots) // min(length, n_slots), math.ceil(n_slots / length)


def parse_problem(params: ProblemParams) -> RateProblem:
    return _get_default_problem() if params is None else RateProblem.parse(params)


_get_default_problem = functools.cache(RateProblem.parse)


@compiled
def _are_positive_and_finite(energy: np.ndarray, urgency: np.ndarray) -> bool:
    is_valid = True
    for values in (energy, urgency):
        for value in values.flat:
            is_valid &= (value > 0) & (value < math.inf)
    return is_valid


def stack_episodes(energy: ArrayLike, urgency: ArrayLike) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Return `energy` and `urgency` as validated (episodes, slots, robots) arrays, and their original shape."""
    energy, urgency = np.ascontiguousarray(energy, float), np.ascontiguousarray(urgency, float)
    shape = energy.shape
    if urgency.shape != shape or len(shape) < 2 or 0 in shape:
        raise ValueError(f"energy and urgency must have one shape (..., slots, robots), got {shape}, {urgency.shape}")
    stacked_shape = -1, shape[-2], shape[-1]
    energy, urgency = energy.reshape(stacked_shape), urgency.reshape(stacked_shape)
    if not _are_positive_and_finite(energy, urgency):
        raise ValueError("energy and urgency must be positive and finite")
    return energy, urgency, shape
