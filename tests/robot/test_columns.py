"""Loops that are vectorised across environments keep those environments independent."""

import gymnasium as gym
import numpy as np
import pytest


def run_staggered_episodes(env_id, seeds, actions, restart_steps):
    """Restart each environment once, so that episodes end at different steps. Return the observations and rewards."""
    envs, results = gym.make_vec(env_id, len(seeds), n_robots=13, horizon=6), []
    envs.reset(seed=seeds)
    for step, action in enumerate(actions):
        envs.reset(options={"reset_mask": restart_steps == step})
        results.append(np.column_stack(envs.step(action[:, : envs.single_action_space.shape[0]])[:3]))
    return np.array(results)


@pytest.mark.parametrize("env_id", ["mtc/RobotEnergy-v0", "mtc/RobotTeam-v0", "mtc/RobotBattery-v0"])
def test_an_episode_is_identical_alone_and_in_blocks_of_any_length(env_id):
    rng, size = np.random.default_rng(0), 70
    actions, restart_steps = rng.uniform(-1.2, 1.2, (16, size, 26)), rng.integers(0, 5, size)
    batch = run_staggered_episodes(env_id, list(range(size)), actions, restart_steps)
    for index in (0, 19, 20, 37, 69):
        alone = run_staggered_episodes(env_id, [index], actions[:, [index]], restart_steps[[index]])
        np.testing.assert_array_equal(batch[:, [index]], alone)
