import gymnasium as gym
import numpy as np
import pytest

from baselines import evaluate, make_policy
from baselines.grant.network import QueueLog
from mtc_envs.grant import observation_parts
from tests.grant.predictor.logs import make_building_log

ENV = "mtc/UplinkGrant-v0"


def test_the_hindsight_labels_equal_the_hidden_queues_when_no_packet_is_dropped():
    deadline, rng = 30, np.random.default_rng(0)
    envs = gym.make_vec(ENV, 3, step_info=True, deadline=deadline, n_devices=12, packet_error_rate=0.1)
    log, expected = QueueLog(observation_parts(envs.unwrapped.params).seen, deadline), []
    observations = envs.reset(seed=0)[0]
    for _ in range(150):
        log.add_slot(observations)
        observations, *_, info = envs.step(rng.uniform(0.6, 1, (3, 12)).astype(np.float32))
        assert not info["missed"].any()
        expected.append(info["queue_length"] > 0)
    features, labels = log.get_samples()
    assert features.shape[0] == 3 * (150 - deadline)
    assert labels.any()
    np.testing.assert_array_equal(labels.reshape(-1, 3, 12)[1:], expected[: 149 - deadline])


def test_network_has_a_higher_return_than_the_calendar():
    policies = make_policy("network", ENV, episodes=100, steps=300), "calendar"
    network, calendar = (evaluate(policy, ENV, episodes=50)["return"].mean() for policy in policies)
    assert network > calendar + 30


@pytest.mark.parametrize(
    "params",
    [
        {"horizon": 1, "n_devices": 1, "deadline": 1},
        {"horizon": 5, "n_grants": 0, "periods": (), "event_rate": 0},
        {"trace": make_building_log(), "slot_seconds": 10},
    ],
)
def test_network_returns_valid_actions_in_degenerate_cells_and_on_a_trace(params):
    policy = make_policy("network", ENV, params, episodes=2, steps=5)
    assert policy.action_space.contains(policy.predict(gym.make(ENV, **params).reset(seed=0)[0])[0])


def test_network_rejects_too_many_inputs():
    with pytest.raises(ValueError, match="inputs; the limit is 16,384"):
        make_policy("network", ENV, {"n_devices": 1500})
