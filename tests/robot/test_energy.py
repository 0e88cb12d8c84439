import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from mtc_envs.robot.costs import compute_staleness
from mtc_envs.robot.parameters import RateParams
from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env, run_episode, sample_actions
from tests.robot.reference import (
    MEASURES,
    compute_phi,
    compute_requested_rates,
    compute_total_cost,
    compute_total_fit,
    solve_with_cvxpy,
)


def compute_granted_rates(params, actions):
    z, low = compute_requested_rates(params, actions), params.rate_min
    room = params.n_robots * (params.capacity_per_robot - low)
    return low + (z - low) * np.minimum(room / np.sum(z - low, axis=1, keepdims=True), 1)


@pytest.mark.parametrize("measure", MEASURES)
def test_rewards_and_observations_follow_the_model(measure):
    env = make_started_env(horizon=40, staleness=measure, budget_mw=0.6)
    actions, params = sample_actions(env), env.params
    observations, rewards, _ = run_episode(env, actions)

    (e, _, w), x, t = get_conditions(env), compute_granted_rates(params, actions), np.arange(1, 41)[:, None]
    assert 0 < np.isclose(x.sum(axis=1), 56).mean() < 1
    overdraft = np.cumsum(e * x - 0.6, axis=0)
    fit = np.maximum(overdraft, 0).sum(axis=1)
    np.testing.assert_allclose(
        rewards, -(np.sum(e * x + w * compute_phi(params, x), axis=1) + 4 * np.diff(fit, prepend=0)) / 8
    )
    logs = np.log([e / 0.15, w, e.cumsum(axis=0) / t / 0.15, w.cumsum(axis=0) / t])
    np.testing.assert_allclose(observations, np.hstack([*logs, np.minimum(overdraft / 2.4, 30), t / 40]), atol=1e-5)


def test_metrics_follow_their_definitions():
    env = make_started_env(
        horizon=60, slot_s=2, block_prob=0.5, block_db=30, deadline_attempts=2, max_age_s=0.3, battery_j=500
    )
    actions, params = sample_actions(env), env.params
    _, rewards, metrics = run_episode(env, actions)

    (e, p, w), x = get_conditions(env), compute_granted_rates(params, actions)
    cost, fit, attempts = compute_total_cost(params, e, w, x), compute_total_fit(params, e, x), stats.geom(p)
    mean_attempts = np.average(attempts.mean(), weights=x)
    variance = np.average(attempts.var() + (attempts.mean() - mean_attempts) ** 2, weights=x)
    expected = {
        "score": (cost + 4 * fit) / 60,
        "cost": cost,
        "fit": fit,
        "energy_mj": 2 * np.sum(e * x),
        "reports": 2 * x.sum(),
        "reliability": np.average(attempts.cdf(2), weights=x),
        "latency_s": 0.001 * mean_attempts,
        "jitter_s": 0.001 * np.sqrt(variance),
        "availability": stats.expon.cdf(0.3, scale=1 / x).mean(),
        "battery_days": 500_000 / np.mean(e * x, axis=0).max() / 86_400,
    }
    assert metrics == pytest.approx(expected)
    assert metrics["score"] == pytest.approx(-8 * rewards.sum() / 60)


def test_the_episode_starts_with_zeros_and_terminates_at_the_horizon():
    env = gym.make(ENERGY, horizon=2)
    assert not env.reset(seed=0)[0].any()
    assert [env.step(np.zeros(8))[2:4] for _ in range(2)] == [(False, False), (True, False)]


def test_regrets_are_the_cost_above_cvxpy_s_benchmarks():
    env = make_started_env(horizon=20, regret=True, regret_window=6)
    metrics = run_episode(env, sample_actions(env))[2]
    energy, _, urgency = get_conditions(env)
    for name, window in [("static_regret", 20), ("dynamic_regret", 1), ("periodic_regret", 6)]:
        optimum = solve_with_cvxpy(env.params, energy, urgency, np.arange(20) // window)
        assert metrics["cost"] - metrics[name] == pytest.approx(optimum, rel=1e-6)


def test_a_step_limit_gives_regrets_over_the_elapsed_slots_and_zero_in_running_episodes():
    envs = gym.make_vec(ENERGY, 2, regret=True, max_episode_steps=5)
    envs.reset(seed=0)
    envs.step(np.zeros((2, 8)))
    envs.reset(options={"reset_mask": np.array([False, True])})
    metrics = [envs.step(np.zeros((2, 8))) for _ in range(4)][-1][4]["metrics"]
    short = run_episode(make_started_env(horizon=5, regret=True), np.zeros((5, 8)))[2]
    assert metrics["dynamic_regret"].tolist() == pytest.approx([short["dynamic_regret"], 0])


@pytest.mark.parametrize("measure", MEASURES)
def test_staleness_is_that_of_simulated_poisson_reports(measure):
    rng = np.random.default_rng(0)

    def simulate_staleness(rate):
        gaps, first_change = rng.exponential(1 / rate, 400_000), rng.exponential(1 / 2, 400_000)
        areas = {"aoi": gaps**2 / 2, "voi": gaps**3 / 3, "aoii": np.maximum(gaps - first_change, 0) ** 2 / 2}
        return areas[measure].sum() / gaps.sum()

    model = RateParams.parse({"staleness": measure}).cost_model
    for rate in (2, 13):
        assert compute_staleness(model, rate) == pytest.approx(
            simulate_staleness(rate) / simulate_staleness(5), rel=0.03
        )


@pytest.mark.parametrize(
    ("env_id", "params", "message"),
    [
        (ENERGY, {"rate_min": 20}, "rate_min .* below rate_max"),
        (ENERGY, {"capacity_per_robot": 2}, "capacity_per_robot"),
        (ENERGY, {"capacity_per_robot": 21}, "capacity_per_robot"),
        (ENERGY, {"urgency_range": (2, 1)}, "urgency_range"),
        (ENERGY, {"n_robots": 4000, "horizon": 10**6}, "n_robots × horizon"),
        (TEAM, {"collision_window_s": 20}, "no report would be delivered"),
    ],
)
def test_parameters_that_contradict_each_other_are_rejected(env_id, params, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **params)
