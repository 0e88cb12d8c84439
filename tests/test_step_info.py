"""``step_info``, ``reward``, ``split_observation`` and ``record_episodes`` in every environment."""

import contextlib

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import baselines
import mtc_envs
import tests.core.guessing  # noqa: F401
from mtc_envs.core.registry import TEAMS, get_simulator_class
from tests.test_conformance import SMALL

PARAMS = {env_id: params for env_id, params in SMALL.items() if get_simulator_class(env_id).dynamics.record_batch}
PARAMS["Guessing-v0"] = {}
for_each_env = pytest.mark.parametrize("env_id", PARAMS)
BATCH_SIZE, STEP_COUNT = 3, 90


def sum_reward_parts(info):
    return sum(values for name, values in info.items() if name.startswith("reward_"))


def run_steps(env):
    """Return the reset's info, and the steps of several episodes."""
    env.action_space.seed(0)
    return env.reset(seed=4)[1], [env.step(env.action_space.sample()) for _ in range(STEP_COUNT)]


def describe_structure(info):
    return {
        name: describe_structure(value) if isinstance(value, dict) else (np.shape(value), np.asarray(value).dtype)
        for name, value in info.items()
    }


@for_each_env
def test_step_info_changes_no_episode_has_constant_keys_and_holds_the_parts_of_the_reward(env_id):
    for make_env in (
        lambda **options: gym.wrappers.Autoreset(gym.make(env_id, **PARAMS[env_id], **options)),
        lambda **options: gym.make_vec(env_id, BATCH_SIZE, **PARAMS[env_id], **options),
    ):
        (first_info, steps), (_, plain_steps) = run_steps(make_env(step_info=True)), run_steps(make_env())
        np.testing.assert_equal([step[:4] for step in steps], [step[:4] for step in plain_steps])
        np.testing.assert_array_equal(sum_reward_parts(first_info), 0)
        for (_, reward, _, _, info), (*_, plain_info) in zip(steps, plain_steps, strict=True):
            assert describe_structure(info) == describe_structure(first_info)
            assert sum_reward_parts(info) == pytest.approx(reward, abs=1e-9)
            np.testing.assert_equal({name: info[name] for name in plain_info}, plain_info)


@for_each_env
def test_step_info_does_not_depend_on_earlier_episodes_or_the_batch(env_id):
    env, envs = (
        gym.make(env_id, step_info=True, **PARAMS[env_id]),
        gym.make_vec(env_id, 2, step_info=True, **PARAMS[env_id]),
    )
    run_steps(envs)
    info, batch_info = env.reset(seed=8)[1], envs.reset(seed=7)[1]
    has_ended = False
    while not has_ended:
        for name in info.keys() - {"metrics"}:
            np.testing.assert_array_equal(batch_info[name][1], info[name], name)
        actions = envs.action_space.sample()
        (*_, terminated, truncated, info), batch_info = env.step(actions[1]), envs.step(actions)[-1]
        has_ended = terminated or truncated


@for_each_env
def test_gymnasiums_checker_accepts_step_info(env_id):
    check_env(gym.make(env_id, step_info=True), skip_render_check=True)


@for_each_env
def test_a_reward_that_sums_the_parts_gives_the_default_returns(env_id):
    expected = baselines.evaluate("random", env_id, PARAMS[env_id], episodes=20)
    pd.testing.assert_frame_equal(
        baselines.evaluate("random", env_id, PARAMS[env_id], 20, reward=sum_reward_parts), expected
    )
    doubled = run_steps(gym.make_vec(env_id, 2, reward=lambda info: 2 * sum_reward_parts(info), **PARAMS[env_id]))[1]
    default = run_steps(gym.make_vec(env_id, 2, **PARAMS[env_id]))[1]
    np.testing.assert_allclose([step[1] / 2 for step in doubled], [step[1] for step in default], atol=1e-9)


@pytest.mark.parametrize("env_id", sorted(TEAMS.keys() & PARAMS.keys()))
def test_a_team_has_step_info_and_a_reward_for_each_agent(env_id):
    team = mtc_envs.parallel_env(
        env_id, step_info=True, reward=lambda info: 2 * info["agent_rewards"], **PARAMS[env_id]
    )
    default = mtc_envs.parallel_env(env_id, **PARAMS[env_id])
    first_infos, _ = team.reset(seed=0)[1], default.reset(seed=0)
    while team.agents:
        actions = {agent: team.action_space(agent).sample() for agent in team.agents}
        _, rewards, _, _, infos = team.step(actions)
        assert rewards == pytest.approx({agent: 2 * value for agent, value in default.step(actions)[1].items()})
        assert describe_structure(infos) == describe_structure(first_infos)


