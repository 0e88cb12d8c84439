import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import baselines
from baselines.random_access.reproduce import reproduce_results
from mtc_envs.random_access.cell import RandomAccess
from mtc_envs.random_access.parameters import RandomAccessParams
from tests.random_access.plain_model import simulate_episode

ENV_ID = "mtc/RandomAccess-v0"
SIMULTANEOUS = {"burst_start_ms": 0, "burst_duration_ms": 0, "alarm_fraction": 0}


def evaluate_static(params, episodes, barring_factor=1.0, backoff_ms=20):
    policy = baselines.make_policy("static", ENV_ID, params, barring_factor=barring_factor, backoff_ms=backoff_ms)
    return baselines.evaluate(policy, ENV_ID, params, episodes)


def test_the_overload_scenario_matches_the_published_results():
    table = reproduce_results().comparison()
    assert table["paper"].tolist() == [31, 3.43, 67.3, 97.4, 2.47, 4092]
    assert (table["difference"].abs() <= [0.5, 0.02 * 3.43, 0.02 * 67.3, 0.3, 0.02 * 2.47, 0.02 * 4092]).all()


@pytest.mark.parametrize(
    ("overrides", "barring_factor", "backoff_ms"),
    [
        ({"burst_duration_ms": 60, "max_attempts": 3, "alarm_deadline_ms": 30}, 1, 20),
        ({"n_preambles": 12, "grants_per_rar": 1, "rar_window_ms": 3, "barring_time_ms": 90}, 0.4, 0),
        ({"harq_error_prob": 0.6, "rao_period_ms": 10, "barring_time_ms": 50, "report_deadline_ms": 200}, 0.7, 120),
        ({"n_preambles": 64, "burst_shape": (0.5, 2), "energy_cost": 0.1, "receive_power_w": 0.3}, 0.9, 960),
    ],
    ids=str,
)
def test_means_match_a_plain_model(overrides, barring_factor, backoff_ms):
    params = {"n_devices": 400, "burst_start_ms": 12, "burst_duration_ms": 200, "alarm_fraction": 0.25} | overrides
    parsed = RandomAccessParams.parse(params)
    expected = pd.DataFrame(simulate_episode(parsed, barring_factor, backoff_ms, seed) for seed in range(80))
    actual = evaluate_static(params, 256, barring_factor, backoff_ms)[expected.columns]
    assert ((actual.mean() - expected.mean()).abs() <= 4 * np.hypot(actual.sem(), expected.sem())).all()


def test_a_single_device_connects_15_ms_after_the_attempt_that_is_decoded():
    episodes = evaluate_static(SIMULTANEOUS | {"n_devices": 1, "harq_error_prob": 0}, 4000, backoff_ms=0)
    retry_counts = episodes["mean_attempts"] - 1
    assert episodes["report_delay_ms"].tolist() == (15 + 10 * retry_counts).tolist()
    expected_energy = 0.08 + retry_counts * (0.5 + 7 * 0.08) + 2 * 0.5 + 13 * 0.08
    np.testing.assert_allclose(episodes["energy_mj"], expected_energy)
    np.testing.assert_allclose(-1000 * episodes["return"], episodes["report_delay_ms"] / 6e4 + 0.005 * expected_energy)
    for count, probability in ((1, np.exp(-1)), (2, np.exp(-3))):
        assert stats.binomtest(int((retry_counts >= count).sum()), 4000, probability).pvalue > 0.001


@pytest.mark.parametrize(("sender_count", "n_preambles"), [(20, 54), (150, 64), (2, 1)])
def test_one_rao_matches_the_occupancy_formulas(sender_count, n_preambles):
    params = {"n_devices": sender_count, "n_preambles": n_preambles, "raos_per_step": 1, "collisions_visible": True}
    envs = gym.make_vec(ENV_ID, 4000, horizon=2, **SIMULTANEOUS, **params)
    envs.reset(seed=0)
    parts = envs.split_observation(envs.step(np.tile([16, 0], (4000, 1)))[0])
    p_idle, p_single = stats.binom.pmf([0, 1], sender_count, 1 / n_preambles)
    assert parts["collided"].mean() == pytest.approx(1 - p_idle - p_single, abs=0.003)
    assert parts["decoded"].mean() == pytest.approx(p_single * (1 - np.exp(-1)), abs=0.003)


