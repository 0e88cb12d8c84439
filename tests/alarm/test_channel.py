import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import baselines
from mtc_envs.alarm import theory
from mtc_envs.alarm.channel import AlarmChannel
from mtc_envs.alarm.survey import survey
from mtc_envs.alarm.table import RelayTable

ENV_ID = "mtc/AlarmChannel-v0"
FULL_LOAD = {"load_drift": 0, "false_alarm_rate": 0}
NO_INCIDENTS = FULL_LOAD | {"alarm_rate": 0}
CONNECTED = {"field_size": 1, "comm_range": 2}
ALWAYS_YIELD = RelayTable(np.ones((1, 16, 2), int))


def run_episodes(action, num_envs=64, **params):
    """Return observations and rewards by slot, and the metrics, of one episode per environment under `action`."""
    envs = gym.make_vec(ENV_ID, num_envs, **params)
    envs.reset(seed=0)
    steps = [envs.step(np.tile(action, (num_envs, 1))) for _ in range(envs.params.horizon)]
    assert steps[-1][3].all() and not any(step[2].any() for step in steps)
    return np.array([step[0] for step in steps]), np.array([step[1] for step in steps]), steps[-1][4]["metrics"]


def compute_mean_delay(metrics):
    return metrics["alarm_slots"].sum() / (metrics["alarms"] - metrics["undelivered_alarms"]).sum()


@pytest.mark.parametrize("reserved", [0, 1])
def test_deliveries_in_a_slot_follow_equation_5(reserved):
    _, rewards, _ = run_episodes([0, reserved, 0], n_devices=400, **NO_INCIDENTS)
    counts = np.bincount(np.rint(rewards.ravel() * 15 / np.e).astype(int))[:11]
    expected = theory.success_distribution(20, 15 - reserved)[:11]
    assert stats.chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 0.001


@pytest.mark.parametrize(("n", "expected"), [(1250, 74.3), (2000, 988.2)])
def test_alarm_delay_matches_equation_7(n, expected):
    *_, metrics = run_episodes([0, 0, 0], 256, n_devices=n, alarm_rate=1, hold_slots=1, horizon=4000, **FULL_LOAD)
    delivered = (metrics["alarms"] - metrics["undelivered_alarms"]).sum()
    assert compute_mean_delay(metrics) == pytest.approx(expected, rel=3.5 / np.sqrt(delivered))


@pytest.mark.parametrize(("barring", "admit"), [(True, 2**-2.5), (False, 1)])
def test_barring_thins_the_due_devices_and_the_load_estimate_matches_their_count(barring, admit):
    observations, _, metrics = run_episodes([0, 0, 5], n_devices=600, barring=barring, **NO_INCIDENTS)
    assert metrics["throughput"].mean() == pytest.approx(30 * admit * (1 - admit / 15) ** 29, rel=0.01)
    assert observations[..., 3] == pytest.approx(admit)
    assert np.median(2 ** (12 * observations[50:, :, 4])) == pytest.approx(30, rel=0.06)


def test_the_first_observation_is_of_an_idle_channel():
    assert gym.make(ENV_ID).reset(seed=0)[0] == pytest.approx([1, 0, 0, 1, np.log2(60) / 12, 0])


@pytest.mark.parametrize("drift", [0.3, 50])
def test_the_logarithm_of_the_load_stays_uniform(drift):
    *_, metrics = run_episodes(
        [0, 0, 0], 512, **NO_INCIDENTS | {"n_devices": 1, "period": 1, "load_drift": drift, "min_load": 0.1}
    )
    assert metrics["throughput"].mean() == pytest.approx(0.9 / np.log(10), abs=0.012)


def test_an_alarm_alone_on_the_channel_lasts_hold_slots_and_sends_no_reports():
    observations, rewards, metrics = run_episodes(
        [0, 0, 11], n_devices=1, alarm_rate=1, hold_slots=7, horizon=70, **FULL_LOAD
    )
    assert (observations[..., 2] == 0.5).all() and (observations[..., 5] == 1).all() and not rewards.any()
    assert set(metrics["alarms"]) == set(metrics["alarm_slots"]) == {10}


