"""The baselines and the bound of ``mtc/RobotBattery-v0``."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines import evaluate, make_policy
from baselines.robot.scheduler import build_policy_model, schedule_senders
from mtc_envs.robot.battery_bound import compute_score_bounds
from mtc_envs.robot.parameters import BatteryParams
from tests.robot.episodes import BATTERY, record_batch
from tests.robot.reference import MEASURES, compute_packet_energy, compute_threshold_mw

RIVALS = ["random", "periodic", "threshold", "omd", "lyapunov", "index", "priority_index"]
POWERS_MW = np.geomspace(0.1, 10**2.3, 400)


def sample_robots(robot_count, batch_size=20, seed=0):
    """Return observations of shape (batch, robots, 6), with ages from 1 to 14."""
    rng, shape = np.random.default_rng(seed), (batch_size, robot_count)
    columns = (
        rng.random(shape) ** 2,
        rng.integers(1, 15, shape) / 10,
        *rng.normal(0, 1, (3, *shape)),
        rng.random(shape) < 0.4,
    )
    return np.stack(columns, axis=-1, dtype=np.float32)


def decode_actions(actions):
    """Return whether each robot sends, and its power in dBm."""
    return actions[..., 0::2] > 0, -10 + 33 * (actions[..., 1::2] + 1) / 2


def compute_net_gains(robots, gains, prices, sender_count, tx_mw):
    """Return gain × delivery probability - price × energy for one team, or -inf where the charge is too low."""
    required_mw = compute_threshold_mw(16e3 * len(robots) / sender_count) * 10 ** (8 + robots[:, 2].astype(float))
    energy = compute_packet_energy(tx_mw)
    return np.where(energy <= 2 * robots[:, 0], gains * np.exp(-required_mw / tx_mw) - prices * energy, -np.inf)


@pytest.mark.parametrize(("robot_count", "tolerance"), [(1, 2e-3), (3, 2e-3), (8, 2e-3), (120, 0.02)])
def test_the_search_finds_the_best_senders_and_powers_of_a_grid_search(robot_count, tolerance):
    all_robots, rng = sample_robots(robot_count), np.random.default_rng(1)
    all_gains, all_prices = 10 ** rng.uniform([[[0]], [[0]]], [[[1.5]], [[2]]], (2, 20, robot_count))
    model = build_policy_model(BatteryParams.parse({"n_robots": robot_count}))
    masks, powers_dbm = decode_actions(schedule_senders(model, all_robots, all_gains, all_prices, 2))
    assert masks.any()
    for *team, mask, tx_dbm in zip(all_robots, all_gains, all_prices, masks, powers_dbm, strict=True):
        expected = max(
            np.sort(compute_net_gains(*team, count, POWERS_MW[:, None]).max(axis=0))[-count:].sum()
            for count in range(1, robot_count + 1)
        )
        actual = compute_net_gains(*team, max(mask.sum(), 1), 10 ** (tx_dbm / 10))[mask].sum()
        assert actual >= max(expected, 0) * (1 - tolerance) - 0.01


@pytest.mark.parametrize("measure", MEASURES)
def test_lyapunov_searches_with_the_cost_that_a_delivery_saves_and_the_deficit(measure):
    robots, policy = sample_robots(8), make_policy("lyapunov", BATTERY, {"staleness": measure}, price=30, offset=0.2)
    ages, exponent = np.round(10 * robots[..., 1].astype(float)), 2 if measure == "voi" else 1
    delivered_age = 1 - np.exp(-2 * 0.1) if measure == "aoii" else 1
    gains = np.exp(robots[..., 4]) * ((ages + 1) ** exponent - delivered_age) / 5**exponent + 2 * (ages >= 10)
    expected = schedule_senders(policy.model, robots, gains, 30 * (1.2 - robots[..., 0].astype(float)), 2)
    np.testing.assert_allclose(policy.predict(robots.reshape(20, -1))[0], expected, atol=1e-5)


def test_index_searches_with_its_seven_constants():
    constants = {"price": 90, "offset": 0.1, "decay": 2, "harvest_discount": 0.5, "bonus": 3}
    policy, robots = (
        make_policy("index", BATTERY, age_exponent=1.7, urgency_exponent=0.6, **constants),
        sample_robots(8),
    )
    battery, age, _, _, log_urgency, is_harvesting = np.moveaxis(robots.astype(float), 2, 0)
    gains = np.exp(0.6 * log_urgency) * (10 * age) ** 1.7 / 5 + 3 * (age > 0.75)
    expected = schedule_senders(policy.model, robots, gains, 90 * (np.exp(-2 * battery) + 0.1) / (1 + is_harvesting), 2)
    np.testing.assert_allclose(policy.predict(robots.reshape(20, -1))[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("battery", "age", "urgency", "is_harvesting", "expected_gain", "expected_price"),
    [
        (0.25, 4, 1, False, 2 * 16 / 5, 2 * 40),
        (0.75, 4, 4, False, 4 * 3 * 16 / 5, 4 * 10),
        (0.75, 9, 0.25, True, 1.5 * 81 / 5, 1.5 * 10 * 0.5 / 8),
        (0.0, 10, 0.4, False, 2 * (100 / 5 + 7), 2 * 160),
        (0.75, 0, 1, False, 0, 10),
    ],
)
def test_priority_index_computes_its_gain_and_price(
    battery, age, urgency, is_harvesting, expected_gain, expected_price
):
    price_settings = {"price": 10, "offset": 0.25, "battery_exponent": 2}
    harvest_settings = {"harvest_discount": 0.5, "harvest_decay": np.log(16)}
    gain_settings = {"age_exponent": 2, "urgent_gain": 3, "bonus": 7, "priority_exponent": 0.5}
    policy = make_policy("priority_index", BATTERY, **price_settings, **harvest_settings, **gain_settings)
    robots, weights = np.float32([[battery, age / 10, 0, 0, np.log(urgency), is_harvesting]]), np.empty((2, 1))
    policy.write_weights(robots, *weights)
    np.testing.assert_allclose(weights.ravel(), [expected_gain, expected_price], rtol=1e-6)


def test_threshold_sends_above_its_weighted_age_and_inverts_the_channel():
    robots, policy = (
        sample_robots(8),
        make_policy("threshold", BATTERY, threshold=9.5, urgency_exponent=0.5, margin_db=3),
    )
    mask, tx_dbm = decode_actions(policy.predict(robots.reshape(20, -1))[0])
    np.testing.assert_array_equal(mask, 10 * robots[..., 1] * np.exp(robots[..., 4] / 2) > 9.5)
    threshold_dbm = 10 * np.log10(compute_threshold_mw(128e3 / np.maximum(mask.sum(axis=1, keepdims=True), 1)))
    np.testing.assert_allclose(tx_dbm, np.clip(threshold_dbm + 83 + 10 * robots[..., 2], -10, 23), atol=1e-4)


@pytest.mark.parametrize(("period", "sender_counts"), [(4, {2}), (3, {2, 3}), (16, {0, 1})])
def test_periodic_spreads_the_robots_evenly_over_its_period(period, sender_counts):
    steps, _ = record_batch(1, make_policy("periodic", BATTERY, period=period), horizon=48, battery_mj=1e6)
    sent = steps["sent"][:, 0]
    assert set(sent.sum(axis=1)) == sender_counts
    assert all(set(np.diff(np.flatnonzero(column))) == {period} for column in sent.T)


@pytest.mark.parametrize(("measure", "mirror"), [("aoi", "euclidean"), ("voi", "entropic")])
def test_omd_descends_the_surrogate_cost_and_sends_at_its_probability(measure, mirror):
    constants = {"step_size": 0.3, "price": 200, "offset": 0.1, "toll": 2, "lazy": False}
    policy = make_policy("omd", BATTERY, {"n_robots": 3, "staleness": measure}, mirror=mirror, **constants)
    upper = 1 + np.log([[100], [10**3.3]])
    variables, credits, state = np.repeat((1 + upper) / 2, 3, axis=1), np.array([1, 3, 5]) / 6, None

    def compute_costs(robots, variables, threshold_mw):
        probs, tx_mw = np.exp(variables - 1) * [[0.01], [0.1]]
        ages = (1 + threshold_mw * 10 ** (8 + robots[:, 2]) / tx_mw) / probs
        staleness_costs = np.exp(robots[:, 4]) * (ages / 5) ** (1 if measure == "aoi" else 2) + 2 * ages / 11
        return np.log(staleness_costs + probs * (200 * (1.1 - robots[:, 0]) * compute_packet_energy(tx_mw) + 2))

    for robots in sample_robots(3, batch_size=40).astype(float):
        probs = 0.01 * np.exp(variables[0] - 1)
        threshold_mw = compute_threshold_mw(48e3 / (1 + probs.sum() - probs))
        costs = [compute_costs(robots, variables + 1e-9j * axis[:, None], threshold_mw) for axis in np.eye(2)]
        step = 0.3 * np.imag(costs) / 1e-9
        variables = np.clip(variables - step if mirror == "euclidean" else variables * np.exp(-step), 1, upper)
        expected_mask, credits = np.divmod(credits + 0.01 * np.exp(variables[0] - 1), 1)
        action, state = policy.predict(robots.ravel(), state)
        mask, tx_dbm = decode_actions(action)
        np.testing.assert_array_equal(mask, expected_mask)
        np.testing.assert_allclose(tx_dbm, -10 + 10 * (variables[1] - 1) / np.log(10), atol=1e-3)


def test_the_rivals_rank_as_documented():
    names = "priority_index", "index", "lyapunov", "periodic", "random"
    scores = [evaluate(name, BATTERY, episodes=128)["score"].mean() for name in names]
    assert scores == sorted(scores)


def search_exhaustively(params, seed, choices):
    """Return the lowest score over all sequences of each robot's `choices`, and a simulator of the episode."""
    repeat = params["horizon"] * params["n_robots"]
    sequences = np.array(list(itertools.product(choices, repeat=repeat))).reshape(
        len(choices) ** repeat, params["horizon"], -1
    )
    envs, single = gym.make_vec(BATTERY, len(sequences), **params), gym.make_vec(BATTERY, 1, **params)
    envs.reset(seed=[seed] * len(sequences))
    single.reset(seed=seed)
    for actions in sequences.swapaxes(0, 1):
        info, _ = envs.step(actions)[-1], single.step(actions[:1])
    return info["metrics"]["score"].min(), single.simulator


