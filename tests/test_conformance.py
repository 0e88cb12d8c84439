"""The contract that every environment fulfils."""

import copy
import os
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import baselines
from mtc_envs.core.registry import get_simulator_class

# Short episodes in which everything happens.
SMALL = {
    "mtc/AlarmChannel-v0": {"horizon": 40, "field_size": 20, "alarm_rate": 0.05, "false_alarm_rate": 0.05},
    "mtc/AlarmRelay-v0": {"field_size": 20, "episodes_per_field": 2, "p_false": 0.2},
    "mtc/UplinkGrant-v0": {"horizon": 40, "event_rate": 0.05},
    "mtc/UplinkGrantOnline-v0": {"horizon": 40, "event_rate": 0.05, "periods": (6, 11)},
    "mtc/RandomAccess-v0": {"horizon": 40, "n_devices": (200, 2000), "burst_duration_ms": 600, "barring_time_ms": 200},
    "mtc/RobotEnergy-v0": {"horizon": 30, "regret": True},
    "mtc/RobotTeam-v0": {"horizon": 30},
    "mtc/RobotBattery-v0": {"horizon": 30},
}
SEED, BATCH_SIZE, EPISODES = 11, 3, 4

pytestmark = pytest.mark.parametrize("env_id", SMALL)


def make_env(env_id, **overrides):
    return gym.make(env_id, **SMALL[env_id] | overrides)


def sample_actions(space, seed=0):
    """Return an action for each step of an episode."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return [space.sample() for _ in range(100)]


def finish_episode(env, actions, start=0):
    """Return the steps up to the episode's end: (observation, reward, terminated, truncated, info)."""
    steps = []
    while not steps or not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(actions[start + len(steps)]))
    return steps


def run_single_episodes(env_id, seed):
    env = make_env(env_id)
    actions = sample_actions(env.action_space)
    return [[env.reset(seed=seed if n == 0 else None)[0], *finish_episode(env, actions)] for n in range(EPISODES)]


def get_env_info(info, env_index):
    if "metrics" not in info or not info["_metrics"][env_index]:
        return {}
    assert all(info["metrics"][name][env_index] for name in info["metrics"] if name.startswith("_"))
    return {
        "metrics": {name: values[env_index] for name, values in info["metrics"].items() if not name.startswith("_")}
    }


def test_the_checkers_of_gymnasium_and_stable_baselines_raise_no_warning(env_id):
    from stable_baselines3.common.env_checker import check_env as sb3_check_env

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id))
        sb3_check_env(gym.make(env_id))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_vector_environment_runs_the_episodes_of_a_single_environment(env_id, mode):
    envs = gym.make_vec(env_id, BATCH_SIZE, autoreset_mode=mode, **SMALL[env_id])
    assert not isinstance(envs, gym.vector.SyncVectorEnv)
    actions = sample_actions(envs.single_action_space)
    episodes_by_env = [[[first]] for first in envs.reset(seed=SEED)[0]]
    resets_next = np.zeros(BATCH_SIZE, bool)
    while min(map(len, episodes_by_env)) <= EPISODES:
        observations, rewards, terminated, truncated, info = envs.step(
            [actions[len(p[-1]) - 1] for p in episodes_by_env]
        )
        ended = terminated | truncated
        for env_index, episodes in enumerate(episodes_by_env):
            outcome = rewards[env_index], terminated[env_index], truncated[env_index]
            if resets_next[env_index]:
                assert outcome == (0, False, False)
                episodes.append([observations[env_index]])
            elif ended[env_index] and mode is AutoresetMode.SAME_STEP:
                episodes[-1].append(
                    (info["final_obs"][env_index], *outcome, get_env_info(info["final_info"], env_index))
                )
                episodes.append([observations[env_index]])
            else:
                episodes[-1].append((observations[env_index], *outcome, get_env_info(info, env_index)))
        if mode is AutoresetMode.NEXT_STEP:
            resets_next = ended
        elif mode is AutoresetMode.DISABLED and ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})
            for env_index in np.flatnonzero(ended):
                episodes_by_env[env_index].append([observations[env_index]])
    for env_index in range(BATCH_SIZE):
        np.testing.assert_equal(episodes_by_env[env_index][:EPISODES], run_single_episodes(env_id, SEED + env_index))


