"""Shared and per-device agents, at the team size of their training and at others."""

from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import baselines
import mtc_envs
from baselines.compatibility import IncompatiblePolicyError, adapt_policy
from baselines.evaluation import get_episode_seeds
from baselines.policy import Policy
from baselines.registry import SUITES, get_suite
from baselines.task import Task
from mtc_envs.robot.team import RobotTeam
from tests.agents.sample_agents import ENERGY, GRANT, RELAY, TEAM, reload_agent, train_on

SHORT = {"horizon": 6}
QUICK = {"steps": 256, "n_envs": 4, "n_steps": 8, "batch_size": 32, "decay": False}
AGENT_ACTION_SPACES = {
    "Discrete": lambda size: (spaces.Discrete(3), spaces.MultiDiscrete([3] * size)),
    "MultiDiscrete": lambda size: (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([2, 5] * size)),
    "Box": lambda size: (spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2 * size,))),
}


@pytest.fixture(params=AGENT_ACTION_SPACES)
def team_id(request, monkeypatch):
    """The robots' team under other action spaces, of which the kernel reads the first n_robots values."""
    get_spaces, observation_spaces = AGENT_ACTION_SPACES[request.param], RobotTeam.spaces

    class OtherTeam(RobotTeam):
        @classmethod
        def spaces(cls, params):
            return observation_spaces(params)[0], get_spaces(params.n_robots)[1]

        @classmethod
        def agent_spaces(cls, params):
            return RobotTeam.agent_spaces(params)[0], get_spaces(params.n_robots)[0]

    env_id = f"{request.param}Team-v0"
    monkeypatch.setattr(mtc_envs, env_id[:-3], OtherTeam, raising=False)
    mtc_envs.register(env_id, f"mtc_envs:{env_id[:-3]}")
    features = {"rows": lambda observations: observations.reshape(len(observations), -1, 6)}
    monkeypatch.setitem(SUITES, env_id, replace(get_suite(env_id), features=features))
    yield env_id
    del gym.registry[env_id], mtc_envs.core.registry.SIMULATORS[env_id]


@pytest.mark.parametrize("settings", [{"shared": True}, {"features": "rows"}], ids=str)
def test_an_agent_acts_for_a_team_of_any_size_in_each_kind_of_action_space(team_id, settings):
    agent = reload_agent(train_on("ppo", team_id, SHORT | {"n_robots": 3}, **QUICK, **settings))
    rows = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    expected = np.array([agent.predict(np.tile(row, 3))[0].reshape(3, -1)[0] for row in rows])
    for size in (1, 2, 5):
        params = SHORT | {"n_robots": size}
        actions, _ = adapt_policy(agent, Task.create(team_id, params)).predict(rows[:size].reshape(1, -1))
        np.testing.assert_allclose(actions, expected[:size].reshape(1, -1), atol=1e-6)
        assert len(baselines.evaluate(agent, team_id, params, episodes=2)) == 2


def test_team_weight_adds_a_fraction_of_the_other_agents_rewards():
    venvs = [baselines.make_vec_env(TEAM, 2, 0, {"n_robots": 3}, shared=True, team_weight=w) for w in (0, 0.25)]
    actions = np.linspace(-1, 1, 6)[:, None]
    own, mixed = ((venv.reset(), venv.step(actions))[1][1].reshape(2, 3) for venv in venvs)
    np.testing.assert_allclose(mixed, own + 0.25 * (np.roll(own, 1, 1) + np.roll(own, 2, 1)), rtol=1e-6)


@pytest.mark.parametrize("settings", [{"team_weight": 0.5}, {"team_weight": 1.5, "shared": True}], ids=str)
def test_an_invalid_team_weight_is_rejected(settings):
    with pytest.raises(ValueError, match="team_weight"):
        train_on("ppo", TEAM, **settings)
    with pytest.raises(ValueError, match="team_weight"):
        baselines.make_vec_env(TEAM, **settings)


