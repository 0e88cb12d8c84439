import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.agents.settings import resolve_settings
from baselines.agents.training import train_agent
from baselines.random_access.features import ACTION_MAPS, compute_throughput_reward
from baselines.task import Task
from tests.agents.sample_agents import reload_agent

ENV_ID = "mtc/RandomAccess-v0"


def test_log_scale_outputs_reach_every_factor_above_zero():
    factor_indices = ACTION_MAPS["log_scale"].decode(np.linspace([-1, 0], [1, 0], 1000))[:, 0]
    assert set(factor_indices) == set(range(1, 17)) and (np.diff(factor_indices) >= 0).all()


def test_the_training_reward_pays_for_connections_and_its_backlog_term_sums_to_zero():
    env = gym.make(ENV_ID, step_info=True, n_devices=20_000, burst_duration_ms=3000)
    env.reset(seed=0)
    infos, terminated = [], False
    while not terminated:
        *_, terminated, _, info = env.step([14, 2])
        infos.append(info)
    total = sum(compute_throughput_reward(info, env.params) for info in infos)
    costs = sum(info["reward_access_delay"] + info["reward_failure"] + info["reward_energy"] for info in infos)
    assert max(info["backlog"] for info in infos) > 1000
    assert total == pytest.approx(costs + 1.7 * (4 / 60) * info["metrics"]["connected"] / 1000)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn"])
def test_a_stored_agent_keeps_its_action_map(algorithm):
    task = Task.create(ENV_ID, {"n_devices": 1000})
    agent = train_agent(algorithm, task, resolve_settings(algorithm, task, {"steps": 2500}), seed=0)
    observations = np.random.default_rng(0).random((50, 18), np.float32)
    actions = agent.predict(observations)[0]
    assert all(action in task.get_spaces()[1] for action in actions)
    np.testing.assert_equal(reload_agent(agent).predict(observations)[0], actions)


def test_a_custom_reward_is_never_replaced_in_training():
    task = Task.create(ENV_ID, reward=lambda info: -info["energy_mj"])
    assert resolve_settings("ppo", task).shaping == "none"
    with pytest.raises(ValueError, match="would replace the custom reward"):
        resolve_settings("ppo", task, {"shaping": "throughput"})


def test_the_pretrained_agent_beats_the_best_static_barring():
    policies = "pretrained", baselines.make_policy("static", ENV_ID, barring_factor=0.3)
    agent_returns, static_returns = (baselines.evaluate(policy, ENV_ID, episodes=40)["return"] for policy in policies)
    gain = agent_returns - static_returns
    assert gain.mean() > 3 * gain.sem()
