"""Online mirror descent for any gradient, with no environment.

These are Algorithms 1 and 2 of Chatzieleftheriou, Liu, Koutsopoulos, Bennis and Debbah, "Online Learning for
Industrial IoT: The Online Convex Optimization Perspective".
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike

from mtc_envs.core.compilation import compiled, kernel, subroutine
from mtc_envs.core.parameters import describe_unknown_name
from mtc_envs.robot.capacity import MAX_PRICE_ITERATIONS, NO_LOWER_BOUND, update_capacity_price

Mirror = Literal["euclidean", "entropic"]
MIRRORS: tuple[Mirror, ...] = get_args(Mirror)
LOW, HIGH, EQUAL_SPLIT = range(3)


class Region(NamedTuple):
    """A feasible set: low ≤ x ≤ high and Σx ≤ capacity. Make one with `box`, `capped_box` or `simplex`."""

    low: np.ndarray
    high: np.ndarray
    capacity: float
    is_equality: bool  # the sum must equal the capacity

    def compute_centre(self) -> np.ndarray:
        """Return the midpoint of the box, moved towards `low` until it satisfies the capacity."""
        span, slack = self.high - self.low, self.capacity - self.low.sum()
        return self.low + span * (slack / span.sum() if self.is_equality or 2 * slack < span.sum() else 0.5)


def box(low: ArrayLike, high: ArrayLike) -> Region:
    """Return the region low ≤ x ≤ high.

    Args:
        low: Lower bounds, shape (d,). One of `low` and `high` may be a scalar.
        high: Upper bounds, shape (d,).

    Raises:
        ValueError: A bound is not finite, or `low` exceeds `high`.
    """
    return capped_box(low, high, math.inf)


def capped_box(low: ArrayLike, high: ArrayLike, capacity: float) -> Region:
    """Return the part of a box in which Σx ≤ `capacity`.

    Args:
        low: Lower bounds, shape (d,). One of `low` and `high` may be a scalar.
        high: Upper bounds, shape (d,).
        capacity: The maximum of Σx.

    Raises:
        ValueError: A bound is not finite, `low` exceeds `high`, or `capacity` is not above the sum of `low`.
    """
    low, high = (np.array(bound, float, ndmin=1) for bound in np.broadcast_arrays(low, high))
    if low.ndim > 1 or not low.size or not (np.isfinite(low) & np.isfinite(high) & (low <= high)).all():
        raise ValueError("low and high must be finite vectors, with low ≤ high")
    if not capacity > low.sum():
        raise ValueError(f"capacity must be above the sum of low ({low.sum():g}), got {capacity}")
    return Region(low, high, float(capacity), False)


def simplex(dimension: int) -> Region:
    """Return the region x ≥ 0, Σx = 1.

    Args:
        dimension: The length of x.
    """
    return capped_box(np.zeros(dimension), 1, 1)._replace(is_equality=True)


class DescentConstants(NamedTuple):
    """A learner's kernel constants. The link ψ is ln for the entropic map, or else the identity."""

    region: Region
    entropic: bool
    lazy: bool
    step_size: float
    dual_bounds: np.ndarray  # (3, d): ψ of low, of high, and of low plus an equal part of the remaining capacity


@kernel
def _map_to_box(constants: DescentConstants, dual: np.ndarray, price: float, x: np.ndarray) -> tuple[float, float]:
    """Write x = clip(ψ⁻¹(v - m)). Return Σx, and minus its derivative in m."""
    total = sensitivity = 0.0
    for i in range(len(x)):
        shifted = dual[i] - price
        if shifted <= constants.dual_bounds[LOW, i]:
            x[i] = constants.region.low[i]
        elif shifted > constants.dual_bounds[HIGH, i]:
            x[i] = constants.region.high[i]
        else:
            x[i] = math.exp(shifted) if constants.entropic else shifted
            sensitivity += x[i] if constants.entropic else 1.0
        total += x[i]
    return total, sensitivity


