"""Agents whose outputs a suite's decoder turns into a team's actions."""

import gymnasium as gym
import numpy as np
import pytest

import baselines
from baselines.agents.settings import resolve_settings
from baselines.agents.vec_env import build_vec_env
from baselines.agents.wrappers import DecodedVecEnv
from baselines.registry import get_suite
from baselines.task import Task
from tests.agents.sample_agents import reload_agent, train_on

BATTERY = "mtc/RobotBattery-v0"
DECODER = get_suite(BATTERY).action_decoders["index"]


@pytest.fixture(scope="module")
def agent():
    return reload_agent(train_on("ppo", BATTERY, {"horizon": 20}, steps=2048, n_envs=16))


@pytest.mark.parametrize("randomize", [None, {"n_robots": [2, 5]}])
def test_training_decodes_each_team_s_rows_together(randomize):
    task = Task.create(BATTERY, {"horizon": 70}, randomize=randomize)
    venv, plain_venv = DecodedVecEnv(build_vec_env(task, 4, True), DECODER, task), build_vec_env(task, 4, True)
    venv.seed(0), plain_venv.seed(0)
    _, observations, rng = venv.reset(), plain_venv.reset(), np.random.default_rng(0)
    for _ in range(80):
        outputs, row_params, actions = rng.uniform(-1, 1, (venv.num_envs, 1)), plain_venv.get_attr("params"), []
        while len(actions) < venv.num_envs:
            params = row_params[len(actions)]
            rows = slice(len(actions), len(actions) + params.n_robots)
            actions += list(DECODER.decode(outputs[rows].T, observations[rows].reshape(1, -1), params).reshape(-1, 2))
        observations, rewards, *_ = plain_venv.step(np.array(actions))
        np.testing.assert_equal(venv.step(outputs)[:2], (observations, rewards))


@pytest.mark.parametrize("params", [{}, {"n_robots": 3, "bandwidth_per_robot_khz": 30}])
def test_a_barely_trained_agent_scores_as_its_base_rule_at_any_team_size(agent, params):
    scores = [baselines.evaluate(policy, BATTERY, params, 32)["score"].mean() for policy in (agent, "priority_index")]
    assert scores[0] == pytest.approx(scores[1], rel=0.03)


def test_predict_takes_a_team_or_a_batch_and_rejects_a_single_robot(agent):
    envs = gym.make_vec(BATTERY, 3)
    envs.reset(seed=0)
    observations = [envs.step(np.zeros((3, 16)))[0] for _ in range(12)][-1]
    actions = agent.predict(observations)[0]
    assert actions.shape == (3, 16) and (actions[:, ::2] > 0).any()
    np.testing.assert_allclose(agent.predict(observations[1])[0], actions[1], atol=1e-5)
    with pytest.raises(ValueError, match="observations of the whole team"):
        agent.predict(observations[0, :6])


@pytest.mark.parametrize(
    ("overrides", "message"), [({"shared": False}, "set actions: plain"), ({"actions": "indx"}, "did you mean 'index'")]
)
def test_invalid_decoder_settings_are_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        resolve_settings("ppo", Task.create(BATTERY, {}), overrides)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, (100, 0.6)), ({"actions": "lyapunov"}, (16, 0)), ({"actions": "plain", "shared": False}, (16, 0))],
)
def test_only_a_strong_base_rule_defaults_to_long_rollouts_and_the_team_s_reward(overrides, expected):
    settings = resolve_settings("ppo", Task.create(BATTERY), overrides)
    assert (settings.n_steps, settings.team_weight) == expected
