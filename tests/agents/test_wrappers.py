"""An agent's wrappers: the same in training, after storage and in evaluation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import VectorActionWrapper, VectorObservationWrapper, VectorRewardWrapper
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper

import baselines
from baselines.agents.bridges import convert_to_vec_env, convert_to_vector_env
from baselines.agents.vector_env import build_vector_env
from baselines.alarm.protocols import NoTableError, tabulate
from baselines.task import Task
from tests.agents.sample_agents import ENERGY, GUESSING, RELAY, TEAM, reload_agent, train_on

SHORT = {"horizon": 5}
QUICK = {"steps": 256, "n_envs": 4, "n_steps": 16, "batch_size": 64, "decay": False}


class FlipHint(VecEnvWrapper):
    def reset(self):
        return 1 - self.venv.reset()

    def step_wait(self):
        observations, *outcomes = self.venv.step_wait()
        return 1 - observations, *outcomes


class FlipAction(VectorActionWrapper):
    def actions(self, actions):
        return 1 - actions


class ScaleReward(VectorRewardWrapper):
    def rewards(self, rewards):
        return 10 * rewards


class ScaleByMaximum(VectorObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.maximum, self.training = np.ones(env.single_observation_space.shape, np.float32), True

    def observations(self, observations):
        if self.training:
            self.maximum = np.maximum(self.maximum, np.abs(observations).max(axis=0))
        return observations / self.maximum


CLASSES = [FlipHint, FlipAction, ScaleReward, ScaleByMaximum]


@pytest.mark.parametrize("names", [["FlipHint"], ["FlipAction"], ["ScaleReward", "FlipHint", "FlipAction", "FlipHint"]])
def test_an_agent_is_evaluated_behind_its_wrappers_on_the_tasks_reward(names):
    wrappers, settings = (
        [f"mine.py:{name}" for name in names],
        QUICK | {"steps": 768, "gamma": 0, "learning_rate": 0.03, "policy_layers": ()},
    )
    agent = reload_agent(train_on("ppo", GUESSING, {"noise": 0}, classes=CLASSES, wrappers=wrappers, **settings))
    assert baselines.evaluate(agent, GUESSING, {"noise": 0}, episodes=5)["return"].tolist() == [20] * 5
    assert baselines.record_episodes(agent, GUESSING, {"noise": 0}, episodes=2)["reward"].tolist() == [1] * 40
    with pytest.raises(ValueError, match="trained with wrappers"):
        agent.predict(np.zeros((3, 1)))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    "wrapper",
    [
        "gymnasium.wrappers.vector:NormalizeObservation",
        {"stable_baselines3.common.vec_env:VecNormalize": {"clip_obs": 100}},
        "mine.py:ScaleByMaximum",
    ],
    ids=str,
)
def test_learned_statistics_are_stored_and_frozen(wrapper, shared):
    agent = train_on("ppo", TEAM, SHORT, classes=CLASSES, wrappers=[wrapper], shared=shared, features="plain", **QUICK)
    statistics = {name.rpartition("0/")[2]: values for name, values in agent.statistics.items() if "wrappers" in name}
    mean = statistics.get("obs_rms/mean", 0)
    scale = statistics["maximum"] if "maximum" in statistics else np.sqrt(statistics["obs_rms/var"] + 1e-8)
    assert np.ptp(scale) > 0.1
    loaded = reload_agent(agent)
    envs, raw_envs = loaded.wrap_env(gym.make_vec(TEAM, 3, **SHORT)), gym.make_vec(TEAM, 3, **SHORT)
    observations, _ = envs.reset(seed=0)
    raw_envs.reset(seed=0)
    for _ in range(3):
        actions, _ = loaded.predict(observations)
        observations, raw_observations = envs.step(actions)[0], raw_envs.step(actions.reshape(3, 8))[0]
        np.testing.assert_allclose(
            observations, (raw_observations.reshape(observations.shape) - mean) / scale, atol=1e-4
        )
    params = SHORT | {"n_robots": 3 if shared else 8}
    assert baselines.evaluate(loaded, TEAM, params, 4).equals(baselines.evaluate(agent, TEAM, params, 4))


def test_a_relay_agent_with_wrappers_has_no_table():
    with pytest.raises(NoTableError, match="wrappers"):
        tabulate(train_on("ppo", RELAY, classes=CLASSES, wrappers=["mine.py:FlipAction"], **QUICK))


def test_features_are_not_computed_from_a_transformed_observation():
    with pytest.raises(ValueError, match="set features: plain"):
        train_on("ppo", ENERGY, wrappers=[{"stable_baselines3.common.vec_env:VecFrameStack": {"n_stack": 2}}])


@pytest.mark.parametrize(("env_id", "params"), [(RELAY, {}), (GUESSING, SHORT)])
def test_the_bridges_and_the_training_environment_match_make_vec(env_id, params):
    """The relay's episodes end at different steps, and the others together."""
    base = build_vector_env(Task.create(env_id, params), 6, False, 0)
    envs, expected_envs = (
        convert_to_vector_env(VecCheckNan(convert_to_vec_env(base))),
        gym.make_vec(env_id, 6, **params),
    )
    np.testing.assert_array_equal(envs.reset(seed=3)[0], expected_envs.reset(seed=3)[0])
    envs.action_space.seed(0)
    ended_count = 0
    for actions in (envs.action_space.sample() for _ in range(60)):
        result, expected = envs.step(actions), expected_envs.step(actions)
        np.testing.assert_equal(result, expected)
        ended_count += (result[2] | result[3]).sum()
    assert ended_count > 6