def test_a_barring_factor_of_zero_stops_reports_but_not_alarms():
    params = {"n_devices": 1000, "alarm_fraction": 0.3, "report_deadline_ms": 20_000, "alarm_weight": 0}
    episodes = evaluate_static(params | {"energy_cost": 0}, 20, barring_factor=0)
    assert episodes["success_rate"].mean() == pytest.approx(0.3, abs=0.015) and episodes["report_delay_ms"].isna().all()
    np.testing.assert_allclose(episodes["return"], -episodes["pending"] / 1000)


def test_the_observation_averages_the_steps_counts_and_hides_collisions():
    env = gym.make(ENV_ID, step_info=True, traffic_model=2, n_devices=30_000)
    env.action_space.seed(0)
    expected = np.tile([0.0, 0, 0, 0, 1, 0], (3, 1))
    assert env.reset(seed=0)[0].tolist() == expected.ravel().tolist()
    for _ in range(60):
        observation, _, _, _, info = env.step(action := env.action_space.sample())
        connections = np.array([info["connected_reports"], info["connected_alarms"]]) / (16 * 15)
        latest = [info["decoded"] / (16 * 54), 0, *connections, info["barring_factor"], action[1] / 12]
        expected += np.array([[1], [1 / 4], [1 / 32]]) * (latest - expected)
        np.testing.assert_allclose(observation, expected.ravel(), atol=1e-6)
    assert info["collided"] > 0


def list_waiting_devices(state):
    devices = []
    for device in state.wheels[0][state.wheels[0] >= 0]:
        while device >= 0:
            devices.append(device)
            device = state.requests[0, device]["next_device"]
    return devices


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    n_devices=st.integers(1, 3000),
    max_attempts=st.sampled_from([1, 3, 200]),
    rao_period_ms=st.sampled_from([1, 5, 160]),
    barring_time_ms=st.sampled_from([1, 100, 4000]),
    horizon=st.integers(1, 60),
)
def test_every_device_is_connected_failed_or_pending(**params):
    simulator = RandomAccess(RandomAccessParams.parse(params | {"burst_start_ms": 0, "burst_duration_ms": 500}))
    simulator.action_space.seed(0)
    simulator.reset(seed=0)
    infos = []
    while not simulator.ended_mask[0]:
        terminated = simulator.step(simulator.action_space.sample()[None])[2][0]
        infos.append({name: values[0] for name, values in simulator.get_step_info().items()})
    totals, metrics = pd.DataFrame(infos).sum(), {name: values[0] for name, values in simulator.get_metrics().items()}
    waiting = list_waiting_devices(simulator.state)
    assert len(set(waiting)) == len(waiting) == totals["arrivals"] - metrics["connected"] - metrics["failed"]
    assert metrics["connected"] == simulator.state.delay_histograms.sum()
    assert metrics["connected"] == totals["connected_reports"] + totals["connected_alarms"]
    assert metrics["pending"] == len(waiting) + params["n_devices"] - totals["arrivals"]
    assert terminated == (metrics["pending"] == 0) and metrics["failed"] == totals["failures"]
    attempt_counts = simulator.state.requests[0, waiting]["status"] >> 1 & 255
    assert infos[-1]["backlog"] == np.count_nonzero(attempt_counts)


def test_a_million_devices_need_under_10_mb_of_state():
    assert RandomAccess.lane_bytes(RandomAccessParams(n_devices=10**6)) < 10**7
    assert evaluate_static({"n_devices": 10**6}, 1)["failed"].item() > 0.95 * 10**6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_devices": (500, 100)}, "n_devices: must be a number, or .low, high."),
        ({"n_devices": 10**9}, "n_devices.*10000000"),
        ({"n_devices": 2.5}, "n_devices.*integer"),
        ({"n_preambles": 65}, "n_preambles"),
        ({"horizon": 10**6}, "horizon × raos_per_step gives 16,000,000 RAOs"),
        ({"burst_start_ms": 90_000, "horizon": 1000}, "burst_start_ms must be before the episode's end"),
        ({"burst_duration_ms": 99_938_000}, "need a horizon of 1,250,000"),
        ({"traffic_model": 3}, "traffic_model"),
    ],
    ids=str,
)
def test_impossible_or_oversized_parameters_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_ID, **params)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, 1000),
        ({"burst_duration_ms": 98_000}, 2000),
        ({"traffic_model": 1, "raos_per_step": 4}, 6000),
        ({"raos_per_step": 4, "horizon": 1000}, 1000),
    ],
)
def test_an_omitted_horizon_lasts_a_minute_beyond_the_burst(params, expected):
    assert RandomAccessParams.parse(params).horizon == expected
