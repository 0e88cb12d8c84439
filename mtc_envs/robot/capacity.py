"""The search for the lowest price m ≥ 0 at which demand fits a capacity, shared by the solvers and the mirror maps."""

from mtc_envs.core.compilation import kernel

NO_LOWER_BOUND = -1.0  # a search starts with no price known to be too low
MAX_PRICE_ITERATIONS = 200
_TOLERANCE = 1e-10


@kernel
def update_capacity_price(
    price: float, lower: float, upper: float, demand: float, sensitivity: float, capacity: float
) -> tuple[float, float, float]:
    """Return the price and its bracket after one Newton step, or one bisection step if Newton leaves the bracket.

    `sensitivity` is minus the derivative of `demand` at `price`. Demand fits `capacity` at the price `upper`. The
    search has converged when the price is returned unchanged.
    """
    excess = demand - capacity
    lower, upper = (price if excess > 0 else lower), (upper if excess > 0 else price)
    newton, midpoint = max(price + excess / sensitivity, 0.0), (max(lower, 0.0) + upper) / 2
    fallback = midpoint if lower < midpoint else upper
    candidate = newton if (lower < newton) & (newton < upper) else fallback
    return (price if abs(excess) < _TOLERANCE * abs(capacity) else candidate), lower, upper