def test_an_undelivered_alarm_is_charged_in_every_slot_and_never_observed():
    params = {"n_devices": 2000, "period": 1, "alarm_rate": 1, "horizon": 30, "delay_cost": 3}
    observations, rewards, metrics = run_episodes([0, 0, 0], **params, **FULL_LOAD)
    assert (rewards == -3).all() and (observations[..., 2] == 1).all() and not observations[..., 5].any()
    assert set(metrics["alarms"]) == set(metrics["undelivered_alarms"]) == {1} and set(metrics["alarm_slots"]) == {30}
    assert np.isnan(metrics["alarm_delay"]).all() and not metrics["learned_share"].any()


def test_episodes_without_an_alarm_have_nan_metrics_that_bias_no_mean():
    params = CONNECTED | {"n_devices": 50, "horizon": 100}
    episodes = baselines.evaluate("infinite_memory", ENV_ID, params, 100)
    no_alarm = episodes["alarms"] == 0
    assert 0 < no_alarm.sum() < 100
    for metric in AlarmChannel.metrics:
        if metric.name in ("alarm_delay", "learned_share"):
            # Every device is in range of the root and yields, so each alarm is delivered in its first slot.
            assert episodes[metric.name].isna().equals(no_alarm) and episodes[metric.name].mean() == 1
            numerators, denominators = map(np.asarray, metric.pool(episodes))
            assert numerators.sum() == denominators.sum() == episodes["alarms"].sum()


def test_a_reserved_code_delivers_every_alarm_in_one_slot():
    *_, metrics = run_episodes([0, 1, 0], alarm_rate=0.1)
    assert metrics["alarms"].min() > 0 and compute_mean_delay(metrics) == 1


@pytest.mark.parametrize(("memory", "bits"), [(0, 0), (1, 2), (15, 16), (16, (1 + 2 * 199) / 200)])
def test_a_wave_costs_its_bits_in_the_slot_in_which_it_runs(memory, bits):
    params = {"n_devices": 200, "period": 1, "code_length": 2, "hold_slots": 4, "horizon": 8, "memory_cost": 0.5}
    _, rewards, metrics = run_episodes([memory, 1, 0], **params, **CONNECTED, **NO_INCIDENTS | {"false_alarm_rate": 1})
    np.testing.assert_allclose(rewards.T, np.tile([-0.5 * bits, 0, 0, 0], (64, 2)))
    assert metrics["signalling_bits"] == pytest.approx(2 * bits) and not metrics["alarms"].any()


def test_devices_avoid_code_0_exactly_while_a_false_incident_is_active():
    params = NO_INCIDENTS | {
        "false_alarm_rate": 0.1,
        "n_devices": 400,
        "period": 1,
        "hold_slots": 5,
        "memory_cost": 100,
    }
    observations, rewards, _ = run_episodes([16, 0, 0], **params, **CONNECTED)
    start_counts = np.cumsum(rewards < -1, axis=0)
    is_active = start_counts > np.vstack([np.zeros((5, 64)), start_counts[:-5]])
    np.testing.assert_equal(observations[..., 2] == 0, is_active)
    assert is_active.mean() == pytest.approx(5 / (5 + 9), abs=0.02)


def test_simulated_alarm_delay_matches_the_survey_of_the_same_rule():
    params = {"n_devices": 500, "field_size": 25, "observation_range": 4}
    channel_params = {"alarm_rate": 1, "hold_slots": 1, "horizon": 200} | FULL_LOAD | params
    *_, metrics = run_episodes([3, 0, 0], **channel_params)
    fields = survey(gym.make(ENV_ID).params.make_rules()[2], params)
    assert metrics["learned_share"].mean() == pytest.approx(fields["learned_share"].mean(), abs=0.015)
    assert compute_mean_delay(metrics) == pytest.approx(fields["delay"].mean(), rel=0.06)


