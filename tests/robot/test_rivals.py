"""The priced and tolled baselines, against plain references."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar

from baselines import evaluate, make_policy
from baselines.robot.features import compute_soft_budget
from baselines.robot.guarantee import compute_guarantee, compute_team_guarantee
from baselines.robot.mirror import MIRRORS
from mtc_envs.robot.conditions import compute_max_conditions
from mtc_envs.robot.parameters import EnergyParams, TeamParams
from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env
from tests.robot.reference import MEASURES, compute_phi, compute_requested_rates, compute_team_costs
from tests.robot.test_policies import record_rates, solve_capacity_price


def compute_forecasts(env, mean_weight):
    """Return the forecasts of energy and urgency after each slot, as (2, slots, robots)."""
    values = np.array(get_conditions(env))[[0, 2]]
    running_means = values.cumsum(axis=1) / np.arange(1, env.params.horizon + 1)[:, None]
    return (1 - mean_weight) * values + mean_weight * running_means


@pytest.mark.parametrize(("offset", "width", "mean_weight"), [(2.5, 1, 0), (0.5, 3, 0.4), (-1, 0.2, 1)])
def test_priced_follow_last_minimises_the_forecast_cost_at_the_sigmoid_price(offset, width, mean_weight):
    params = {"horizon": 25, "budget_mw": 0.7}
    env = make_started_env(**params)
    policy = make_policy("priced_follow_last", ENERGY, params, offset=offset, width=width, mean_weight=mean_weight)
    rates = record_rates(env, policy)
    energy, urgency = compute_forecasts(env, mean_weight)
    overdrafts = np.cumsum(get_conditions(env)[0] * rates - 0.7, axis=0) / (0.1 * 25 * 0.7)
    np.testing.assert_allclose(rates[0], 7)
    for t in range(24):
        remaining = 1 - (t + 1) / 25
        price = 4 / (1 + np.exp((offset * remaining - overdrafts[t]) / (width * np.sqrt(remaining))))
        expected = solve_capacity_price(lambda m, e=(1 + price) * energy[t], w=urgency[t]: np.sqrt(5 * w / (e + m)))
        np.testing.assert_allclose(rates[t + 1], expected, rtol=1e-4)


@pytest.mark.parametrize(("overdraft", "progress"), list(itertools.product([-0.5, 0.25, 2], [0.125, 0.875])))
def test_the_default_price_is_the_marginal_cost_of_energy_under_soft_budget(overdraft, progress):
    params = {"n_robots": 1, "capacity_per_robot": 20}
    observations = np.array([[0, 0, 0, 0, overdraft + delta, progress] for delta in (-1e-6, 0, 1e-6)])
    potentials = compute_soft_budget(observations, EnergyParams.parse(params))
    price = 4 * (overdraft > 0) - (potentials[2] - potentials[0]) / (2e-6 * 0.1 * 500 * 0.9)
    action, _ = make_policy("priced_follow_last", ENERGY, params).predict(observations[1])
    assert compute_requested_rates(EnergyParams.parse(params), action) == pytest.approx(
        np.sqrt(5 / (0.15 * (1 + price))), rel=1e-5
    )


@pytest.mark.parametrize(("measure", "toll", "mean_weight"), list(zip(MEASURES, [0.2, 0, 1], [0, 0.3, 1], strict=True)))
def test_local_toll_minimises_each_robot_s_tolled_cost(measure, toll, mean_weight):
    params = {"horizon": 10, "n_robots": 3, "staleness": measure}
    env = make_started_env(TEAM, **params)
    rates = record_rates(env, make_policy("local_toll", TEAM, params, toll=toll, mean_weight=mean_weight))
    energy, urgency = compute_forecasts(env, mean_weight)[:, :-1].reshape(2, -1)
    expected = [
        minimize_scalar(lambda x, e=e, w=w: (e + toll) * x + w * compute_phi(env.params, x), bounds=(2, 20)).x
        for e, w in zip(energy, urgency, strict=True)
    ]
    np.testing.assert_allclose(rates[0], 5)
    np.testing.assert_allclose(rates[1:].ravel(), expected, rtol=1e-4)


def test_the_team_s_follow_last_minimises_the_last_slot_s_total_cost():
    params = {"horizon": 10, "n_robots": 4, "collision_window_s": 0.05}
    env = make_started_env(TEAM, **params)
    rates = record_rates(env, make_policy("follow_last", TEAM, params))
    for actual, e, w in zip(rates[1:], *compute_forecasts(env, 0)[:, :-1], strict=True):
        expected = minimize(
            lambda x, e=e, w=w: compute_team_costs(env.params, e, w, x).sum(),
            np.full(4, 5),
            bounds=[(2, 20)] * 4,
            tol=1e-13,
        )
        np.testing.assert_allclose(actual, expected.x, rtol=1e-3)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("toll", "externality_weight"), [(0.3, 0), (0, 1), (0.1, 0.5)])
def test_tolled_omd_descends_the_own_cost_plus_the_tolls(measure, toll, externality_weight):
    params = {"horizon": 20, "n_robots": 5, "staleness": measure}
    env, settings = make_started_env(TEAM, **params), {"toll": toll, "externality_weight": externality_weight}
    rates = record_rates(env, make_policy("omd", TEAM, params, lazy=False, start_rate=4, **settings))
    expected = np.full(5, 4.0)
    for actual, (e, _, w) in zip(rates, np.swapaxes(get_conditions(env), 0, 1), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
        jacobian = compute_team_costs(env.params, e, w, expected + 1e-9j * np.eye(5)).imag / 1e-9  # [j, i] is ∂fᵢ/∂xⱼ
        own_derivatives = np.diag(jacobian)
        gradient = own_derivatives + toll + externality_weight * (jacobian.sum(axis=1) - own_derivatives)
        expected = np.clip(expected * np.exp(-0.05 * gradient), 2, 20)


@pytest.mark.parametrize(("measure", "mirror"), list(itertools.product(MEASURES, MIRRORS)))
def test_the_team_s_theory_step_matches_enumeration(measure, mirror):
    params = {"n_robots": 2, "staleness": measure, "collision_window_s": 0.05}
    checked = TeamParams.parse(params)
    rates = np.array(list(itertools.product(np.linspace(2, 20, 19), repeat=2)))
    urgency = compute_max_conditions(checked)[1]
    max_gradient = np.abs(compute_team_costs(checked, 0, urgency, rates + np.array([1e-9j, 0]))[:, 0].imag / 1e-9).max()
    x = rates[:, 0]
    regulariser, scale = ((x - 5) ** 2 / 2, 1) if mirror == "euclidean" else (x * np.log(x / 5) - x, 20)
    expected = np.ptp(regulariser), scale * max_gradient**2
    assert compute_team_guarantee(checked, mirror, 5) == pytest.approx(expected)
    policy = make_policy("omd", TEAM, params, mirror=mirror, step_size=None)
    assert policy.step_size == pytest.approx(np.sqrt(2 * expected[0] / (expected[1] * 500)))


def test_the_team_s_theory_step_stays_at_the_start_rate_when_the_gradient_bound_overflows():
    params = {"collision_window_s": 1.4, "horizon": 5, "staleness": "voi"}
    episodes = evaluate(make_policy("omd", TEAM, params, step_size=None), TEAM, params, 2)
    np.testing.assert_allclose(episodes["rate_hz"], 5)


def test_start_rate_sets_the_first_rates_and_the_regulariser_s_centre():
    np.testing.assert_allclose(record_rates(make_started_env(horizon=1), make_policy("omd", ENERGY, start_rate=3)), 3)
    params = EnergyParams.parse({"n_robots": 2})  # the farthest vertex from (3, 3) is (12, 2)
    assert compute_guarantee(params, "euclidean", 3).regulariser_range == pytest.approx((9**2 + 1**2) / 2)


@pytest.mark.parametrize(("env_id", "start_rate"), [(ENERGY, 1), (ENERGY, 8), (TEAM, 21)])
def test_an_infeasible_start_rate_raises(env_id, start_rate):
    with pytest.raises(ValueError, match="start_rate must be from 2 to"):
        make_policy("omd", env_id, start_rate=start_rate)


@pytest.mark.parametrize(("dynamics", "lag"), [("mobile", 1), ("adversarial", 2), ("stationary", None)])
def test_priced_follow_leader_converges_to_the_forecast_that_suits_the_dynamics(dynamics, lag):
    params = {"horizon": 60, "dynamics": dynamics, "fit_penalty": 0, "shadow_db": 0, "block_prob": 0, "speed_mps": 0}
    env = make_started_env(**params)
    rates = record_rates(env, make_policy("priced_follow_leader", ENERGY, params))
    energy, _, urgency = get_conditions(env)
    for t in range(40, 60):
        forecast = urgency[t - lag] if lag else urgency[:t].mean(axis=0)
        expected = solve_capacity_price(lambda m, w=forecast: np.sqrt(5 * w / (energy[0] + m)))
        np.testing.assert_allclose(rates[t], expected, rtol=1e-4)
