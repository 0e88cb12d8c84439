import numpy as np
import pytest
from scipy import stats

from mtc_envs.grant import GrantParams, UplinkGrant, generate_layout


def make_reset_simulator(batch_size, **cell):
    simulator = UplinkGrant(GrantParams.parse(cell), batch_size)
    simulator.reset(0)
    return simulator


def compute_exposure(params):
    layout = generate_layout(params)
    distance = np.hypot(*(layout.sources[:, None] - layout.positions).transpose(2, 0, 1))
    return params.hit_prob * np.exp(-((distance / params.reach) ** 4)), (distance // params.speed).astype(int)


def test_the_default_layout_never_changes():
    assert generate_layout(GrantParams()).phase[:4].tolist() == [29, 28, 36, 37]


def test_without_events_each_device_reports_on_its_period():
    simulator = make_reset_simulator(1, event_rate=0, periods=(7, 64, 300), horizon=192)
    layout = generate_layout(simulator.params)
    np.testing.assert_array_equal(simulator.get_arrivals(), np.arange(192)[:, None] % layout.period == layout.phase)
    assert simulator.get_events() == []


def test_the_probability_of_a_packet_in_each_slot_matches_its_closed_form():
    cell = {"n_devices": 12, "horizon": 30, "periods": (), "event_rate": 0.1, "jitter_prob": 0.3, "burst_len": 3}
    simulator = make_reset_simulator(4000, **cell)
    p, (hit, lag) = simulator.params, compute_exposure(simulator.params)
    after_lag = np.convolve([1 - p.jitter_prob, p.jitter_prob], [1, p.burst_prob, p.burst_prob])
    idle_probability = np.ones((p.horizon, p.n_devices))
    for (source, device), probability in np.ndenumerate(hit):
        for delay, weight in enumerate(after_lag, lag[source, device]):
            idle_probability[delay:, device] *= 1 - p.event_rate * probability * weight
    counts = sum(simulator.get_arrivals(env_index).astype(int) for env_index in range(4000))
    low, high = stats.binom.interval(1 - 1e-5, 4000, 1 - idle_probability)
    assert np.all((low <= counts) & (counts <= high))


@pytest.mark.parametrize("rate", [0.015, 0.6, 1])
def test_sources_fire_independently_in_every_slot(rate):
    simulator = make_reset_simulator(300, event_rate=rate, horizon=20, n_devices=1)
    counts = [len(simulator.get_events(env_index)) for env_index in range(300)]
    variance = 60 * rate * (1 - rate)
    assert np.mean(counts) == pytest.approx(60 * rate, abs=4 * np.sqrt(variance / 300))
    assert np.var(counts) == pytest.approx(variance, rel=0.3)


def test_the_true_events_account_for_every_packet():
    simulator = make_reset_simulator(5, periods=(), burst_len=3, burst_prob=1, event_rate=0.03)
    _, lag = compute_exposure(simulator.params)
    for env_index in range(5):
        expected, events = np.zeros((203, 32), bool), simulator.get_events(env_index)
        for source, slot, devices, onsets in events:
            assert set(onsets - slot - lag[source, devices]) <= {0, 1} and np.all(np.diff(onsets) >= 0)
            expected[onsets + np.arange(3)[:, None], devices] = True
        assert events and [event.slot for event in events] == sorted(event.slot for event in events)
        np.testing.assert_array_equal(simulator.get_arrivals(env_index), expected[:200])