@subroutine
def apply_gradient(constants: DescentConstants, dual: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
    """Take one step in place: `dual` is v = ψ(x₀) + ηy (eq. 1), and x its image ψ⁻¹(v - m) in the region (eq. 2)."""
    max_dual = max_excess = -math.inf
    for i in range(len(x)):
        dual[i] -= constants.step_size * gradient[i]
        max_dual = max(max_dual, dual[i])
    for i in range(len(x)):
        if (
            constants.region.is_equality
        ):  # a common shift does not move x on the simplex, and this one gives Σx ≥ 1 at m = 0
            dual[i] = dual[i] - max_dual + constants.dual_bounds[HIGH, i]
        max_excess = max(max_excess, dual[i] - constants.dual_bounds[EQUAL_SPLIT, i])
    price, lower, upper = 0.0, NO_LOWER_BOUND, 2 * max_excess  # twice the sufficient price, as a margin for rounding
    for _ in range(MAX_PRICE_ITERATIONS):
        last_price, (total, sensitivity) = price, _map_to_box(constants, dual, price, x)
        price, lower, upper = update_capacity_price(price, lower, upper, total, sensitivity, constants.region.capacity)
        if price == last_price:
            break
    if not constants.lazy:
        for i in range(len(x)):
            dual[i] = min(max(dual[i] - price, constants.dual_bounds[LOW, i]), constants.dual_bounds[HIGH, i])


@compiled
def _apply_gradients(
    constants: DescentConstants, duals: np.ndarray, actions: np.ndarray, gradients: np.ndarray
) -> None:
    for row in range(len(actions)):
        apply_gradient(constants, duals[row], actions[row], gradients[row])


class MirrorDescent:
    """Algorithm 2: `action` is x(t), and `update` takes the gradient of the slot's cost there.

    The Euclidean map has R = ½‖x - x₀‖². The entropic one has R = Σ(x·ln(x/x₀) - x), which on the simplex is eq. 3 and
    gives exponentiated gradient descent. The paper's form is `lazy`: it sums the gradients, and maps the sum to the
    region. The greedy form steps from the last action instead; with the Euclidean map it is online gradient descent.

    Args:
        region: The feasible set, of dimension d.
        step_size: η.
        mirror: The mirror map.
        lazy: Whether to use the lazy form instead of the greedy one.
        start: x₀, shape (..., d); by default the region's centre. Leading axes are independent learners.

    Raises:
        ValueError: An argument is invalid, or the entropic map is given a region with negative points.
    """

    def __init__(
        self,
        region: Region,
        step_size: float,
        mirror: Mirror = "entropic",
        lazy: bool = True,
        start: ArrayLike | None = None,
    ) -> None:
        if mirror not in MIRRORS:
            raise ValueError(describe_unknown_name("mirror", mirror, MIRRORS))
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive and finite, got {step_size}")
        self.action = region.compute_centre() if start is None else _validate_start(region, start)
        entropic = mirror == "entropic"
        if entropic and not ((region.low >= 0).all() and (self.action > 0).all()):
            raise ValueError("the entropic map needs low ≥ 0 and a positive start: use mirror='euclidean'")
        link = np.log if entropic else np.array
        equal_split = region.low + (region.capacity - region.low.sum()) / len(region.low)
        with np.errstate(divide="ignore"):
            dual_bounds = link([region.low, region.high, equal_split])
        self.constants = DescentConstants(region, entropic, bool(lazy), float(step_size), dual_bounds)
        self.dual = link(self.action)

    def update(self, gradient: ArrayLike) -> np.ndarray:
        """Take one step.

        Args:
            gradient: The gradient of the slot's cost at `action`, of the same shape.

        Returns:
            The next `action`, as a new array.

        Raises:
            ValueError: `gradient` has another shape or is not finite.
        """
        gradient = np.array(gradient, float, order="C")
        if gradient.shape != self.action.shape or not np.isfinite(gradient).all():
            raise ValueError(f"gradient must be finite and of shape {self.action.shape}, got {gradient!r}")
        self.action, rows = np.empty_like(self.action), (-1, gradient.shape[-1])
        _apply_gradients(self.constants, self.dual.reshape(rows), self.action.reshape(rows), gradient.reshape(rows))
        return self.action

    def replicate_state(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` copies of the dual variable and the action, for kernels that call `apply_gradient`."""
        return np.tile(self.dual, (count, 1)), np.tile(self.action, (count, 1))


def _validate_start(region: Region, start: ArrayLike) -> np.ndarray:
    x = np.array(start, float, order="C")
    if x.shape[-1:] != region.low.shape:
        raise ValueError(f"start must have {len(region.low)} coordinates, got shape {x.shape}")
    totals = x.sum(axis=-1)
    is_feasible = np.isclose(totals, region.capacity) | (not region.is_equality) & (totals < region.capacity)
    if not (((region.low <= x) & (x <= region.high)).all() and is_feasible.all()):
        raise ValueError("start must lie in the region")
    return x


class OnlineLearner(Protocol):
    action: np.ndarray

    def update(self, gradient: ArrayLike) -> np.ndarray: ...


def learn_online(learner: OnlineLearner, gradient: Callable[[int, np.ndarray], ArrayLike], horizon: int) -> np.ndarray:
    """Run Algorithm 1: in each slot, choose x(t), then observe the gradient there.

    Args:
        learner: An object with `action` and `update`, such as `MirrorDescent`.
        gradient: ``gradient(t, x)`` returns the gradient of slot t's cost at x.
        horizon: T, the number of slots.

    Returns:
        The actions of slots 0 to T - 1, shape (T, *action_shape).
    """
    actions = np.empty((horizon, *learner.action.shape))
    for t in range(horizon):
        actions[t] = learner.action
        learner.update(gradient(t, learner.action))
    return actions
