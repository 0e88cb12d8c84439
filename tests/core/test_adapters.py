"""Seeding and the other behaviour of the adapters that does not depend on the problem."""

import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import VecMonitor

import baselines
import mtc_envs
import tests.core.guessing  # noqa: F401
from mtc_envs.core.registry import SIMULATORS, TEAMS
from tests.test_conformance import SMALL


def collect_hints(envs, **reset):
    return np.array([envs.reset(**reset)[0], *(envs.step(np.zeros(envs.num_envs))[0] for _ in range(19))])[..., 0].T


def test_every_shipped_environment_is_in_the_conformance_suite():
    assert set(SMALL) == {env_id for env_id in SIMULATORS if env_id.startswith("mtc/")}


def test_a_list_of_seeds_seeds_each_environment():
    envs = gym.make_vec("Guessing-v0", 3)
    assert np.array_equal(collect_hints(envs, seed=[7, np.int64(6), 5]), collect_hints(envs, seed=np.int32(5))[::-1])


def test_unseeded_environments_differ():
    assert not np.array_equal(*(collect_hints(gym.make_vec("Guessing-v0", 8)) for _ in range(2)))


@pytest.mark.parametrize("seed", [-1, 1.5, "7", [1, 2]])
def test_an_invalid_seed_is_rejected(seed):
    with pytest.raises(ValueError, match="seed"):
        gym.make_vec("Guessing-v0", 3).reset(seed=seed)


@pytest.mark.parametrize("n", [0, 2.5, 10**7])
def test_a_batch_size_past_the_limits_is_rejected(n):
    with pytest.raises(ValueError, match="number of environments"):
        gym.make_vec("Guessing-v0", n)


def test_without_autoreset_an_ended_environment_must_be_reset():
    envs = gym.make_vec("Guessing-v0", 2, horizon=1, autoreset_mode="Disabled")
    envs.reset()
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_gymnasiums_statistics_wrapper_sees_whole_episodes(mode):
    envs = vector.RecordEpisodeStatistics(gym.make_vec("Guessing-v0", 4, noise=0, autoreset_mode=mode))
    observations, _ = envs.reset(seed=0)
    for _ in range(45):
        observations = envs.step(observations[:, 0])[0]
    assert list(envs.return_queue) == [20] * 8


@pytest.mark.parametrize("env_id", TEAMS)
def test_clones_of_a_team_continue_identically(env_id):
    team = mtc_envs.parallel_env(env_id, **{"n_devices": 200} if "Relay" in env_id else {"horizon": 5})
    team.reset(seed=0)
    clones = copy.deepcopy(team), pickle.loads(pickle.dumps(team))
    while team.agents:
        actions = {agent: team.action_space(agent).sample() for agent in team.agents}
        np.testing.assert_equal([clone.step(actions) for clone in clones], [team.step(actions)] * 2)


def test_an_id_without_agents_names_those_that_have_them():
    with pytest.raises(ValueError, match=r"unknown multi-agent environment .*mtc/Robot(Team|Battery)-v0"):
        mtc_envs.parallel_env("mtc/RobotEnergy-v0")


@pytest.mark.parametrize("limit", [0, 2.5])
def test_an_invalid_step_limit_is_rejected(limit):
    with pytest.raises(ValueError, match="max_episode_steps"):
        gym.make_vec("Guessing-v0", 2, max_episode_steps=limit)


def test_a_single_environment_rejects_a_list_of_seeds_and_continues():
    env = gym.make("Guessing-v0", horizon=2)
    env.reset(seed=0), env.step(0)
    with pytest.raises(ValueError, match="seed"):
        env.reset(seed=[3])
    assert env.step(0)[3]


def test_a_batch_cannot_be_stepped_as_one_environment():
    envs = gym.make_vec("Guessing-v0", 2)
    envs.reset()
    with pytest.raises(ValueError, match="batch of one"):
        envs.simulator.step_single(0)


def test_tensors_and_lists_act_as_arrays_do():
    import torch

    envs, rewards = gym.make_vec("mtc/UplinkGrant-v0", 2), []
    scores = np.random.default_rng(0).uniform(-2, 2, (32, 2)).T
    for actions in (scores.copy(), scores.tolist(), torch.from_numpy(scores)):
        envs.reset(seed=0)
        with warnings.catch_warnings(action="error"):
            rewards.append([envs.step(actions)[1] for _ in range(20)])
    np.testing.assert_equal(rewards[1:], [rewards[0]] * 2)
    assert scores.max() > 1
    with pytest.raises(ValueError, match="detach"):
        envs.step(torch.zeros(2, 32, requires_grad=True))


def test_a_window_shows_each_step_until_it_is_closed():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = pyplot.get_fignums()
    window_env, array_env = (gym.make("mtc/UplinkGrant-v0", render_mode=mode) for mode in ("human", "rgb_array"))
    for env in (window_env, array_env):
        env.reset(seed=0), env.step(np.ones(32))
    assert window_env.render() is None
    np.testing.assert_array_equal(pyplot.gcf().images[0].get_array(), array_env.render())
    window_env.close()
    assert pyplot.get_fignums() == before


def test_gymnasium_records_a_video_with_a_frame_for_each_step(tmp_path):
    from moviepy import VideoFileClip

    env = gym.wrappers.RecordVideo(gym.make("mtc/UplinkGrant-v0", horizon=2, render_mode="rgb_array"), tmp_path / "out")
    env.reset(seed=0), env.step(np.ones(32)), env.step(np.ones(32))
    last = env.unwrapped.render()
    env.close()
    with VideoFileClip(next(tmp_path.glob("out/*.mp4"))) as video:
        frames = list(video.iter_frames())
    assert len(frames) == 3
    assert np.argmin([np.abs(frame - last.astype(int)).mean() for frame in frames]) == 2


def test_every_adapter_replays_the_same_first_frame_and_draws_nothing_before_it(monkeypatch):
    env_id, params = "mtc/RobotTeam-v0", {"horizon": 5, "n_robots": 2}
    env = gym.make(env_id, render_mode="rgb_array", **params)
    actions = np.random.default_rng(0).uniform(-1, 1, (8, *env.action_space.shape))
    team = mtc_envs.parallel_env(env_id, render_mode="rgb_array", **params)
    venv = baselines.make_vec_env(env_id, 1, 3, params, shared=True, render_mode="rgb_array")
    env.reset(seed=3), env.unwrapped.renderer.update()
    with monkeypatch.context() as patch:
        for renderer in (team.renderer, venv.unwrapped.renderer):
            patch.setattr(renderer, "update", None)
        team.reset(seed=3), venv.reset()
        for action in actions:
            team.step(dict(zip(team.agents, action.reshape(2, -1), strict=True)))
            venv.step(action.reshape(2, -1))
            if any(env.step(action)[2:4]):
                env.reset(), team.reset()
    np.testing.assert_equal([team.render(), *venv.get_images()], [env.render()] * 2)


def test_the_monitor_reports_what_stable_baselines3s_does():
    ours, theirs = (baselines.make_vec_env("mtc/AlarmRelay-v0", 8, 0, SMALL["mtc/AlarmRelay-v0"]) for _ in range(2))
    theirs = VecMonitor(theirs.venv)
    ours.reset(), theirs.reset()
    action_space = gym.vector.utils.batch_space(ours.action_space, 8)
    action_space.seed(0)
    for action in (action_space.sample() for _ in range(30)):
        infos = [venv.step(action)[3] for venv in (ours, theirs)]
        for info in infos[0] + infos[1]:
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(*infos)
    assert ours.episode_count == theirs.episode_count > 8