def test_each_stable_baselines_environment_runs_the_episodes_of_a_single_environment(env_id):
    venv = baselines.make_vec_env(env_id, n_envs=BATCH_SIZE, seed=SEED, params=SMALL[env_id])
    actions = sample_actions(venv.action_space)
    episodes_by_env = [[[first]] for first in venv.reset()]
    while min(map(len, episodes_by_env)) <= EPISODES:
        observations, rewards, dones, infos = venv.step(np.array([actions[len(p[-1]) - 1] for p in episodes_by_env]))
        for episodes, observation, reward, done, info in zip(
            episodes_by_env, observations, rewards, dones, infos, strict=True
        ):
            if done:
                truncated = info["TimeLimit.truncated"]
                episodes[-1].append(
                    (info["terminal_observation"], reward, not truncated, truncated, {"metrics": info["metrics"]})
                )
                episodes.append([observation])
            else:
                episodes[-1].append((observation, reward, False, False, info))
    for env_index in range(BATCH_SIZE):
        expected = [
            [first, *((step[0], np.float32(step[1]), *step[2:]) for step in steps)]
            for first, *steps in run_single_episodes(env_id, SEED + env_index)
        ]
        np.testing.assert_equal(episodes_by_env[env_index][:EPISODES], expected)


def test_seeds_and_resets_give_different_episodes(env_id):
    episodes = run_single_episodes(env_id, SEED) + run_single_episodes(env_id, SEED + 1)
    assert len({pickle.dumps(episode) for episode in episodes}) > EPISODES + 1


def test_an_episode_does_not_depend_on_the_actions_in_earlier_ones(env_id):
    env = make_env(env_id)
    env.reset(seed=SEED)
    finish_episode(env, sample_actions(env.action_space, seed=1))
    env.reset()
    env.step(sample_actions(env.action_space, seed=2)[0])
    third = [env.reset()[0], *finish_episode(env, sample_actions(env.action_space))]
    np.testing.assert_equal(third, run_single_episodes(env_id, SEED)[2])


# For each environment, the visible random draws, from an episode's observations and metrics.
RANDOM_DRAWS = {
    "mtc/AlarmChannel-v0": lambda observations, metrics: observations[10:, :3],
    "mtc/AlarmRelay-v0": lambda observations, metrics: (observations[:, -4:], metrics["alarm"]),
    "mtc/UplinkGrant-v0": lambda observations, metrics: metrics["arrived"],
    "mtc/UplinkGrantOnline-v0": lambda observations, metrics: metrics["arrived"],
    "mtc/RandomAccess-v0": lambda observations, metrics: metrics["devices"],
    "mtc/RobotEnergy-v0": lambda observations, metrics: observations[:, :32],
    "mtc/RobotTeam-v0": lambda observations, metrics: observations.reshape(len(observations), 8, -1)[:, :, :4],
    "mtc/RobotBattery-v0": lambda observations, metrics: observations.reshape(len(observations), 8, -1)[:, :, 2:],
}


def test_random_draws_do_not_depend_on_actions(env_id):
    # An incident's length depends on actions, and would hide the draws behind it.
    env = make_env(env_id, **{"alarm_rate": 0, "false_alarm_rate": 0} if "Channel" in env_id else {})
    default_actions = sample_actions(env.action_space)
    changed_actions = sample_actions(env.action_space, seed=1)[:10] + default_actions[10:]
    for seed in range(20):
        draws = []
        for actions in (default_actions, changed_actions):
            env.reset(seed=seed)
            steps = finish_episode(env, actions)
            draws.append(RANDOM_DRAWS[env_id](np.array([step[0] for step in steps]), steps[-1][4]["metrics"]))
        np.testing.assert_equal(*draws)


def iterate_arrays(value):
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield value
    elif isinstance(value, dict | tuple | list | np.ndarray):
        for part in value.values() if isinstance(value, dict) else value:
            yield from iterate_arrays(part)


AUTORESET_ADAPTERS = {
    "single": lambda env_id: gym.wrappers.Autoreset(make_env(env_id)),
    "vector": lambda env_id: gym.make_vec(env_id, BATCH_SIZE, **SMALL[env_id]),
    "sb3": lambda env_id: baselines.make_vec_env(env_id, BATCH_SIZE, SEED, SMALL[env_id]),
}


