"""Per-device credit: the auction's rewards, and one controller that learns from them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import baselines
from baselines.agents.batches import RowBatch
from baselines.agents.factored import FactoredRolloutBuffer
from baselines.agents.settings import resolve_settings
from baselines.grant.auction import compute_auction_rewards
from baselines.task import Task
from tests.agents.sample_agents import GRANT, reload_agent, store_agent, train_on

QUICK = {"steps": 128, "n_envs": 4, "n_steps": 8, "batch_size": 32}


@pytest.mark.parametrize(("n_grants", "threshold"), [(2, 0.5), (2, -0.6), (0, 0.0), (6, 0.0), (2, 1.0)])
def test_a_granted_device_pays_the_highest_losing_bid(n_grants, threshold):
    params = {"n_devices": 6, "n_grants": n_grants, "grant_threshold": threshold, "event_rate": 0.2}
    batch = RowBatch(replace(Task.create(GRANT, params), credit=compute_auction_rewards), 5)
    batch.reset(range(5), ())
    for scores in np.random.default_rng(0).uniform(-1, 1, (60, 5, 6)).round(1).astype(np.float32):
        rewards, info = batch.step(scores)[1], batch.simulator.get_step_info()
        own_rewards = info["delivered"] * (1 - info["latency"] / 10) - info["missed"] - 0.1 * info["wasted"]
        losing_scores = np.where(info["granted"], threshold, np.maximum(scores, threshold)).max(axis=1, keepdims=True)
        prices = (losing_scores - threshold) / max(1 - threshold, 1e-9)
        np.testing.assert_allclose(rewards, own_rewards - info["granted"] * prices, atol=1e-6)


def test_each_component_gets_the_discounted_return_of_its_own_device():
    buffer = FactoredRolloutBuffer(3, spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (2,)), "cpu", 1, 0.5, n_envs=2)
    rewards = np.arange(12, dtype=np.float32).reshape(3, 2, 2)  # (step, environment, device)
    for step_rewards, starts in zip(rewards, np.array([[1, 1], [0, 0], [0, 1]]), strict=True):
        buffer.add(step_rewards[:, :1], step_rewards, step_rewards, starts, torch.zeros(2, 2), torch.zeros(4))
    buffer.compute_returns_and_advantage(torch.zeros(2, 2), np.zeros(2, bool))
    expected = {0: 4, 1: 5.75, 2: 5, 3: 6.5, 4: 8, 5: 9.5, 6: 6, 7: 7, 8: 8, 9: 9, 10: 10, 11: 11}
    samples = next(buffer.get())
    assert dict(zip(samples.actions.flatten().tolist(), samples.returns.tolist(), strict=True)) == expected


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_few_episodes_teach_the_calendar(algorithm):
    params = {"n_devices": 8, "n_grants": 2, "periods": (4,), "n_sources": 0, "horizon": 40}
    settings = {"steps": 16_000, "n_envs": 32, "n_steps": 8, "learning_rate": 0.02, "normalize_observation": False}
    agent = train_on(algorithm, GRANT, params, **settings, **({"batch_size": 256} if algorithm == "ppo" else {}))
    trained, unscheduled, best = (
        baselines.evaluate(policy, GRANT, params, episodes=8)["return"].mean()
        for policy in (reload_agent(agent), "random_access", "genie")
    )
    assert agent.settings.shaping == "auction" and trained > unscheduled + 0.9 * (best - unscheduled)


def test_device_rewards_pass_through_other_wrappers_and_randomized_batches():
    settings = QUICK | {"frame_stack": 2, "normalize_observation": True}
    agent = train_on("ppo", GRANT, {"horizon": 6}, randomize={"waste_cost": [1.0, 2.0]}, **settings)
    rewards = agent.learner.model.rollout_buffer.rewards
    assert rewards.shape == (8, 4 * 32) and rewards.min() <= -2


@pytest.mark.parametrize(
    "overrides",
    [
        {"normalize_reward": True},
        {"wrappers": ["gymnasium.wrappers.vector:NormalizeReward"]},
        {"algorithm_kwargs": {"use_sde": True}},
    ],
)
def test_settings_that_need_a_scalar_reward_turn_the_default_off_and_reject_an_explicit_one(overrides):
    assert resolve_settings("ppo", Task.create(GRANT), overrides).shaping == "none"
    with pytest.raises(ValueError, match="a reward for each device"):
        resolve_settings("ppo", Task.create(GRANT), overrides | {"shaping": "auction"})


@pytest.mark.parametrize("overrides", [{"shaping": "none"}, {"normalize_reward": True}])
def test_without_the_auction_the_defaults_are_those_for_the_summed_reward(overrides):
    settings = resolve_settings("ppo", Task.create(GRANT), overrides | {"n_epochs": 5})
    assert (settings.steps, settings.mean_init, settings.log_std_init, settings.n_epochs) == (3e6, 0, -1, 5)


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, 0.45), (0.9, 0.85), (-0.5, -0.55)])
def test_an_auction_s_scores_start_just_below_the_threshold(threshold, expected):
    assert resolve_settings("a2c", Task.create(GRANT, {"grant_threshold": threshold})).mean_init == expected


def test_init_from_names_the_shaping_that_the_critic_needs(tmp_path):
    directory = store_agent(train_on("ppo", GRANT, shaping="none", **QUICK), tmp_path)
    with pytest.raises(ValueError, match="needs shaping: none"):
        train_on("ppo", GRANT, init_from=directory, **QUICK)
