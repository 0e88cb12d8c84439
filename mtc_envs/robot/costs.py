"""The cost of a reporting rate: energy, which increases with the rate, and staleness, which decreases."""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.elementary import compute_exp

STALENESS_MEASURES = ("aoi", "voi", "aoii")
AOI, VOI, AOII = range(3)


class CostModel(NamedTuple):
    """The staleness measure and the range of rates, as kernel constants."""

    staleness: int  # an index into STALENESS_MEASURES
    rate_ref: float
    change_rate: float
    rate_min: float
    rate_max: float
    log_rate_range: float  # ln(rate_max / rate_min)


@kernel
def compute_staleness(model: CostModel, rate: Any) -> Any:
    """Return φ(x): the steady-state staleness of Poisson reports, scaled to 1 at `rate_ref`."""
    ratio = model.rate_ref / rate
    if model.staleness == AOI:
        return ratio
    if model.staleness == VOI:
        return ratio * ratio
    return ratio * (model.rate_ref + model.change_rate) / (rate + model.change_rate)


@kernel
def compute_staleness_derivative(model: CostModel, rate: float) -> float:
    """Return φ′(x), which is negative."""
    if model.staleness == AOI:
        return -model.rate_ref / rate**2
    if model.staleness == VOI:
        return -2 * model.rate_ref**2 / rate**3
    return -compute_staleness(model, rate) * (1 / rate + 1 / (rate + model.change_rate))


@kernel
def compute_slot_cost(model: CostModel, energy: Any, urgency: Any, rate: Any) -> Any:
    """Return one robot's f = e·x + w·φ(x)."""
    return energy * rate + urgency * compute_staleness(model, rate)


@kernel
def compute_unconstrained_rate(model: CostModel, weight: float) -> float:
    """Return the x > 0 that minimises x + `weight`·φ(x). The weight is urgency divided by the price of a report."""
    r, nu = model.rate_ref, model.change_rate
    if model.staleness == AOI:
        return math.sqrt(r * weight)
    if model.staleness == VOI:
        return _compute_cube_root(2 * r * r * weight)
    # The root of x²(x + ν)² = k(2x + ν). From at most 26% above it, four Newton steps give nine digits.
    k = r * (r + nu) * weight
    rate = min(_compute_cube_root(2 * k), math.sqrt(k / nu))
    for _ in range(4):
        product, derivative = rate * (rate + nu), 2 * rate + nu
        rate -= (product * product - k * derivative) / (2 * (product * derivative - k))
    return rate


@kernel
def _compute_cube_root(value: float) -> float:
    """Unlike ``cbrt``, this vectorises: a third of the bit pattern gives 1/∛ within 4%, and Newton steps refine it."""
    inverse = np.int64(0x553EF0FF289DD796 - (np.float64(value).view(np.int64) >> 32) * 0x55555555).view(np.float64)
    for _ in range(4):
        inverse *= 4 / 3 - (value * inverse) * (inverse * inverse) * (1 / 3)
    return value * inverse * inverse


@kernel
def compute_price_sensitivity(model: CostModel, rate: float, price: float) -> float:
    """Return -dx/d`price` of an optimal rate x: |φ′|/(φ″·price), or 0 where x is clipped."""
    if model.staleness == AOII:
        y = rate + model.change_rate
        sensitivity = rate * y * (rate + y) / (2 * (rate * rate + rate * y + y * y) * price)
    else:
        sensitivity = rate / ((2 if model.staleness == AOI else 3) * price)
    return sensitivity if (model.rate_min < rate) & (rate < model.rate_max) else 0.0


@kernel
def clip_rate(model: CostModel, rate: float) -> float:
    return min(max(rate, model.rate_min), model.rate_max)


@kernel
def decode_rate(model: CostModel, action: float) -> float:
    """Return the rate that `action` requests: -1 is `rate_min` and 1 is `rate_max`, on a logarithmic scale."""
    return model.rate_min * compute_exp(model.log_rate_range * (action + 1) / 2)


def encode_rates(model: CostModel, rates: np.ndarray) -> np.ndarray:
    """Return the actions that request `rates`, clipped to [-1, 1]."""
    return np.clip(np.log(rates / model.rate_min) * (2 / model.log_rate_range) - 1, -1, 1)
