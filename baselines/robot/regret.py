"""Regret and fit as functions of the slot."""

from collections.abc import Mapping

import numpy as np

from mtc_envs.robot.energy import RobotEnergy
from mtc_envs.robot.hindsight import dynamic_optimum

CURVES = ("static_regret", "dynamic_regret", "fit")
_POINT_COUNT = 100


def aggregate_curves(simulator: RobotEnergy) -> dict[str, np.ndarray]:
    """Return `CURVES` and t at up to 100 slots t, summed over a finished batch, whose size is `episodes`.

    The static regret at t is against the optimal constant rates for the first t slots (eq. 4 with T = t).
    """
    params, history = simulator.params, simulator.state.history
    if not params.regret:
        return {}
    slots = np.unique(np.ceil(np.linspace(0, params.horizon, _POINT_COUNT + 1)[1:]).astype(int))
    energy, _, urgency = simulator.get_conditions()
    segments = np.split(np.array([energy, urgency]), slots[:-1], axis=2)
    sums = np.stack([segment.sum(axis=2, keepdims=True) for segment in segments]).cumsum(axis=0)
    static = dynamic_optimum(sums[:, 0], sums[:, 1], params).cost.sum(axis=1)
    dynamic = np.cumsum([dynamic_optimum(segment[0], segment[1], params).cost.sum() for segment in segments])
    cost, fit = (history[name][:, slots - 1].sum(axis=0) for name in ("cost", "fit"))
    counts = {"episodes": np.array([simulator.n_lanes]), "slots": slots * simulator.n_lanes}
    return counts | dict(zip(CURVES, (cost - static, cost - dynamic, fit), strict=True))


def compute_mean_curves(aggregates: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `slots` and the `CURVES`, averaged over episodes."""
    return {name: aggregates[name] / aggregates["episodes"] for name in ("slots", *CURVES)}
