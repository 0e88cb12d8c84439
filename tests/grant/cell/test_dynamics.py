import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mtc_envs.grant import GrantParams, UplinkGrant, observation_parts
from mtc_envs.grant.online import UplinkGrantOnline
from mtc_envs.grant.state import assign_classes
from tests.grant.cell.model import ReferenceCell

CLASSES = [{"fraction": 0.3, "deadline": 1, "weight": 4}, {"fraction": 0.7}]
CELLS = st.fixed_dictionaries(
    {
        "n_devices": st.sampled_from([1, 2, 7, 32, 63, 64, 65, 130]),
        "n_grants": st.sampled_from([0, 1, 4, 70, 200]),
        "horizon": st.sampled_from([1, 2, 30, 63, 64, 65]),
        "periods": st.sampled_from([(), (1,), (3, 5), (20, 40), (100,)]),
        "n_sources": st.integers(0, 3),
        "event_rate": st.sampled_from([0, 0.05, 1]),
        "burst_len": st.integers(1, 4),
        "n_preambles": st.sampled_from([1, 6, 100]),
        "ra_delay": st.sampled_from([0, 3, 12]),
        "max_backoff": st.sampled_from([1, 4, 30]),
        "deadline": st.sampled_from([1, 3, 10, 70]),
        "grant_threshold": st.sampled_from([-1, 0, 0.1, 0.5, 1]),
        "miss_cost": st.sampled_from([0, 2.5]),
        "packet_error_rate": st.sampled_from([0, 0.3, 1]),
        "max_attempts": st.sampled_from([None, 1, 3]),
        "device_classes": st.sampled_from([None, CLASSES]),
        "slot_seconds": st.sampled_from([1, 0.002]),
    }
)
TIED_SCORES = [-np.inf, -1, -0.0, 0, 1e-45, 0.1, 0.5, 0.7, np.nextafter(np.float32(0.7), 1), 1, 3]


@settings(derandomize=True, deadline=None, max_examples=120)
@given(CELLS, st.integers(0, 1000), st.booleans())
@example({}, 0, False)
@example({"n_devices": 5, "horizon": 400, "periods": (150,), "event_rate": 0.002}, 1, False)
def test_every_slot_matches_the_reference_implementation(cell, seed, stop_early):
    params = GrantParams.parse(cell)
    n_steps = (params.horizon + 1) // 2 if stop_early else params.horizon
    simulator, rng = UplinkGrant(params, 2, step_limit=n_steps), np.random.default_rng(seed)
    simulator.reset(seed)
    simulator.step(np.ones((2, params.n_devices)))
    observations = simulator.reset()
    model = ReferenceCell(params, simulator.get_arrivals(1), simulator.state.cells["key"][1])
    for slot in range(n_steps):
        np.testing.assert_array_equal(observations[1], model.get_observation())
        assert simulator.get_oldest_ages()[1].tolist() == model.get_oldest_ages()
        shape = (2, params.n_devices)
        actions = [rng.uniform(-1.2, 1.2, shape), rng.choice(TIED_SCORES, shape), -np.ones(shape)][rng.integers(3)]
        observations, rewards, terminated, truncated, _ = simulator.step(actions)
        assert rewards[1] == pytest.approx(model.step(actions[1]), abs=1e-9)
        assert not terminated[1] and truncated[1] == (slot == n_steps - 1)
    np.testing.assert_array_equal(observations[1], model.get_observation())
    assert simulator.get_oldest_ages()[1].tolist() == model.get_oldest_ages()
    measured = {name: values[1] for name, values in simulator.get_metrics().items()}
    assert measured == pytest.approx(model.get_metrics(), nan_ok=True)
    assert np.repeat(range(params.deadline), simulator.state.latency_counts[1]).tolist() == sorted(model.latencies)


@pytest.mark.parametrize("simulator_class", [UplinkGrant, UplinkGrantOnline])
@pytest.mark.parametrize(
    "cell",
    [{}, {"deadline": 4, "n_preambles": 2, "packet_error_rate": 0.2, "max_attempts": 2, "device_classes": CLASSES}],
)
def test_step_info_matches_the_reference_implementation(simulator_class, cell):
    simulator = simulator_class(simulator_class.Params.parse({"event_rate": 0.05, "horizon": 128, **cell}))
    simulator.reset(0)
    model = ReferenceCell(simulator.params, simulator.get_arrivals(), simulator.cell_state.cells["key"][0])
    for action in np.random.default_rng(0).uniform(-1, 0.7, (128, 32)):
        assert simulator.step(action[None])[1][0] == pytest.approx(model.step(action))
        info, expected = simulator.get_step_info(), model.get_step_info()
        for name in info.keys() - {"reward_waste"}:
            np.testing.assert_allclose(info[name][0], expected[name], rtol=1e-6, err_msg=name)


