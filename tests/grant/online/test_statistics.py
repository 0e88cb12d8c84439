import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mtc_envs.core.bitsets import pack_bits
from mtc_envs.grant import GrantParams, OnlineParams, UplinkGrant
from mtc_envs.grant.online import UplinkGrantOnline


def make_simulator(batch_size=1, **params):
    return UplinkGrantOnline(OnlineParams.parse(params), batch_size)


def run_episode(simulator, actions, seed=0, options=None):
    """Return each column of one environment's observations, shape (steps + 1, devices)."""
    observations = [simulator.reset(seed, options)[0], *(simulator.step(action[None])[0][0] for action in actions)]
    return simulator.split_observation(np.array(observations))


def observe_arrivals(arrivals, **params):
    """Return the columns when every device has a grant in every slot."""
    horizon, n = arrivals.shape
    simulator = make_simulator(n_devices=n, n_grants=n, horizon=horizon, traffic=lambda rng: arrivals, **params)
    return run_episode(simulator, np.ones((horizon, n)))


def test_layouts_are_new_in_every_episode_and_distributed_as_those_of_layout_seed():
    online = make_simulator(300, horizon=400)
    online.reset(0)
    counts = np.array([online.get_arrivals(env_index).sum(axis=0) for env_index in range(300)])
    expected = []
    for seed in range(300):
        fixed = UplinkGrant(GrantParams(layout_seed=seed, horizon=400))
        fixed.reset(seed)
        expected.append(fixed.get_arrivals().sum(axis=0))
    assert stats.ks_2samp(counts.sum(axis=1), np.sum(expected, axis=1)).pvalue > 0.01
    assert stats.ks_2samp(counts[:, 0], np.array(expected)[:, 0]).pvalue > 0.01

    periodic = make_simulator(horizon=40, n_sources=0)
    phases = {(periodic.reset(seed), periodic.get_arrivals().argmax(axis=0).tobytes())[1] for seed in (0, None, None)}
    assert len(phases) == 3


def test_the_events_of_each_environment_explain_its_packets():
    simulator = make_simulator(3, periods=(), burst_len=1, horizon=300)
    simulator.reset(0)
    for env_index in range(3):
        expected = np.zeros((300, 32), bool)
        for event in simulator.get_events(env_index):
            expected[event.onsets, event.devices] = True
        assert expected.any()
        np.testing.assert_array_equal(simulator.get_arrivals(env_index), expected)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([{}, {"packet_error_rate": 0.3, "max_attempts": 3}, {"n_devices": 70}]))
def test_the_statistics_do_not_depend_on_future_packets(seed, params):
    simulator, rng = make_simulator(horizon=160, event_rate=0.04, **params), np.random.default_rng(seed)
    n, slot = simulator.params.n_devices, int(rng.integers(20, 140))
    simulator.reset(seed)
    arrivals, actions = simulator.get_arrivals(), rng.uniform(-1, 0.7, (160, n))
    changed = np.where(np.arange(160)[:, None] >= slot, rng.random(arrivals.shape) < 0.1, arrivals)
    first, second = (
        np.stack(
            list(run_episode(make_simulator(horizon=160, traffic=lambda _, a=a: a, **params), actions, seed).values()),
            -1,
        )
        for a in (arrivals, changed)
    )
    np.testing.assert_array_equal(first[: slot + 1], second[: slot + 1])
    assert not np.array_equal(first, second)


def test_the_statistics_do_not_depend_on_packets_that_were_dropped_unobserved():
    # A packet that arrives and expires during its device's handshake sends no preamble, so it leaves no trace.
    simulator = make_simulator(horizon=600, ra_delay=8, deadline=4, n_grants=1, n_preambles=50)
    simulator.reset(0)
    without_dropped, arrivals = copy.deepcopy(simulator), simulator.get_arrivals()
    actions, observations, has_attempt = np.random.default_rng(0).uniform(-1, 0.55, (600, 1, 32)), [], []
    for slot, action in enumerate(actions):
        observations.append(simulator.step(action)[0])
        info = simulator.get_step_info()
        has_attempt.append(info["collided"][0])
        is_dropped = (info["missed"][0] == 1) & (simulator.cell_state.queue_heads["latency"][0] == 4)
        arrivals[slot - 3, is_dropped & ~np.any(has_attempt[-4:], axis=0)] = False
    assert simulator.get_arrivals().sum() - arrivals.sum() > 50
    packets = without_dropped.cell_state.packets
    packets[0] = pack_bits(np.vstack([arrivals, np.ones(32, bool)]).T, packets.shape[2])
    np.testing.assert_array_equal([without_dropped.step(action)[0] for action in actions], observations)
    assert without_dropped.get_metrics()["missed"] < simulator.get_metrics()["missed"] - 50