def test_team_weight_reaches_training():
    agents = [train_on("ppo", TEAM, SHORT, shared=True, team_weight=weight, **QUICK) for weight in (0, 0, 1)]
    first, again, other = (agent.predict(np.ones(6))[0] for agent in agents)
    assert first == again != other


def test_a_per_device_agent_with_a_normalizer_and_frames_treats_copies_of_a_fleet_alike():
    agent = train_on("ppo", ENERGY, SHORT | {"n_robots": 2}, normalize_observation=True, frame_stack=2, **QUICK)
    blocks = np.random.default_rng(0).normal(size=(5, 4))
    small, large = (agent.predict(np.append(np.tile(blocks, copies), 0.5))[0] for copies in (1, 3))
    np.testing.assert_allclose(large, np.tile(small, 3), atol=1e-6)
    assert len(set(small)) == 4


def test_the_pretrained_per_device_agent_beats_random_in_another_fleet():
    params = {"n_robots": 3, "horizon": 100}
    policies = baselines.make_policy("pretrained", ENERGY), "random"
    agent_table, random_table = (baselines.evaluate(policy, ENERGY, params, 20) for policy in policies)
    assert (agent_table["score"] < random_table["score"]).all()


def test_a_policy_that_depends_on_the_size_is_incompatible_with_another():
    cases = [
        (train_on("ppo", TEAM, SHORT, features="plain", **QUICK), TEAM, {"n_robots": 4}),
        (PPO("MlpPolicy", baselines.make_vec_env(TEAM)), TEAM, {"n_robots": 4}),
        (baselines.make_policy("pretrained", GRANT), GRANT, {"n_devices": 8}),
        (baselines.make_policy("calendar", GRANT, episodes=2), GRANT, {"n_devices": 8}),
    ]
    for policy, env_id, params in cases:
        with pytest.raises(IncompatiblePolicyError):
            adapt_policy(policy, Task.create(env_id, params))


def test_a_fitted_baseline_that_is_per_agent_keeps_its_fit_at_another_size():
    class FittedRate(Policy):
        is_fitted = is_per_agent = True

        def __init__(self, task, settings, seed):
            super().__init__(task, settings, seed)
            self.action = 1 / task.params.n_robots

        def act(self, observations, memory):
            return np.full((len(observations), self.params.n_robots), self.action)

    policy = adapt_policy(FittedRate(Task.create(TEAM, {"n_robots": 2}), None, 0), Task.create(TEAM, {"n_robots": 4}))
    assert policy.predict(np.zeros(24))[0].tolist() == [0.5] * 4


def test_a_model_of_one_agents_spaces_is_evaluated_as_pettingzoo_runs_it():
    model = PPO("MlpPolicy", baselines.make_vec_env(TEAM, shared=True), seed=0)
    model.policy.action_net.weight.data *= 100
    params = SHORT | {"n_robots": 3}
    team, expected_return = mtc_envs.parallel_env(TEAM, **params), 0
    observations, _ = team.reset(seed=get_episode_seeds(0, 1)[0])
    while team.agents:
        actions = {name: model.predict(values, deterministic=True)[0] for name, values in observations.items()}
        observations, rewards, *_ = team.step(actions)
        expected_return += np.mean(list(rewards.values()))
    assert baselines.evaluate(model, TEAM, params, episodes=1)["return"][0] == pytest.approx(expected_return, rel=1e-5)


def test_a_policy_of_the_relay_teams_agents_sees_itself_as_acting():
    def predict_signal(observation, **options):
        return observation[:, 7:8].repeat(7, axis=1), None

    def predict_if_acting(observation, **options):
        return predict_signal(observation)[0] * observation[:, 11:], None

    space = mtc_envs.parallel_env(RELAY).observation_space("device_0")
    policies = (
        SimpleNamespace(predict=predict_if_acting, observation_space=space),
        SimpleNamespace(predict=predict_signal),
    )
    table, expected = (baselines.evaluate(policy, RELAY, episodes=50) for policy in policies)
    assert table.equals(expected)