@pytest.mark.parametrize("adapter", AUTORESET_ADAPTERS)
def test_no_returned_array_is_reused(env_id, adapter):
    env = AUTORESET_ADAPTERS[adapter](env_id)
    returned = [env.reset()]
    snapshots = [copy.deepcopy(returned[0])]
    for action in sample_actions(env.action_space):
        argument = np.array([action] * BATCH_SIZE) if adapter == "sb3" else action
        original = argument.copy()
        returned.append(env.step(argument))
        snapshots.append(copy.deepcopy(returned[-1]))
        assert np.array_equal(argument, original)
    np.testing.assert_equal(returned, snapshots)
    simulator = env.unwrapped.simulator
    for array in iterate_arrays(returned):
        assert not any(
            np.may_share_memory(array, part) for part in iterate_arrays([simulator.state, simulator.episode_state])
        )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
@pytest.mark.parametrize("adapter", AUTORESET_ADAPTERS)
def test_a_clone_continues_identically(env_id, clone, adapter, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 0.0)  # Stable-Baselines3's monitor reports it
    env = AUTORESET_ADAPTERS[adapter](env_id)
    actions = [
        np.array([action] * BATCH_SIZE) if adapter == "sb3" else action for action in sample_actions(env.action_space)
    ]
    env.reset(**{} if adapter == "sb3" else {"seed": SEED})
    for action in actions[:5]:
        env.step(action)
    duplicate = clone(env)
    np.testing.assert_equal([duplicate.step(action) for action in actions], [env.step(action) for action in actions])


@pytest.mark.parametrize("adapter", ["single", "vector"])
def test_copies_of_an_environment_that_was_never_reset_run_different_episodes(env_id, adapter):
    env = AUTORESET_ADAPTERS[adapter](env_id)
    actions, trajectories = sample_actions(env.action_space), set()
    for _ in range(4):
        clone = pickle.loads(pickle.dumps(env))
        trajectories.add(b"".join([clone.reset()[0].tobytes(), *(clone.step(a)[0].tobytes() for a in actions)]))
    assert len(trajectories) == 4


def test_a_batch_that_is_unpickled_from_read_only_buffers_continues_identically(env_id):
    envs, buffers = gym.make_vec(env_id, BATCH_SIZE, **SMALL[env_id]), []
    envs.reset(seed=SEED)
    payload = pickle.dumps(envs, protocol=5, buffer_callback=buffers.append)
    contents = [buffer.raw().tobytes() for buffer in buffers]
    snapshot = [bytearray(content) for content in contents]
    clone, actions = pickle.loads(payload, buffers=contents), sample_actions(envs.action_space)
    np.testing.assert_equal([clone.step(action) for action in actions], [envs.step(action) for action in actions])
    assert contents == snapshot


def iterate_invalid_actions(space, valid):
    valid = np.asarray(valid, float)
    last = (-1,) * valid.ndim
    values = [np.nan] if isinstance(space, gym.spaces.Box) else [np.nan, np.inf, -1, 0.5, 17, 2.0**64]
    for value in values:
        action = valid.copy()
        action[last] = value
        yield action
    yield from [valid[..., :-1], valid[None], None, "left", {}, [[0], [0, 0]], 0, valid + 1j, valid.astype(str)]


@pytest.mark.parametrize("adapter", ["single", "vector"])
def test_an_invalid_action_is_rejected_and_leaves_the_state_unchanged(env_id, adapter):
    env = make_env(env_id) if adapter == "single" else gym.make_vec(env_id, BATCH_SIZE, **SMALL[env_id])
    env.reset(seed=SEED)
    before = [array.tobytes() for array in iterate_arrays([env.simulator.state, env.simulator.episode_state])]
    for action in iterate_invalid_actions(env.simulator.action_space, sample_actions(env.action_space)[0]):
        with pytest.raises(ValueError, match="action"):
            env.step(action)
    assert [array.tobytes() for array in iterate_arrays([env.simulator.state, env.simulator.episode_state])] == before