@pytest.mark.parametrize(("device_count", "max_lag", "deadline"), [(5, 10, 10), (70, 3, 1)])
def test_the_link_columns_match_counts_over_the_received_packets(device_count, max_lag, deadline):
    arrivals = np.random.default_rng(0).random((250, device_count)) < 0.06
    columns = observe_arrivals(arrivals, max_lag=max_lag, deadline=deadline)
    aperiodic = columns["received"][1:].astype(int)
    assert (aperiodic <= arrivals).all() and aperiodic.sum() > 0.9 * arrivals.sum()
    for slot in range(60, 250, 7):
        stop = slot - deadline - max_lag + 1  # the packets before it have had all their lags observed
        probabilities = np.array(
            [np.zeros(device_count)] * 2
            + [
                aperiodic[:stop, source] @ aperiodic[lag : stop + lag] / (aperiodic[:stop, source].sum() + 2)
                for lag in range(1, max_lag + 1)
                for source in np.flatnonzero(aperiodic[slot - lag])
            ]
        )
        source_count, total, squares = len(probabilities) - 2, probabilities.sum(axis=0), (probabilities**2).sum(axis=0)
        expected = {
            "best": probabilities.max(axis=0),
            "second": np.sort(probabilities, axis=0)[-2],
            "mean": total / max(source_count, 1),
            "weighted": squares / np.maximum(total, 1e-9),
            "norm": np.minimum(np.sqrt(8 * squares / device_count), 1),
            "activity": source_count / (source_count + device_count),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(columns[name][slot], values, atol=1e-4, err_msg=name)


def test_link_counts_follow_a_change_of_traffic_without_overflowing():
    arrivals = np.zeros((12_000, 2), bool)
    slots = np.cumsum(np.random.default_rng(0).integers(3, 12, 1500))
    arrivals[slots, 0] = arrivals[slots[:600] + 1, 1] = True
    best = observe_arrivals(arrivals, max_lag=1)["best"][slots + 1, 1]
    assert np.median(best[300:600]) > 0.9 and best[-100:].max() < 0.03


@pytest.mark.parametrize("period", [2, 3, 13, 40, 300])
def test_an_integer_period_is_due_exactly_from_its_fifth_report(period):
    reports = (np.arange(30 * period) % period == period - 1)[:, None]
    due = observe_arrivals(reports)["due"][:-1]
    np.testing.assert_array_equal(due[4 * period :] > 0.2, reports[4 * period :])


@pytest.mark.parametrize("period", [20.4, 90.02, 119.97])
def test_a_real_valued_period_is_tracked_among_missing_reports_and_other_packets(period):
    rng, reports = np.random.default_rng(0), np.zeros((int(200 * period), 8), bool)
    slots = (np.arange(199)[:, None] * period + rng.uniform(0, period, 8)).astype(int)
    reports[slots, np.arange(8)] = rng.random(slots.shape) < 0.8
    is_due = observe_arrivals(reports | (rng.random(reports.shape) < 0.3 / period))["due"][:-1] > 0.3
    assert is_due[reports].mean() > 0.8 and reports[is_due].mean() > 0.65


def test_a_restarted_device_is_found_again_and_a_stopped_one_is_dropped():
    reports = np.zeros((3000, 1), bool)
    reports[:1000:20] = reports[1007:2000:31] = True
    is_due = observe_arrivals(reports)["due"][:-1] > 0.2
    np.testing.assert_array_equal(is_due[1250:2000], reports[1250:2000])
    assert not is_due[2500:].any()


def test_with_a_trace_the_statistics_start_as_if_the_earlier_packets_had_been_received():
    simulated = make_simulator(horizon=1500, n_devices=8)
    simulated.reset(0)
    arrivals = simulated.get_arrivals()
    arrivals[400:600] = False  # a gap that the warm-up skips
    slots, devices = np.nonzero(arrivals)
    trace = pd.DataFrame({"time": slots, "device": devices})
    params = {"trace": trace, "trace_part": "all", "n_grants": 8, "horizon": 200}
    expected = observe_arrivals(arrivals[slots[0] :])
    warm = run_episode(make_simulator(**params), np.ones((200, 8)), options={"start": 1000})
    for name in "due", "best", "mean", "recency", "uncertainty":
        np.testing.assert_allclose(warm[name], expected[name][1000:1201], atol=1e-6, err_msg=name)
    cold = run_episode(make_simulator(trace_warm_up=0, **params), [], options={"start": 1000})
    assert not np.any(list(cold.values()))


def test_the_backlog_holds_only_predictions_that_could_have_been_hidden():
    reports = np.zeros((300, 2), bool)
    reports[::10] = True
    reports[250, 0] = False
    actions = np.ones((300, 2))
    actions[[250, 270]] = 0
    simulator = make_simulator(n_devices=2, n_grants=2, n_preambles=1, horizon=300, traffic=lambda rng: reports)
    columns = run_episode(simulator, actions)
    assert not columns["backlog"][251].any()  # device 1 was received, and device 0 would have collided with it
    assert columns["busy"][251:254, 1].tolist() == pytest.approx([2 / 3, 1 / 3, 0])
    assert columns["collisions"][271, 0] == 1 and (columns["backlog"][271] > 0.9).all()
    assert not columns["backlog"][273].any()


@pytest.mark.parametrize(("device_count", "expected"), [(1, (1, 1)), (32, (4, 6)), (2048, (256, 384))])
def test_grants_and_preambles_scale_with_the_cell_unless_they_are_set(device_count, expected):
    params = OnlineParams().replace(n_devices=device_count)
    assert (params.n_grants, params.n_preambles) == expected
    assert OnlineParams(n_grants=3).replace(n_devices=device_count).n_grants == 3


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_devices": 4097}, "n_devices"),
        ({"n_devices": 4096, "max_lag": 17}, "max_lag"),
        ({"trace": pd.DataFrame({"time": range(4097), "device": range(4097)})}, "the limit is 4,096"),
        ({"layout_seed": 1}, "unknown parameter"),
    ],
)
def test_parameters_past_a_limit_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        OnlineParams.parse(params)