@pytest.mark.parametrize("argument_type", ["object", "path", "text"])
def test_a_relay_table_replaces_the_papers_rule_at_its_own_memory_only(tmp_path, argument_type):
    ALWAYS_YIELD.save(tmp_path / "rule.csv")
    table = {"object": ALWAYS_YIELD, "path": tmp_path / "rule.csv", "text": str(tmp_path / "rule.csv")}[argument_type]
    params = {"num_envs": 4, "horizon": 40, "alarm_rate": 0.5, "comm_range": 4}
    *_, metrics = run_episodes([3, 0, 0], relay_table=table, **params)
    assert set(metrics["learned_share"]) == {1} and compute_mean_delay(metrics) == 1
    np.testing.assert_equal(run_episodes([4, 0, 0], relay_table=table, **params), run_episodes([4, 0, 0], **params))


def test_unbounded_memory_floods_the_field_by_equation_12_but_not_by_equation_11():
    params = {"alarm_rate": 1, "false_alarm_rate": 0, "horizon": 1, "comm_range": 3, "observation_range": 0}
    fractions = [
        run_episodes([16, 0, 0], belief=belief, **params)[2]["learned_share"].mean() for belief in ("any", "likelihood")
    ]
    # By eq. 11 the root's 1 outweighs four zeros: about the disc that four hops cover.
    assert fractions[0] == pytest.approx(1, abs=0.001) and 0.08 < fractions[1] < np.pi * 12**2 / 2500 + 0.02


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alarm_rate": 0.6, "false_alarm_rate": 0.6}, "must be at most 1"),
        ({"relay_table": "missing.csv"}, "relay_table: missing.csv"),
        ({"relay_table": np.ones((1, 4, 2), int)}, "relay_table: must be a RelayTable"),
    ],
)
def test_invalid_parameters_are_rejected_with_their_cause(params, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_ID, **params)


def test_barring_holds_an_overloaded_channel_near_its_capacity():
    policy = baselines.make_policy("no_learning", ENV_ID, NO_INCIDENTS, barring=True)
    barred, unbarred = (
        baselines.evaluate(item, ENV_ID, NO_INCIDENTS, 64)["throughput"].mean() for item in (policy, "no_learning")
    )
    assert 0.96 * 15 / np.e < barred < theory.mean_successes(15)
    assert unbarred == pytest.approx(theory.mean_successes(100), rel=0.1)


@pytest.mark.parametrize(
    ("name", "settings", "action"),
    [
        ("no_learning", {}, [0, 0, 0]),
        ("always_reserve", {"barring": True}, [0, 1, 4]),
        ("finite_memory", {}, [6, 0, 0]),
        ("finite_memory", {"memory": 16, "barring": True}, [15, 0, 4]),
        ("infinite_memory", {}, [16, 0, 0]),
        ("hybrid", {"memory": 14, "barring": True, "reserve_below": 59}, [13, 0, 4]),
        ("hybrid", {"memory": 14, "barring": True, "reserve_below": 61}, [0, 1, 4]),
    ],
)
def test_each_baseline_takes_its_action_at_four_times_the_capacity(name, settings, action):
    observation = [1, 0, 0, 1, np.log2(60) / 12, 0]
    assert baselines.make_policy(name, ENV_ID, **settings).predict(observation)[0].tolist() == action


@pytest.mark.parametrize("hold_slots", [1, 2, 10])
def test_hybrid_reopens_code_0_during_alarms_without_delaying_any(hold_slots):
    params = FULL_LOAD | {"n_devices": 800, "alarm_rate": 1, "hold_slots": hold_slots, "horizon": 200}
    episodes = baselines.evaluate(
        baselines.make_policy("hybrid", ENV_ID, params, reserve_below=4096), ENV_ID, params, 64
    )
    assert set(episodes["alarm_delay"]) == {1}
    # 40 reports a slot: on 14 codes in an alarm's first slot, then on 15, of which the alarm blocks one.
    reserved, reopened = theory.mean_successes(40, 14), theory.mean_successes(40, 15) * 14 / 15
    expected = (reserved + (hold_slots - 1) * reopened) / hold_slots
    assert episodes["throughput"].mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["finite_memory", "hybrid"])