def test_a_constant_reward_is_paid_for_steps_and_not_for_resets():
    def count_steps(info):
        return np.ones(len(info["slot"]))

    steps = run_steps(gym.make_vec("Guessing-v0", 1, horizon=2, reward=count_steps))[1]
    assert [step[1].item() for step in steps[:6]] == [1, 1, 0, 1, 1, 0]
    env = gym.make("Guessing-v0", reward=count_steps)
    env.reset()
    assert env.step(0)[1] == 1


def test_same_step_autoreset_puts_the_last_step_in_final_info():
    info = run_steps(gym.make_vec("Guessing-v0", 2, horizon=3, step_info=True, autoreset_mode="SameStep"))[1][2][4]
    assert (info["final_info"]["slot"].tolist(), info["slot"].tolist()) == ([3, 3], [0, 0])


@pytest.mark.parametrize(
    ("reward", "error", "message"),
    [
        (lambda info: info["slot"].sum(), ValueError, r"shape \(2,\), got \(\)"),
        (lambda info: info["slot"] * np.nan, ValueError, "finite"),
        (lambda info: info["slots"], KeyError, "did you mean 'slot'"),
        ("hits", ValueError, "reward must be a function"),
    ],
)
def test_an_invalid_reward_is_rejected_with_its_cause(reward, error, message):
    with pytest.raises(error, match=message):
        run_steps(gym.make_vec("Guessing-v0", 2, reward=reward))


@pytest.mark.parametrize("records_from_start", [False, True])
def test_a_reward_that_raises_leaves_the_frames_unchanged(records_from_start):
    def compute_reward(info):
        if info["slot"][0] == 3:
            raise ZeroDivisionError
        return info["reward_energy"]

    frames = []
    for reward in (None, compute_reward):
        env = gym.make("mtc/RobotTeam-v0", render_mode="rgb_array", reward=reward, horizon=30).unwrapped
        env.reset(seed=0)
        if records_from_start:
            env.renderer.update()
        for value in (-1, 0.5, np.nan, 1, -0.5, 0):  # the step with NaN is rejected and does not advance the episode
            with contextlib.suppress(ZeroDivisionError, ValueError):
                env.step(np.full(env.action_space.shape, value))
        frames.append(env.render())
    venv = baselines.make_vec_env(
        "mtc/RobotTeam-v0", 1, 0, {"horizon": 30}, reward=compute_reward, render_mode="rgb_array"
    )
    venv.reset()
    if records_from_start:
        venv.get_images()
    for value in (-1, 0.5, 1, -0.5, 0):
        with contextlib.suppress(ZeroDivisionError):
            venv.step(np.full((1, *venv.action_space.shape), value))
    np.testing.assert_array_equal(*frames)
    np.testing.assert_array_equal(venv.get_images()[0], frames[0])


@for_each_env
def test_the_parts_of_an_observation_cover_it_once(env_id):
    env = gym.make(env_id, **PARAMS[env_id]).unwrapped
    size = env.observation_space.shape[0]
    batch = np.arange(2 * size, dtype=np.float32).reshape(2, size)
    parts, batch_parts = env.split_observation(batch[1]), env.split_observation(batch)
    assert sorted(np.concatenate([part.ravel() for part in parts.values()])) == batch[1].tolist()
    np.testing.assert_equal({name: part[1] for name, part in batch_parts.items()}, parts)
    with pytest.raises(ValueError, match="must have shape"):
        env.split_observation(np.zeros(size + 1))


@pytest.mark.parametrize("env_id", [*PARAMS, "CartPole-v1"])
def test_recorded_steps_are_those_of_the_evaluated_episodes(env_id):
    params = PARAMS.get(env_id, {})
    steps, expected = (run("random", env_id, params, 5, 2) for run in (baselines.record_episodes, baselines.evaluate))
    assert list(steps.groupby("episode")["reward"].sum()) == pytest.approx(list(expected["return"]))
    env, episode = gym.make(env_id, **params), steps[steps["episode"] == 3]
    observation, _ = env.reset(
        seed=baselines.evaluation.get_episode_seeds(2, 5)[3] % 2 ** (64 if env_id in PARAMS else 32)
    )
    for row in episode.itertuples():
        np.testing.assert_array_equal(row.observation, observation)
        observation, *result, _ = env.step(row.action)
        assert result == [row.reward, row.terminated, row.truncated]
    assert row.step == len(episode) - 1 and any(result[1:])


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_unknown_keyword_is_a_type_error_and_a_value_error(error):
    with pytest.raises(error, match="unexpected keyword argument 'frameskip'"):
        gym.make("Guessing-v0", frameskip=1)
