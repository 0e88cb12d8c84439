import functools

import gymnasium as gym
import numpy as np
import pytest

import mtc_envs
from baselines import evaluate, make_policy
from baselines.grant.events import Events
from baselines.grant.links import learn_links
from mtc_envs.grant.statistics import COLUMN_COUNT, RECEIVED

ENV = "mtc/UplinkGrantOnline-v0"
SHORT = {"horizon": 800}


@functools.cache
def compute_mean_return(name, **settings):
    """Return the mean per 200 slots."""
    return evaluate(make_policy(name, ENV, SHORT, **settings), ENV, SHORT, 12)["return"].mean() / 4


def test_each_source_of_information_adds_to_the_return():
    names = ["random_access", "round_robin", "calendar", "counts", "logistic", "genie"]
    returns = [compute_mean_return(name) for name in names]
    assert np.diff(returns).min() > 10
    assert returns[2] + 10 < compute_mean_return("di", rule="paper") < compute_mean_return("di") < returns[-1]


def test_the_calendar_approaches_the_genie_when_all_traffic_is_periodic():
    params = {"n_sources": 0, "periods": (13, 31, 50)}
    calendar, genie = (evaluate(name, ENV, params, 8)["return"].mean() for name in ("calendar", "genie"))
    assert 0.98 * genie < calendar <= genie


def test_round_robin_takes_the_devices_in_turn_with_no_state():
    params = {"n_devices": 7, "n_grants": 3, "horizon": 333}
    env, policy = gym.make(ENV, **params), make_policy("round_robin", ENV, params)
    observation = env.reset(seed=0)[0]
    for slot in range(333):
        action = policy.predict(observation)[0]
        assert set(np.flatnonzero(action)) == {(3 * slot + j) % 7 for j in range(3)}
        observation = env.step(action)[0]


def test_di_scores_by_the_links_of_the_episodes_own_log_and_forgets_them_at_a_reset():
    params = {"horizon": 400, "n_devices": 10, "event_rate": 0.03}
    policy = make_policy("di", ENV, params, rule="paper", refit_interval=250, min_due=0.999)
    envs, state = gym.make_vec(ENV, 1, **params), None
    observations = envs.reset(seed=0)[0]
    for _ in range(2):
        log, weights, checked_count = np.zeros((400, 10), bool), np.zeros((10, 10, 10)), 0
        for slot in range(401):
            actions, state = policy.predict(observations, state)
            if slot == 250:
                links = learn_links(Events.from_packets(*np.nonzero(log), slot, 10, 16), 10, "paper")
                weights[links["source"], links["lag"] - 1, links["target"]] = links["di_bits"] / 2
            columns = {name: values[0] for name, values in envs.split_observation(observations).items()}
            (devices,) = np.nonzero(columns["received"])
            log[slot - np.rint(1 / columns["recency"][devices]).astype(int), devices] = True
            if 10 < slot < 250 or slot > 260:
                expected = (log[slot - 10 : slot][::-1].T[:, :, None] * weights).max(axis=(0, 1))
                np.testing.assert_allclose(actions[0], expected, atol=2e-3)
                checked_count += expected.any()
            observations = envs.step(actions)[0]
        assert checked_count > 50


def test_logistic_predicts_the_fraction_of_its_grants_that_are_used():
    policy = make_policy("logistic", ENV, SHORT, products=True)
    envs, predicted, used = gym.make_vec(ENV, 8, step_info=True, **SHORT), [], []
    observations = envs.reset(seed=0)[0]
    for _ in range(800):
        actions = policy.predict(observations)[0]
        observations, *_, info = envs.step(actions)
        predicted.extend(actions[info["granted"] == 1] + policy.settings.min_probability)
        used.extend(1 - info["wasted"][info["granted"] == 1])
    predicted, used = np.array(predicted), np.array(used)
    for mask in predicted < 0.5, predicted >= 0.5:
        assert used[mask].mean() == pytest.approx(predicted[mask].mean(), abs=0.05)


def test_logistic_reads_the_previous_row_and_clears_it_at_a_reset():
    params = {"n_devices": 2, "horizon": 20}
    policy = make_policy("logistic", ENV, params, products=True, rows=2, min_probability=0)
    # The logit is ln 3 for a packet in the last slot, minus ln 9 if the slot before it had one too.
    policy.weights[:], policy.product_weights[:], policy.intercept = 0, 0, 0
    policy.weights[RECEIVED], policy.product_weights[RECEIVED, COLUMN_COUNT + RECEIVED] = np.log(3), -np.log(9)
    rows = np.zeros((2, 2, COLUMN_COUNT), np.float32)
    rows[:, 0, RECEIVED] = 1
    scores, state = policy.predict(rows.reshape(2, -1))
    np.testing.assert_allclose(scores, [[0.75, 0.5], [0.75, 0.5]], atol=1e-6)
    scores, _ = policy.predict(rows.reshape(2, -1), state, np.array([False, True]))
    np.testing.assert_allclose(scores, [[0.25, 0.5], [0.75, 0.5]], atol=1e-6)


def test_the_previous_row_raises_the_return_of_logistic():
    assert compute_mean_return("logistic", rows=2) > compute_mean_return("logistic")


def test_network_reads_the_latest_rows_from_the_newest_to_the_oldest():
    policy = make_policy("network", ENV, {"n_devices": 1, "horizon": 20}, episodes=1, steps=1, min_probability=0)
    # A packet that was received i slots before the last one multiplies the odds by i + 2.
    weights = np.zeros((4 * COLUMN_COUNT, 1), np.float32)
    weights[RECEIVED::COLUMN_COUNT, 0] = np.log([2, 3, 4, 5])
    policy.network, state = [(weights, np.zeros(1, np.float32))], None
    for slot, odds in enumerate([2, 3, 4, 5, 1]):
        row = np.zeros(COLUMN_COUNT, np.float32)
        row[RECEIVED] = slot == 0
        scores, state = policy.predict(row, state)
        assert scores[0] == pytest.approx(odds / (1 + odds), abs=1e-6)


def test_network_has_a_higher_return_than_the_linear_logistic():
    assert compute_mean_return("network", steps=1000) > compute_mean_return("logistic")


@pytest.mark.parametrize("device_count", [16, 128])
def test_a_fitted_logistic_carries_over_to_another_size(device_count):
    params, policy = SHORT | {"n_devices": device_count}, make_policy("logistic", ENV, SHORT)
    logistic, counts = (evaluate(rival, ENV, params, 4)["return"].mean() for rival in (policy, "counts"))
    assert logistic > counts


def test_the_devices_rewards_sum_to_the_controllers():
    params = {"horizon": 60, "n_devices": 9}
    team, env = mtc_envs.parallel_env(ENV, **params), gym.make(ENV, **params)
    team.reset(seed=1), env.reset(seed=1)
    for actions in np.random.default_rng(0).uniform(-1, 0.3, (60, 9, 1)).astype(np.float32):
        rewards = team.step(dict(zip(team.agents, actions, strict=True)))[1]
        assert sum(rewards.values()) == pytest.approx(env.step(actions.ravel())[1])


def test_pettingzoo_accepts_the_team():
    from pettingzoo.test import parallel_api_test

    parallel_api_test(mtc_envs.parallel_env(ENV, horizon=30, n_devices=5), num_cycles=100)


@pytest.mark.parametrize("device_count", [16, 32, 128])
def test_the_pretrained_agent_beats_link_counts_at_any_size(device_count):
    params = SHORT | {"n_devices": device_count}
    agent, counts = (evaluate(name, ENV, params, 6)["return"] for name in ("pretrained", "counts"))
    assert (agent > counts).all()