def test_load_smoothing_bars_by_the_average_count_of_senders(name):
    policy = baselines.make_policy(name, ENV_ID, barring=True, load_smoothing=0.4)
    # Idle codes, delivering codes, the admit probability, and whether an alarm is one of the senders.
    slots = [(15, 0, 1, 0), (0, 15, 1 / 8, 0), (15, 0, 1, 0), (5, 5, 1 / 2, 1)]
    senders_per_collision = stats.poisson(1).expect(lb=2, conditional=True)
    expected_loads = [60, 120, 60, 0.6 * 60 + 0.4 * 2 * (4 + 5 * senders_per_collision)]
    state = None
    for (idle, delivering, admit, alarm), expected_load in zip(slots, expected_loads, strict=True):
        action, state = policy.predict(np.array([idle / 15, delivering / 15, 0, admit, np.log2(60) / 12, alarm]), state)
        assert state[-2] == pytest.approx(expected_load, rel=1e-5)
        assert action[2] == round(2 * np.log2(expected_load / 15))


def test_load_smoothing_raises_the_throughput():
    policies = [baselines.make_policy("no_learning", ENV_ID, barring=True, load_smoothing=r) for r in (None, 0.23)]
    observed, smoothed = (baselines.evaluate(policy, ENV_ID, episodes=512)["throughput"].mean() for policy in policies)
    assert smoothed > observed


def test_reserve_every_limits_the_delay_of_an_alarm_that_no_device_learns_of():
    params = FULL_LOAD | {"comm_range": 0, "period": 1, "alarm_rate": 1, "hold_slots": 1, "horizon": 40}
    policy = baselines.make_policy("hybrid", ENV_ID, params, reserve_below=0, reserve_every=8)
    assert set(baselines.evaluate(policy, ENV_ID, params, 4)["alarm_delay"]) == {8}


def test_step_info_sums_to_the_metrics_and_agrees_with_the_observation():
    envs = gym.make_vec(ENV_ID, 8, step_info=True, field_size=20, alarm_rate=0.05, false_alarm_rate=0.05, horizon=200)
    envs.reset(seed=0)
    steps = [envs.step(np.tile([3, 0, 1], (8, 1))) for _ in range(200)]
    metrics = steps[-1][4]["metrics"]
    info = {name: np.array([step[4][name] for step in steps]) for name in steps[0][4] if "metrics" not in name}
    assert info["deliveries"].mean(axis=0) == pytest.approx(metrics["throughput"])
    assert info["signalling_bits"].sum(axis=0) == pytest.approx(metrics["signalling_bits"])
    np.testing.assert_equal(info["alarm_started"].sum(axis=0), metrics["alarms"])
    np.testing.assert_equal(info["alarm_delivered"].sum(axis=0), metrics["alarms"] - metrics["undelivered_alarms"])
    np.testing.assert_equal((info["alarm_pending"] | info["alarm_delivered"]).sum(axis=0), metrics["alarm_slots"])
    np.testing.assert_equal(info["alarm_started"] | info["false_alarm_started"], info["signalling_bits"] > 0)
    parts = envs.split_observation(np.array([step[0] for step in steps]))
    assert parts["idle_fraction"] == pytest.approx((info["sender_counts"] == 0).mean(axis=2))
    assert parts["admit_probability"] == pytest.approx(info["admit_probability"])


@pytest.mark.parametrize("n_devices", [200, 700, 2000])
def test_the_genie_delays_no_alarm_and_no_constant_barring_level_delivers_more(n_devices):
    params = FULL_LOAD | {"n_devices": n_devices, "alarm_rate": 0.02, "horizon": 200}
    genie = baselines.evaluate("genie", ENV_ID, params, episodes=64)
    assert (genie["alarm_slots"] == genie["alarms"]).all() and genie["alarms"].sum() > 100
    best_throughput = max(run_episodes([0, 0, level], **params)[2]["throughput"].mean() for level in range(8))
    assert genie["throughput"].mean() > 0.99 * best_throughput
