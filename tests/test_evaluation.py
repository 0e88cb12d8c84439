from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

import baselines
import tests.core.guessing  # noqa: F401
from baselines.evaluation import get_episode_seeds
from baselines.policy import Policy
from baselines.registry import get_suite
from tests.test_conformance import SMALL


class HintPolicy:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return (observation[:, 0] > 0).astype(int), None


def test_following_the_hint_has_the_hints_accuracy():
    table = baselines.evaluate(HintPolicy(), "Guessing-v0", {"noise": 0.25}, episodes=2000)
    assert list(table) == ["episode", "return", "accuracy"]
    assert table["accuracy"].mean() == pytest.approx(0.75, abs=4 * np.sqrt(0.25 * 0.75 / 40_000))


@pytest.mark.parametrize("env_id", ["Guessing-v0", "CartPole-v1"])
def test_an_episode_does_not_depend_on_the_number_of_episodes(env_id):
    few, many = (baselines.evaluate(HintPolicy(), env_id, episodes=n) for n in (70, 300))
    pd.testing.assert_frame_equal(few, many[:70])


@pytest.mark.parametrize("episodes", [0, 1.5, 10**9])
def test_an_invalid_number_of_episodes_is_rejected(episodes):
    with pytest.raises(ValueError, match="episodes"):
        baselines.evaluate("random", "Guessing-v0", episodes=episodes)


def test_a_misspelled_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'random'"):
        baselines.make_policy("randon", "Guessing-v0")
    with pytest.raises(ValueError, match="did you mean 'mtc/UplinkGrant-v0'"):
        baselines.make_policy("random", "mtc/UplinkGrant")


POLICIES = [
    (env_id, name)
    for env_id in SMALL
    for name, baseline in get_suite(env_id).baselines.items()
    if issubclass(baseline, Policy)
]


@pytest.mark.parametrize(("env_id", "name"), POLICIES)
def test_a_baseline_has_the_same_returns_in_evaluate_in_a_plain_loop_and_in_stable_baselines(env_id, name):
    params, first_seed = {} if name == "pretrained" else SMALL[env_id], get_episode_seeds(0, 1)[0]
    policy = baselines.make_policy(name, env_id, params)
    env, returns = gym.make(env_id, **params), []
    for seed in (first_seed, None, first_seed + 1, None):
        (observation, _), state, has_ended = env.reset(seed=seed), None, False
        returns.append(0.0)
        while not has_ended:
            action, state = policy.predict(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[-1] += reward
            has_ended = terminated or truncated
    assert list(baselines.evaluate(policy, env_id, params, episodes=2)["return"]) == pytest.approx(returns[::2])
    venv = baselines.make_vec_env(env_id, 2, first_seed, params)
    sb3_returns, _ = evaluate_policy(policy, venv, n_eval_episodes=4, return_episode_rewards=True)
    assert sorted(sb3_returns) == pytest.approx(sorted(returns), rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("episodes", [2, 5])
def test_a_predict_that_returns_only_actions_is_rejected(episodes):
    policy = SimpleNamespace(predict=lambda observation, **_: np.zeros(len(observation), int))
    with pytest.raises(TypeError, match=r"must return \(actions, state\)"):
        baselines.evaluate(policy, "Guessing-v0", episodes=episodes)


def test_an_oracle_rejects_another_environment():
    with pytest.raises(ValueError, match="made for mtc/UplinkGrant-v0"):
        baselines.evaluate(baselines.make_policy("genie", "mtc/UplinkGrant-v0"), "mtc/RobotEnergy-v0")


def test_an_environment_in_place_of_its_id_or_an_invalid_seed_is_rejected():
    with pytest.raises(TypeError, match="environment's id"):
        baselines.evaluate("random", gym.make("Guessing-v0"))
    with pytest.raises(ValueError, match="seed"):
        baselines.evaluate("random", "Guessing-v0", seed=1.0)
