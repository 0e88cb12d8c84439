"""The model's formulas written out plainly, and cvxpy's solutions, to check the kernels against."""

import cvxpy as cp
import numpy as np

MEASURES = ["aoi", "voi", "aoii"]


def compute_phi(params, x):
    r, nu = params.rate_ref, params.change_rate
    return {"aoi": r / x, "voi": (r / x) ** 2, "aoii": r * (r + nu) / (x * (x + nu))}[params.staleness]


def compute_total_cost(params, energy, urgency, rates):
    return np.sum(energy * rates + urgency * compute_phi(params, rates))


def compute_total_fit(params, energy, rates):
    return np.maximum(np.sum(energy * rates - params.budget_mw, axis=0), 0).sum()


def compute_team_costs(params, energy, urgency, rates):
    c = 1 - np.exp(-params.collision_window_s * (rates.sum(axis=-1, keepdims=True) - rates))
    return energy * rates * (1 + c) + urgency * compute_phi(params, rates * (1 - c**2))


def compute_requested_rates(params, actions):
    return params.rate_min * (params.rate_max / params.rate_min) ** ((np.clip(actions, -1, 1) + 1) / 2)


def solve_with_cvxpy(params, energy, urgency, labels, budgets=False):
    """Return the minimum of Σf, or Σf + ρF, when slots with one label share their rates."""
    members = np.equal.outer(np.unique(labels), labels).astype(float)
    energy, urgency, n_slots = members @ energy, members @ urgency, len(energy)
    x, r, nu = cp.Variable(energy.shape), params.rate_ref, params.change_rate
    if params.staleness == "aoii":
        stale = r * (r + nu) * cp.exp(-cp.log(x) - cp.log(x + nu))
    else:
        stale = cp.power(x / r, -1 if params.staleness == "aoi" else -2)
    objective = cp.sum(cp.multiply(energy, x) + cp.multiply(urgency, stale))
    if budgets:
        overdrafts = cp.sum(cp.multiply(energy, x), axis=0) - n_slots * params.budget_mw
        objective += params.fit_penalty * cp.sum(cp.pos(overdrafts))
    feasible = [x >= params.rate_min, x <= params.rate_max, cp.mean(x, axis=1) <= params.capacity_per_robot]
    return cp.Problem(cp.Minimize(objective), feasible).solve(cp.CLARABEL)


def compute_packet_energy(tx_mw):
    """Return the energy in mJ at the default airtime, circuit power and efficiency."""
    return 0.001 * (50 + tx_mw / 0.3)


def compute_threshold_mw(bandwidth_hz):
    """Return the received power at which Shannon's capacity carries the default packet, at the default noise."""
    return 10**-14.1 * bandwidth_hz * (2 ** (256_000 / bandwidth_hz) - 1)