def test_an_action_outside_a_box_is_clipped(env_id):
    env = make_env(env_id)
    if not isinstance(env.action_space, gym.spaces.Box):
        pytest.skip("its actions are discrete")
    unbounded = [action * 5 for action in sample_actions(env.action_space)]
    unbounded[0][:2] = np.inf, -np.inf
    episodes = []
    for actions in (unbounded, np.clip(unbounded, -1, 1)):
        env.reset(seed=SEED)
        episodes.append(finish_episode(env, actions))
    np.testing.assert_equal(*episodes)


def test_stepping_outside_an_episode_is_rejected(env_id):
    env, envs = make_env(env_id), gym.make_vec(env_id, BATCH_SIZE, **SMALL[env_id])
    for new_env in (env, envs):
        with pytest.raises(ResetNeeded):
            new_env.step(new_env.action_space.sample())
    env.reset()
    finish_episode(env, sample_actions(env.action_space))
    with pytest.raises(ResetNeeded):
        env.step(env.action_space.sample())


def test_invalid_parameters_are_rejected_by_name(env_id):
    defaults = make_env(env_id).params
    for name, value in defaults:
        with pytest.raises(ValueError, match=f"did you mean '{name}'"):
            make_env(env_id, **{name + name[-1]: value})
        if type(value) in (int, float):
            for invalid in (np.nan, np.inf, -1e30, 1e30, True, "many"):
                with pytest.raises(ValueError, match=name):
                    make_env(env_id, **{name: invalid})
        with pytest.raises(ValueError, match="frozen"):
            setattr(defaults, name, value)


def test_the_last_info_holds_the_declared_metrics_as_floats(env_id):
    env = gym.make(env_id)
    env.reset(seed=SEED)
    steps = finish_episode(env, sample_actions(env.action_space) * 20)
    assert all(step[0] in env.observation_space and type(step[1]) is float for step in steps)
    metrics = steps[-1][4]["metrics"]
    assert {type(value) for value in metrics.values()} == {float}
    assert set(run_single_episodes(env_id, SEED)[0][-1][4]["metrics"]) == {
        m.name for m in get_simulator_class(env_id).metrics
    }


def test_a_step_limit_truncates_a_batch_as_it_does_a_single_environment(env_id):
    env, envs = make_env(env_id, max_episode_steps=2), gym.make_vec(env_id, 1, max_episode_steps=2, **SMALL[env_id])
    env.reset(seed=SEED), envs.reset(seed=SEED)
    actions = sample_actions(env.action_space)
    for step, action in zip(finish_episode(env, actions), actions, strict=False):
        *batch_step, info = envs.step(action[None])
        np.testing.assert_equal([*(part[0] for part in batch_step), get_env_info(info, 0)], step)
    assert "metrics" in step[4]


def test_rendering_shows_the_episode_and_never_changes_it(env_id):
    env = make_env(env_id, render_mode="rgb_array")
    actions = sample_actions(env.action_space)
    episode = [env.reset(seed=SEED)[0]]
    first = env.render()
    episode += finish_episode(env, actions)
    last = env.render()
    assert first.dtype == np.uint8 and first.shape == last.shape and first.shape[2] == 3
    assert not data_equivalence(first, last)
    np.testing.assert_equal(episode, run_single_episodes(env_id, SEED)[0])
    np.testing.assert_equal([env.reset()[0], *finish_episode(env, actions)], run_single_episodes(env_id, SEED)[1])


def test_a_first_frame_in_the_middle_of_an_episode_shows_its_whole_history(env_id):
    frames = []
    for records_from_start in (True, False):
        envs = gym.make_vec(env_id, 2, render_mode="rgb_array", **SMALL[env_id])
        envs.reset(seed=SEED)
        if records_from_start:
            envs.renderer.update()
        for action in sample_actions(envs.action_space)[:75]:
            envs.step(action)
        frames.append(envs.renderer.render(1))
    np.testing.assert_array_equal(*frames)


def test_the_id_with_its_module_works_in_a_new_process_without_torch(env_id):
    program = f"""
import sys, gymnasium as gym
env = gym.make("mtc_envs:{env_id}")
env.reset(seed=0)
env.step(env.action_space.sample())
assert not {{"torch", "stable_baselines3", "baselines", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ)