@pytest.mark.parametrize("measure", MEASURES)
def test_the_bound_equals_exhaustive_search_for_one_robot_with_one_power(measure):
    params = {
        "n_robots": 1,
        "horizon": 10,
        "staleness": measure,
        "change_rate": 7,
        "max_age_slots": 2,
        "age_cap_slots": 4,
    }
    params |= {"tx_min_dbm": 3, "tx_max_dbm": 3 + 1e-9, "bandwidth_per_robot_khz": 64, "battery_mj": 0.15}
    params |= {"harvest_mw": 0.45, "harvest_persistence": 0.3}
    for seed in range(8):
        optimum, simulator = search_exhaustively(params, seed, [(-1, 0), (1, 0)])
        assert compute_score_bounds(simulator, 4096).item() == pytest.approx(optimum)


@pytest.mark.parametrize(("n_robots", "horizon", "power_count"), [(1, 4, 9), (2, 4, 2)])
def test_exhaustive_search_over_powers_approaches_the_bound_and_never_beats_it(n_robots, horizon, power_count):
    params = {"n_robots": n_robots, "horizon": horizon, "bandwidth_per_robot_khz": 64, "battery_mj": 0.3}
    choices, ratios = [(-1, 0), *((1, power) for power in np.linspace(-1, 0.5, power_count + 1)[1:])], []
    for seed in range(8):
        optimum, simulator = search_exhaustively(params, seed, choices)
        ratios.append(compute_score_bounds(simulator).item() / optimum)
        assert compute_score_bounds(simulator, 3).item() <= optimum * (1 + 1e-12)
    assert np.mean(ratios) > 0.85 and max(ratios) <= 1 + 1e-12


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "n_robots": st.sampled_from([1, 2, 8, 40]),
            "horizon": st.sampled_from([1, 5, 40]),
            "staleness": st.sampled_from(MEASURES),
            "bandwidth_action": st.booleans(),
            "bandwidth_per_robot_khz": st.sampled_from([16, 5000]),
            "battery_mj": st.sampled_from([0.06, 2, 500]),
            "harvest_mw": st.sampled_from([0, 0.01, 0.75, 100]),
            "age_cap_slots": st.sampled_from([2, 6, 40]),
            "max_age_slots": st.just(1),
        }
    )
)
def test_no_rival_beats_the_bound_in_any_episode(params):
    bound = evaluate("hindsight", BATTERY, params, 3)
    np.testing.assert_allclose(bound["return"], -params["horizon"] * bound["score"])
    assert bound["mean_age"].isna().all()
    for name in RIVALS:
        assert (evaluate(name, BATTERY, params, 3)["score"] >= bound["score"] * (1 - 1e-12)).all(), name
