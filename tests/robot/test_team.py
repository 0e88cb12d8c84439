import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy.optimize import brentq, minimize

import mtc_envs
from baselines import evaluate, make_policy
from mtc_envs.robot.contention import nash_equilibrium, social_optimum
from mtc_envs.robot.parameters import TeamParams
from tests.robot.episodes import TEAM, get_conditions, make_started_env, run_episode, sample_actions
from tests.robot.reference import MEASURES, compute_requested_rates, compute_team_costs


@pytest.mark.filterwarnings("error")
def test_pettingzoo_s_own_checks_pass_with_no_warning():
    parallel_api_test(mtc_envs.parallel_env(TEAM, horizon=20), num_cycles=50)
    parallel_seed_test(lambda: mtc_envs.parallel_env(TEAM, horizon=20))


@pytest.mark.parametrize("measure", MEASURES)
def test_each_robot_receives_its_own_cost_and_observation(measure):
    params = {"horizon": 15, "n_robots": 3, "staleness": measure}
    joint, team = make_started_env(TEAM, **params), mtc_envs.parallel_env(TEAM, **params)
    actions = sample_actions(joint)
    observations, rewards, metrics = run_episode(joint, actions)

    (e, _, w), x, t = get_conditions(joint), compute_requested_rates(joint.params, actions), np.arange(1, 16)[:, None]
    costs, c = compute_team_costs(joint.params, e, w, x), 1 - np.exp(-0.02 * (x.sum(axis=1, keepdims=True) - x))
    logs = np.log([e / 0.15, w, e.cumsum(axis=0) / t / 0.15, w.cumsum(axis=0) / t])
    np.testing.assert_allclose(observations, np.dstack([*logs, c, t / 15 + 0 * c]).reshape(15, -1), atol=1e-5)
    np.testing.assert_allclose(rewards, -costs.mean(axis=1))
    expected = {
        "score": costs.sum() / 15,
        "cost": costs.sum(),
        "rate_hz": x.mean(),
        "collision_rate": np.average(c, weights=x),
        "energy_mj": np.sum(e * x * (1 + c)),
        "reports": x.sum(),
        "availability": np.mean(1 - np.exp(-0.5 * x * (1 - c**2))),
        "battery_days": 1e7 / np.mean(e * x * (1 + c), axis=0).max() / 86_400,
    }
    assert metrics == pytest.approx(expected)

    team.reset(seed=0)
    for action, observation, cost in zip(actions, observations, costs, strict=True):
        agent_observations, agent_rewards, *_ = team.step(dict(zip(team.agents, action[:, None], strict=True)))
        np.testing.assert_array_equal(np.concatenate(list(agent_observations.values())), observation)
        np.testing.assert_allclose(list(agent_rewards.values()), -cost)


@st.composite
def draw_game(draw):
    n_robots, rng = draw(st.integers(1, 8)), np.random.default_rng(draw(st.integers(0, 999)))
    window = draw(st.sampled_from([0, 0.002, 0.02, 0.03, 0.04, 0.1]))
    params = {"n_robots": n_robots, "collision_window_s": window, "staleness": draw(st.sampled_from(MEASURES))}
    return TeamParams.parse(params), 0.05 * 50 ** rng.random(n_robots), 0.25 * 32 ** rng.random(n_robots)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(draw_game())
def test_no_robot_gains_by_leaving_the_equilibrium(game):
    params, energy, urgency = game
    rates, cost = nash_equilibrium(energy, urgency, params)
    costs = compute_team_costs(params, energy, urgency, rates)
    assert cost == pytest.approx(costs.sum())
    for robot in range(params.n_robots):
        candidates = np.tile(rates, (500, 1))
        candidates[:, robot] = np.linspace(2, 20, 500)
        assert compute_team_costs(params, energy, urgency, candidates)[:, robot].min() >= costs[robot] * (1 - 1e-8)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(draw_game())
def test_the_social_optimum_is_the_best_that_scipy_finds_from_several_starts(game):
    params, energy, urgency = game

    def compute_log_cost(rates):
        return np.log(compute_team_costs(params, energy, urgency, rates).sum())

    starts = np.random.default_rng(0).uniform(2, 20, (4, params.n_robots))
    found = min(minimize(compute_log_cost, start, bounds=[(2, 20)] * params.n_robots).fun for start in starts)
    rates, cost = social_optimum(energy, urgency, params)
    assert 2 - 1e-9 <= rates.min() <= rates.max() <= 20 + 1e-9
    assert np.log(cost) == pytest.approx(compute_log_cost(rates))
    assert np.log(cost) <= found + 1e-9


def test_independent_omd_reaches_the_equilibrium_of_equal_robots():
    def compute_best_response_gap(x):
        c = 1 - np.exp(-0.02 * 3 * x)
        return x - np.sqrt(5 * 1 / 0.2) / ((1 + c) * np.sqrt(1 - c))

    slot, robot = np.divmod(np.arange(4 * 1500), 4)
    params = {"trace": pd.DataFrame({"slot": slot, "robot": robot, "energy": 0.2, "urgency": 1}), "horizon": 1500}
    env, policy = make_started_env(TEAM, **params), make_policy("omd", TEAM, params | {"trace_part": "all"})
    observation, state = env.reset(seed=0)[0], None
    for _ in range(1500):
        action, state = policy.predict(observation, state)
        observation = env.step(action)[0]
    np.testing.assert_allclose(
        compute_requested_rates(env.params, action), brentq(compute_best_response_gap, 2, 20), rtol=1e-4
    )


@pytest.mark.parametrize(("window", "min_ratio", "max_ratio"), [(0, 1, 1), (0.02, 1.1, 1.5), (0.04, 5, 25)])
def test_no_policy_beats_the_social_optimum_and_anarchy_costs_more_with_the_window(window, min_ratio, max_ratio):
    params = {"collision_window_s": window, "horizon": 60}
    optimum = evaluate("social_optimum", TEAM, params, 16)["score"]
    names = ("random", "fixed", "omd", "local_toll", "follow_last", "nash")
    rivals = {name: evaluate(name, TEAM, params, 16)["score"] for name in names}
    assert all((scores >= optimum * (1 - 1e-9)).all() for scores in rivals.values())
    assert min_ratio - 1e-9 <= rivals["nash"].mean() / optimum.mean() <= max_ratio + 1e-9


@pytest.mark.parametrize("name", ["omd", "local_toll", "follow_last", "nash", "social_optimum"])
def test_scores_stay_finite_when_almost_nothing_is_delivered(name):
    params = {"collision_window_s": 1.4, "horizon": 5, "staleness": "voi"}
    assert np.isfinite(evaluate(name, TEAM, params, 2)).all(axis=None)
