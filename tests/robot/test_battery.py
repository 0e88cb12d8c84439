"""The dynamics of ``mtc/RobotBattery-v0``."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

import mtc_envs
from tests.robot.episodes import BATTERY, ENERGY, make_started_env, record_batch
from tests.robot.reference import MEASURES, compute_packet_energy, compute_threshold_mw

# The loss is that of 6.5 m, since the hall's width adds under 0.06 dB. The batteries never limit.
CONSTANT_CHANNEL = {"hall_m": (1, 1), "speed_mps": 0, "shadow_db": 0, "block_prob": 0, "battery_mj": 1e6}


def send_always(*action):
    return lambda shape: np.tile(action, (shape[0], shape[1] // len(action)))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "n_robots": st.integers(1, 6),
            "battery_mj": st.sampled_from([0.01, 0.2, 2, 50]),
            "harvest_mw": st.sampled_from([0, 0.75, 30]),
            "harvest_persistence": st.sampled_from([0, 0.97]),
            "amp_efficiency": st.sampled_from([0.1, 1]),
            "bandwidth_action": st.booleans(),
        }
    )
)
def test_energy_is_conserved_and_no_battery_leaves_its_range(params):
    steps, metrics = record_batch(4, horizon=60, **params)
    start = params["battery_mj"] / 2
    expected = start + np.cumsum(steps["harvest_mj"] - steps["spent_mj"] - steps["overflow_mj"], axis=0)
    np.testing.assert_allclose(steps["battery_mj"], expected, atol=1e-9)
    assert 0 <= steps["battery_mj"].min() <= steps["battery_mj"].max() <= params["battery_mj"]
    assert (steps["battery_mj"][steps["overflow_mj"] > 0] == params["battery_mj"]).all()
    balance = start * params["n_robots"] + steps["harvest_mj"].sum(axis=(0, 2)) - metrics["energy_mj"]
    np.testing.assert_allclose(balance - metrics["overflow_mj"], steps["battery_mj"][-1].sum(axis=1), atol=1e-9)


def test_a_robot_sends_exactly_when_it_requests_to_and_its_battery_covers_the_packet():
    steps, _ = record_batch(8, horizon=100, battery_mj=1)
    send, power = np.moveaxis(steps["action"].reshape(100, 8, 8, 2), 3, 0)
    tx_mw = 10 ** ((-10 + 33 * (power + 1) / 2) / 10)
    charge = np.concatenate([np.full((1, 8, 8), 0.5), steps["battery_mj"][:-1]])
    expected = (send > 0) & (compute_packet_energy(tx_mw) <= charge)
    assert 0.05 < expected.mean() < 0.4
    np.testing.assert_array_equal(steps["sent"], expected)
    np.testing.assert_allclose(steps["tx_mw"], expected * tx_mw)
    np.testing.assert_allclose(steps["spent_mj"], expected * compute_packet_energy(tx_mw))
    assert not steps["delivered"][~expected].any()


@pytest.mark.parametrize("measure", ["aoi", "voi"])
def test_ages_rewards_observations_and_metrics_follow_their_definitions(measure):
    params = {"horizon": 80, "staleness": measure, "max_age_slots": 4, "age_cap_slots": 9, "violation_cost": 3}
    steps, metrics = record_batch(3, **params)
    ages = [np.ones((3, 8))]
    for delivered in steps["delivered"]:
        ages.append(np.where(delivered, 1, np.minimum(ages[-1] + 1, 9)))
    previous_ages, ages = np.array(ages[:-1]), np.array(ages[1:])
    costs = steps["urgency"] * (ages / 5) ** (1 if measure == "aoi" else 2) + 3 * (ages > 4)
    np.testing.assert_array_equal(steps["age"], ages)
    np.testing.assert_allclose(steps["agent_rewards"], -costs)
    np.testing.assert_allclose(steps["reward"], -costs.mean(axis=2))

    columns = steps["battery_mj"] / 2, ages / 4, (steps["loss_db"] - 80) / 10, np.log(steps["urgency"])
    observations = np.moveaxis(steps["observation"].reshape(80, 3, 8, 6), 3, 0)
    np.testing.assert_allclose(observations[[0, 1, 2, 4, 5]], [*columns, steps["harvest_mj"] > 0], atol=1e-5)
    loss_sums = observations[3] * np.arange(2, 82)[:, None, None]
    np.testing.assert_allclose(np.diff(loss_sums, axis=0), observations[2, 1:], atol=1e-4)

    packets, deliveries = (steps[name].sum(axis=(0, 2)) for name in ("sent", "delivered"))
    expected = {
        "score": costs.mean(axis=(0, 2)),
        "mean_age": ages.mean(axis=(0, 2)),
        "peak_age": np.sum(previous_ages * steps["delivered"], axis=(0, 2)) / deliveries,
        "availability": np.mean(ages <= 4, axis=(0, 2)),
        "delivery_rate": deliveries / packets,
        "packets": packets,
        "deliveries": deliveries,
        "empty_fraction": np.mean(steps["battery_mj"] < compute_packet_energy(0.1), axis=(0, 2)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(metrics[name], values, err_msg=name)


@pytest.mark.parametrize("measure", MEASURES)
def test_one_robot_on_a_constant_channel_has_the_closed_form_mean_age(measure):
    """The time A since a delivery is geometric: E[A] = 1/p and E[A²] = (2 - p)/p².

    With changes at probability q, the age is positive with probability q/(1 - (1 - p)(1 - q)), and then geometric too.
    """
    params = {"n_robots": 1, "horizon": 2000, "age_cap_slots": 500, "violation_cost": 0, "urgent_prob": 0}
    params |= CONSTANT_CHANNEL | {"urgency_range": (1, 1), "staleness": measure}
    _, metrics = record_batch(128, send_always(1, 2 * 23 / 33 - 1), **params)  # 13 dBm
    loss_db = 33.63 + 21.9 * np.log10(np.sqrt(6.5**2 + 1 / 9)) + 20 * np.log10(3.5)
    p, q = np.exp(-compute_threshold_mw(16e3) * 10 ** ((loss_db - 13) / 10)), 1 - np.exp(-0.2)
    assert 0.2 < p < 0.8
    mean_age = q / (1 - (1 - p) * (1 - q)) / p if measure == "aoii" else 1 / p
    assert metrics["delivery_rate"].mean() == pytest.approx(p, rel=0.01)
    assert metrics["mean_age"].mean() == pytest.approx(mean_age, rel=0.015)
    expected_score = (2 - p) / p**2 / 25 if measure == "voi" else mean_age / 5
    assert metrics["score"].mean() == pytest.approx(expected_score, rel=0.025)


def test_aoii_stays_zero_until_a_change_and_the_observation_shows_it():
    steps, _ = record_batch(16, horizon=100, staleness="aoii", harvest_mw=5)
    previous, ages, delivered = steps["age"][:-1], steps["age"][1:], steps["delivered"][1:]
    is_correct = delivered | (previous == 0)
    assert set(ages[is_correct]) == {0, 1}
    assert ages[is_correct].mean() == pytest.approx(1 - np.exp(-0.2), abs=0.02)
    np.testing.assert_array_equal(ages[~is_correct], np.minimum(previous[~is_correct] + 1, 40))
    np.testing.assert_allclose(steps["observation"][..., 1::6], steps["age"] / 10, rtol=1e-6)


@pytest.mark.parametrize("bandwidth_action", [False, True])
def test_senders_divide_the_band_and_are_delivered_with_the_rayleigh_probability(bandwidth_action):
    steps, _ = record_batch(64, horizon=100, battery_mj=1e6, bandwidth_action=bandwidth_action)
    sent = steps["sent"]
    weights = sent * (10 ** steps["action"][..., 2::3] if bandwidth_action else 1.0)
    bandwidth_khz = 128 * weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-9)
    np.testing.assert_allclose(steps["bandwidth_khz"], bandwidth_khz)
    ratios = (
        compute_threshold_mw(1000 * bandwidth_khz[sent]) * 10 ** (steps["loss_db"][sent] / 10) / steps["tx_mw"][sent]
    )
    probabilities, delivered = np.exp(-ratios), steps["delivered"][sent]
    for indices in np.array_split(np.argsort(probabilities), 8):
        assert delivered[indices].mean() == pytest.approx(probabilities[indices].mean(), abs=0.025)


@pytest.mark.parametrize(("dynamics", "persistence"), [("mobile", 0.8), ("stationary", 0)])
def test_harvesting_has_the_stated_probability_and_persistence(dynamics, persistence):
    steps, _ = record_batch(128, horizon=60, harvest_prob=0.3, harvest_persistence=0.8, dynamics=dynamics)
    is_on = steps["harvest_mj"] > 0
    np.testing.assert_allclose(steps["harvest_mj"][is_on], 0.075)
    assert (is_on[0].mean(), is_on.mean()) == pytest.approx((0.3, 0.3), abs=0.04)
    assert np.corrcoef(is_on[1:].ravel(), is_on[:-1].ravel())[0, 1] == pytest.approx(persistence, abs=0.02)


def test_with_a_layout_seed_the_hall_is_that_of_the_energy_environment():
    params = {"horizon": 50, "slot_s": 0.5, "layout_seed": 7, "tx_max_dbm": 50}
    steps, _ = record_batch(1, **params)
    energy, success, urgency = (values[0] for values in make_started_env(ENERGY, **params).simulator.get_conditions())
    np.testing.assert_array_equal(steps["urgency"][:, 0], urgency)
    np.testing.assert_allclose(compute_packet_energy(10 ** ((steps["loss_db"][:, 0] - 70) / 10)) / success, energy)


def test_each_episode_has_new_routes_that_are_uniform_in_the_hall():
    envs = gym.make_vec(BATTERY, 500)
    envs.reset(seed=0)
    routes = copy.deepcopy(envs.simulator.state.routes)
    ends = np.array([routes.x, routes.x + routes.dx, routes.y, routes.y + routes.dy])
    fractions = ends / np.array([120, 120, 60, 60])[:, None] + 0.5
    np.testing.assert_allclose(np.quantile(fractions, [0, 0.25, 1], axis=1).T, [[0, 0.25, 1]] * 4, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(fractions), np.eye(4), atol=0.06)
    envs.reset()
    assert (envs.simulator.state.routes.x != routes.x).all()


def test_an_episode_starts_with_half_a_battery_and_is_truncated_at_the_horizon():
    env = gym.make(BATTERY, horizon=2).unwrapped
    parts = env.split_observation(env.reset(seed=0)[0])
    np.testing.assert_allclose([parts["battery"], parts["age"]], np.repeat([[0.5], [0.1]], 8, axis=1))
    results = [env.step(np.zeros(16)) for _ in range(2)]
    assert [result[2:4] for result in results] == [(False, False), (False, True)]
    assert np.isnan([results[1][4]["metrics"][name] for name in ("delivery_rate", "peak_age")]).all()


@pytest.mark.filterwarnings("error")
def test_pettingzoo_s_checks_pass_and_each_robot_has_its_own_reward():
    params = {"horizon": 20, "n_robots": 3, "bandwidth_action": True}
    parallel_api_test(mtc_envs.parallel_env(BATTERY, **params), num_cycles=50)
    parallel_seed_test(lambda: mtc_envs.parallel_env(BATTERY, **params))
    (steps, _), team = record_batch(1, **params), mtc_envs.parallel_env(BATTERY, **params)
    team.reset(seed=0)
    for action, expected in zip(steps["action"], steps["agent_rewards"], strict=True):
        rewards = team.step(dict(zip(team.agents, action.reshape(3, 3), strict=True)))[1]
        assert list(rewards.values()) == expected[0].tolist()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tx_min_dbm": 23}, "tx_min_dbm .* below tx_max_dbm"),
        ({"max_age_slots": 40}, "max_age_slots .* below age_cap_slots"),
        ({"slot_s": 0.0005}, "airtime_s .* at most slot_s"),
        ({"n_robots": 4000, "horizon": 10**6}, "n_robots × horizon"),
    ],
)
def test_parameters_that_contradict_each_other_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        gym.make(BATTERY, **params)
