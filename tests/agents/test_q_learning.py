"""Q-learning of each device's gain from a grant."""

from dataclasses import replace

import numpy as np
import pytest

import baselines
from baselines.agents.settings import resolve_settings
from baselines.agents.vector_env import build_vector_env
from baselines.grant.auction import compute_device_rewards
from baselines.grant.q_learning import AuctionQ
from baselines.task import Task
from tests.agents.sample_agents import GRANT, store_agent, train_on

AUCTION_Q = "baselines.grant.q_learning:AuctionQ"
ONLINE = "mtc/UplinkGrantOnline-v0"
CALENDAR = {"n_devices": 8, "n_grants": 2, "periods": (4,), "n_sources": 0, "horizon": 40}


def test_a_learner_gets_the_environment_s_reward_and_each_device_s_part_of_it():
    task = Task.create(GRANT, {"n_devices": 6, "event_rate": 0.2, "horizon": 9})
    envs, plain_envs = (build_vector_env(t, 3, False, 0) for t in (replace(task, credit=compute_device_rewards), task))
    envs.reset(seed=0), plain_envs.reset(seed=0)
    for scores in np.random.default_rng(0).uniform(-1, 1, (25, 3, 6)).astype(np.float32):
        _, rewards, _, _, info = envs.step(scores)
        np.testing.assert_allclose(rewards, plain_envs.step(scores)[1], atol=1e-9)
        np.testing.assert_allclose(info["device_rewards"].sum(axis=1), rewards)


@pytest.mark.parametrize(("threshold", "gamma"), [(0.5, 0), (-0.5, 0.7)])
def test_the_values_converge_to_the_closed_form(threshold, gamma):
    """A lone device never collides, so a grant saves its report `ra_delay` / D, or else costs `waste_cost`."""
    params = CALENDAR | {"n_devices": 1, "n_grants": 1, "ra_delay": 2, "waste_cost": 0.3, "grant_threshold": threshold}
    settings = {"steps": 16_000, "n_envs": 32, "layers": [32], "batch_size": 128, "learning_rate": 0.01}
    agent = train_on(AUCTION_Q, GRANT, params, random_bid_prob=0.5, gamma=gamma, buffer_size=2000, **settings)
    simulator = Task.create(GRANT, params).make_simulator(1)
    observations, estimates, expected = simulator.reset(0), [], []
    for _ in range(20):
        estimates.append([array.item() for array in agent.learner.estimate_values(observations)])
        observations, rewards, *_ = simulator.step(np.ones((1, 1), np.float32))
        expected.append(0.2 if rewards[0] > 0 else -0.3)
    assert expected.count(0.2) == 5
    values, gains = np.transpose(estimates)
    np.testing.assert_allclose(gains, expected, atol=0.03)
    # A granted report earns 1, and the next one follows in 4 slots.
    np.testing.assert_allclose((values + gains)[np.equal(expected, 0.2)], 1 / (1 - gamma**4), atol=0.05)


@pytest.mark.parametrize(
    ("env_id", "randomize", "settings"),
    [
        (GRANT, None, {"n_envs": 32, "steps": 12_000, "frame_stack": 2}),
        (ONLINE, {"n_devices": [4, 8], "n_grants": [2, 3]}, {"n_envs": 8, "steps": 20_000, "gamma": 0.5}),
    ],
)
def test_it_learns_the_calendar_and_loads_without_classes(env_id, randomize, settings, tmp_path):
    agent = train_on(AUCTION_Q, env_id, CALENDAR, randomize=randomize, batch_size=128, **settings)
    loaded = baselines.load_policy(store_agent(agent, tmp_path))
    trained, unscheduled, best = (
        baselines.evaluate(policy, env_id, CALENDAR, episodes=8)["return"].mean()
        for policy in (loaded, "random_access", "calendar")
    )
    assert trained > unscheduled + 0.9 * (best - unscheduled)


def test_a_summed_reward_is_rejected():
    with pytest.raises(ValueError, match="set shaping: per_device, which excludes wrappers"):
        train_on(AUCTION_Q, GRANT, shaping="none", steps=8, n_envs=2)


def test_other_environments_are_incompatible():
    with pytest.raises(baselines.IncompatiblePolicyError, match="schedules grants"):
        train_on(AUCTION_Q, "mtc/RobotTeam-v0", steps=8, n_envs=2)


@pytest.mark.parametrize("overrides", [{"gamma": 0.1}, {"algorithm_kwargs": {"gamma": 0.1}}])
def test_a_subclass_has_the_environment_s_defaults_under_the_user_s_values(overrides):
    classes = {"Subclass": type("Subclass", (AuctionQ,), {})}
    settings = resolve_settings("mine.py:Subclass", Task.create(ONLINE), overrides, classes)
    assert settings.shared and settings.algorithm_kwargs == {"gamma": 0.1, "learning_rate": 5e-3}
