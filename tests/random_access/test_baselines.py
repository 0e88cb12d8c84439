import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.random_access.actions import find_nearest_actions
from baselines.random_access.forecast import compute_return_distribution
from mtc_envs.random_access.parameters import RandomAccessParams

ENV_ID = "mtc/RandomAccess-v0"
OVERLOAD = {"traffic_model": 2, "n_devices": 50_000}


def make_observation(decoded=0.0, connections=0.0, barring_factor=1.0):
    """The arguments are per RAO, at a window of 20 ms."""
    return np.tile([decoded / 54, 0, connections / 15, 0, barring_factor, 2 / 12], 3)


def test_values_round_to_the_nearest_action():
    actions = find_nearest_actions([-1, 0.34, 0.36, 0.98, 7], [-5, 16, 49, 51, 5000])
    assert actions.tolist() == [[0, 0], [6, 2], [7, 4], [16, 5], [16, 12]]


def test_static_barring_takes_only_the_values_of_the_standard():
    policy = baselines.make_policy("static", ENV_ID, barring_factor=0.3, backoff_ms=960)
    assert policy.predict(make_observation())[0].tolist() == [6, 12]
    with pytest.raises(ValueError, match=r"barring_factor: must be one of 0, 0\.05"):
        baselines.make_policy("static", ENV_ID, barring_factor=0.35)


def test_the_filter_lowers_the_factor_linearly_above_its_threshold():
    policy = baselines.make_policy("filter", ENV_ID, smoothing_rate=1, threshold=7, slope=0.1)
    observations = np.array([make_observation(decoded) for decoded in (5, 9, 12, 30)])
    assert policy.predict(observations)[0][:, 0].tolist() == [16, 12, 8, 2]


@pytest.mark.parametrize(("overload_demand", "factor_index"), [(200, 1), (0, 16)])
def test_backlog_takes_an_abrupt_drop_of_decoded_preambles_for_a_collapse(overload_demand, factor_index):
    policy = baselines.make_policy("backlog", ENV_ID, overload_demand=overload_demand)
    _, state = policy.predict(make_observation(decoded=13, connections=13))
    assert policy.predict(make_observation(decoded=1, connections=1), state)[0][0] == factor_index


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"barring_time_ms": 400}, [0, 0, 0, 0, 1 / 3, 1 / 3, 1 / 3, 0]),  # uniform from 3.5 to 6.5 steps
        ({"barring_time_ms": 400, "horizon": 4}, [0, 0, 0, 0, 1 / 3]),
        ({"barring_time_ms": 20}, [0, 1]),
    ],
)
def test_barred_reports_return_uniformly_within_30_percent_of_the_barring_time(params, expected):
    np.testing.assert_allclose(compute_return_distribution(RandomAccessParams(**params)), expected, atol=1e-12)


@pytest.mark.parametrize("attempts", [10, 150])
def test_the_prior_of_forecast_selects_between_a_light_load_and_a_collapse(attempts):
    """Both loads decode about 7 preambles. The prior is 20% too high."""
    policy = baselines.make_policy("forecast", ENV_ID)
    decoded = np.array([0.83 * attempts * np.exp(-attempts / 54)])
    estimate = policy.estimate_attempts(decoded, np.array([1.2 * attempts]), np.array([15.0]))
    assert estimate[0] == pytest.approx(attempts, rel=0.05)


@pytest.mark.parametrize(("overload_demand", "factor_index"), [(310, 1), (0, 16)])
def test_forecast_assumes_a_collapse_if_its_expected_attempts_are_not_decoded(overload_demand, factor_index):
    policy, state = baselines.make_policy("forecast", ENV_ID, overload_demand=overload_demand), None
    for _ in range(60):
        action, state = policy.predict(make_observation(decoded=10, connections=10), state)
    assert action[0] == 16
    assert policy.predict(make_observation(decoded=1, connections=1), state)[0][0] == factor_index


def test_forecast_has_a_higher_return_than_backlog():
    backlog, forecast = (baselines.evaluate(name, ENV_ID, episodes=32) for name in ("backlog", "forecast"))
    assert forecast["return"].mean() > backlog["return"].mean()
    assert forecast["success_rate"].min() > 0.98


def test_dynamic_barring_connects_the_devices_that_static_barring_loses():
    names = ("no_barring", "static", "filter", "backlog", "genie")
    means = {name: baselines.evaluate(name, ENV_ID, OVERLOAD, 6).mean() for name in names}
    returns = [means[name]["return"] for name in names]
    assert returns == sorted(returns) and returns[3] > 1.15 * returns[4]
    assert means["static"]["success_rate"] < 0.6 and means["backlog"]["success_rate"] > 0.99


def test_backlog_with_visible_collisions_is_within_3_percent_of_genie():
    params = OVERLOAD | {"collisions_visible": True}
    backlog, genie = (baselines.evaluate(name, ENV_ID, params, 6)["return"].mean() for name in ("backlog", "genie"))
    assert backlog == pytest.approx(genie, rel=0.03)


def test_genie_admits_its_target_rate_under_overload():
    env = gym.make(ENV_ID, step_info=True, **OVERLOAD)
    genie = baselines.make_policy("genie", ENV_ID, OVERLOAD, target_rate=10, backlog_gain=0)
    env.reset(seed=0)
    counts = [env.step(genie.act(env.simulator)[0])[4]["first_attempts"] for _ in range(200)]
    assert np.mean(counts[40:]) / 16 == pytest.approx(10, rel=0.05)