def test_classes_take_consecutive_devices_in_proportion_to_their_fractions():
    classes = [{"fraction": 0.33, "deadline": 2}, {"fraction": 0.33, "weight": 5}, {"fraction": 0.33}]
    assigned = assign_classes(GrantParams.parse({"n_devices": 6, "device_classes": classes}))
    assert assigned.tolist() == [(2, 1), (2, 1), (10, 5), (10, 5), (10, 1), (10, 1)]


def test_with_a_grant_in_every_slot_errors_give_a_truncated_geometric_latency():
    cell = {"periods": (20,), "n_sources": 0, "n_grants": 32, "packet_error_rate": 0.4, "max_attempts": 3}
    simulator = run_episodes(200, scores=1.0, **cell)
    counts = np.append(simulator.state.latency_counts.sum(axis=0), simulator.get_metrics()["missed"].sum())
    assert counts / counts.sum() == pytest.approx([0.6, 0.4 * 0.6, 0.4**2 * 0.6, *[0] * 7, 0.4**3], abs=0.008)


def run_episodes(batch_size, scores=0.0, **cell):
    simulator = UplinkGrant(GrantParams.parse(cell), batch_size)
    simulator.reset(0)
    for _ in range(simulator.params.horizon):
        simulator.step(np.full((batch_size, simulator.params.n_devices), scores))
    return simulator


def test_random_access_succeeds_and_collides_as_the_occupancy_formula_says():
    devices, preambles = 9, 6
    metrics = run_episodes(20_000, n_devices=devices, n_preambles=preambles, periods=(1,), horizon=1).get_metrics()
    alone = devices * (1 - 1 / preambles) ** (devices - 1)
    unused = preambles * (1 - 1 / preambles) ** devices
    assert metrics["delivered"].mean() == pytest.approx(alone, abs=0.03)
    assert metrics["collisions"].mean() == pytest.approx(preambles - unused - alone, abs=0.03)


def test_a_backoff_is_uniform_from_one_slot_to_max_backoff():
    ready = run_episodes(5000, n_devices=4, n_preambles=1, periods=(1,), horizon=1, max_backoff=5).state.ready[:, :4]
    assert np.bincount(ready.ravel()) / ready.size == pytest.approx([0, *[0.2] * 5], abs=0.012)


@pytest.mark.parametrize(
    ("cell", "expected_undefined"),
    [
        ({"periods": ()}, {"mean_latency", "miss_rate", "grant_efficiency"}),
        ({"periods": (1,), "ra_delay": 10}, {"mean_latency", "grant_efficiency"}),
        ({"periods": (1,), "ra_delay": 0}, {"grant_efficiency"}),
    ],
    ids=["no packets", "all missed", "all delivered"],
)
def test_a_ratio_with_a_zero_denominator_is_nan(cell, expected_undefined):
    metrics = run_episodes(1, n_devices=1, n_grants=0, n_sources=0, horizon=20, **cell).get_metrics()
    assert {name for name, values in metrics.items() if np.isnan(values[0])} - {"mean_latency_ms"} == expected_undefined


def test_ratios_pool_from_their_counts_even_where_an_episode_has_none():
    table = pd.DataFrame(
        {"delivered": [0, 1, 3], "mean_latency": [np.nan, 6, 2], "missed": [2, 0, 2], "grants": [0, 4, 6], "wasted": 0}
    ).eval("mean_latency_ms = 10 * mean_latency")
    pools = {metric.name: metric.pool(table) for metric in UplinkGrant.metrics if metric.pool}
    pooled = {
        name: np.sum(np.asarray(numerator)) / np.sum(denominator) for name, (numerator, denominator) in pools.items()
    }
    assert pooled == {"mean_latency": 3, "mean_latency_ms": 30, "miss_rate": 0.5, "grant_efficiency": 1}


def test_the_default_observation_has_393_values_in_four_parts():
    assert [part.stop for part in observation_parts(GrantParams())] == [320, 352, 392, 392, 393]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"periods": (997, 991)}, "least common multiple"),
        ({"periods": (0,)}, "periods"),
        ({"n_devices": 10_000, "horizon": 10**6}, "n_devices × horizon"),
        ({"device_classes": [{"fraction": 0.5}]}, "must sum to 1, got 0.5"),
        ({"device_classes": [{"fraction": 1, "deadline": 11}]}, "needs deadline=11"),
        ({"device_classes": [{"fraction": 1, "wieght": 2}]}, "did you mean 'weight'"),
        ({"traffic": np.zeros((200, 32))}, "traffic: should be callable"),
        ({"traffic": "no_such_module:generate"}, "no_such_module"),
        ({"traffic": len, "trace": pd.DataFrame({"time": [0], "device": [0]})}, "set only one"),
        ({"trace": 3}, "a path, a DataFrame"),
    ],
)
def test_parameters_past_a_limit_are_rejected(cell, message):
    with pytest.raises(ValueError, match=message):
        GrantParams.parse(cell)
