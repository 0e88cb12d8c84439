"""The ``VecEnv`` methods that callbacks and sb3-contrib use, with ``DummyVecEnv`` as the reference."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.vec_env import DummyVecEnv

import baselines
from tests.agents.sample_agents import GUESSING, RELAY, TEAM


def compute_reward(info):
    return info["reward_hit"] * info["slot"]


@pytest.mark.parametrize("is_in_params", [False, True])
def test_step_info_and_reward_match_single_environments(is_in_params):
    options = {"step_info": True, "reward": compute_reward}
    venv = baselines.make_vec_env(
        GUESSING, 3, 0, {"horizon": 4} | (options if is_in_params else {}), **({} if is_in_params else options)
    )
    reference = DummyVecEnv([lambda: gym.make(GUESSING, horizon=4, **options)] * 3)
    reference.seed(0)
    np.testing.assert_array_equal(venv.reset(), reference.reset())
    np.testing.assert_equal(venv.unwrapped.reset_infos, reference.reset_infos)
    for actions in np.random.default_rng(0).integers(2, size=(9, 3)):
        (*arrays, infos), (*expected_arrays, expected_infos) = venv.step(actions), reference.step(actions)
        np.testing.assert_equal(arrays, expected_arrays)
        for info, expected in zip(infos, expected_infos, strict=True):
            assert info.get("TimeLimit.truncated", False) == expected.pop("TimeLimit.truncated")
            np.testing.assert_equal({key: info[key] for key in expected}, expected)


@pytest.mark.parametrize("shared", [False, True])
def test_attributes_and_methods_answer_for_each_environment(shared):
    venv = baselines.make_vec_env(TEAM, 2, 0, {"n_robots": 3}, shared=shared)
    observations = venv.reset()
    assert [params.n_robots for params in venv.get_attr("params")] == [3] * venv.num_envs
    assert venv.get_attr("action_space", 1) == venv.env_method("get_wrapper_attr", "action_space", indices=[0])
    assert venv.env_method("split_observation", observations[0], indices=0)[0]["progress"].size == (1 if shared else 3)
    assert venv.env_method("render") == [None] * venv.num_envs
    assert venv.has_attr("params") and not venv.has_attr("missing")
    for call in (venv.get_attr, venv.env_method):
        with pytest.raises(AttributeError, match="missing"):
            call("missing")


def test_every_discrete_action_is_valid():
    assert not is_masking_supported(baselines.make_vec_env(TEAM))
    assert get_action_masks(baselines.make_vec_env(GUESSING, 3)).tolist() == [[True, True]] * 3
    assert get_action_masks(baselines.make_vec_env(RELAY, 2, params={"memory": 3})).tolist() == [[True] * 6] * 2
