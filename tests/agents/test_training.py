import copy
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.logger import Logger

import baselines
import mtc_envs
import tests.core.guessing  # noqa: F401
from baselines.agents.settings import ALGORITHMS, resolve_settings
from baselines.agents.storage import deserialize_agent, serialize_agent
from baselines.agents.vec_env import build_vec_env
from baselines.agents.wrappers import ShapedVecEnv
from baselines.evaluation import get_episode_seeds
from baselines.robot.features import compute_soft_budget
from baselines.task import Task
from mtc_envs.core.simulator import Simulator
from tests.agents.sample_agents import CHANNEL, ENERGY, GRANT, RELAY, TEAM, train_on


class EchoEnv(gym.Env):
    """Rewards the action 5 + observation['shown']."""

    observation_space = spaces.Dict({"shown": spaces.Discrete(3), "noise": spaces.Box(0, 1, (2,))})
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = {"shown": self.np_random.integers(3), "noise": self.np_random.random(2, np.float32)}
        return self.observation, {}

    def step(self, action):
        return copy.deepcopy(self.observation), float(action == 5 + self.observation["shown"]), True, False, {}


gym.register("Echo-v0", EchoEnv)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        ("ppo", CHANNEL, {"steps": 200_000}),
        ("ppo", RELAY, {"steps": 600_000}),
        ("ppo", GRANT, {"steps": 400_000}),
        ("ppo", ENERGY, {"steps": 60_000}),
        ("ppo", TEAM, {"steps": 100_000}),
        ("a2c", ENERGY, {"steps": 60_000}),
        ("dqn", RELAY, {"steps": 150_000}),
        ("sac", ENERGY, {"steps": 30_000}),
        ("td3", ENERGY, {"steps": 30_000}),
    ],
)
def test_a_short_run_with_the_defaults_beats_random_and_the_initial_network(algorithm, env_id, settings):
    agent, untrained = (
        train_on(algorithm, env_id, **settings),
        train_on(algorithm, env_id, steps=1, learning_rate=1e-12),
    )
    agent_returns, *reference_returns = (
        baselines.evaluate(p, env_id, episodes=256)["return"] for p in (agent, "random", untrained)
    )
    for gain in (agent_returns - other for other in reference_returns):
        assert gain.mean() > 3 * gain.sem()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_an_agent_solves_an_external_environment_and_is_stored_with_its_spaces(algorithm):
    agent = deserialize_agent(serialize_agent(train_on(algorithm, "Echo-v0", steps=8000)))
    assert agent.adapter.observation_space == EchoEnv.observation_space
    assert baselines.evaluate(agent, "Echo-v0", episodes=50)["return"].mean() == 1


def test_a_seed_fixes_the_agent():
    first, again, other = (serialize_agent(train_on("ppo", "Guessing-v0", seed=seed, steps=1)) for seed in (0, 0, 1))
    assert first == again != other


def test_training_and_its_curve_use_no_evaluation_episode(monkeypatch):
    seeds, reset = set(), Simulator.reset

    def record_call(simulator, *arguments, **options):
        observations = reset(simulator, *arguments, **options)
        seeds.update(simulator.episode_state.counters["seed"].tolist())
        return observations

    monkeypatch.setattr(Simulator, "reset", record_call)
    train_on("ppo", "Guessing-v0", steps=4096, checkpoints=2)
    assert len(seeds) == 16
    assert not any(seed in get_episode_seeds(0, 10**7, use) for seed in seeds for use in ("scoring", "tuning"))


# Device 0 sends in the earlier 70 slots, and device 1 in the later 30.
LOG = {"trace": pd.DataFrame({"time": range(100), "device": [0] * 70 + [1] * 30}), "horizon": 10}


def test_an_agent_learns_from_the_earlier_part_of_a_trace_and_is_evaluated_on_the_later(monkeypatch):
    starts, step = [], Simulator.step

    def record_call(simulator, *arguments):
        starts.extend(simulator.cell_state.cells["start"])
        return step(simulator, *arguments)

    monkeypatch.setattr(Simulator, "step", record_call)
    agent = train_on("ppo", GRANT, LOG, steps=1, n_envs=16, batch_size=256, checkpoints=1)
    venv = baselines.make_vec_env(GRANT, 256, 0, LOG)
    venv.reset(), venv.step(np.zeros((256, 2)))
    assert max(starts) + 10 == 70
    starts.clear()
    baselines.evaluate(deserialize_agent(serialize_agent(agent)), GRANT, LOG, episodes=256)
    venv = baselines.make_vec_env(GRANT, 256, 0, LOG | {"trace_part": "later"})
    venv.reset(), venv.step(np.zeros((256, 2)))
    assert min(starts) == 70


def test_a_rejected_reset_leaves_no_option_behind():
    venv, untouched = (baselines.make_vec_env(GRANT, 2, 0, LOG) for _ in range(2))
    venv.set_options([{"start": 5}, {"start": -5}])
    with pytest.raises(ValueError, match="start"):
        venv.reset()
    venv.set_options(None)
    np.testing.assert_array_equal(venv.reset(), untouched.reset())


def test_minimal_infos_lack_only_the_metrics():
    full, minimal = (build_vec_env(Task.create(RELAY), 8, minimal_infos=flag) for flag in (False, True))
    for venv in (full, minimal):
        venv.seed(0), venv.reset()
    ended_count = 0
    for actions in np.random.default_rng(0).integers(2, size=(40, 8, *full.action_space.shape)):
        expected = full.step(actions)
        ended_count += sum(bool(info.pop("metrics", None)) for info in expected[3])
        np.testing.assert_equal(minimal.step(actions), expected)
    assert ended_count > 8


def test_stored_agents_give_the_same_actions_in_a_new_process(tmp_path):
    cases = [("ppo", CHANNEL), ("a2c", GRANT), ("dqn", RELAY), ("sac", ENERGY), ("td3", TEAM), ("ppo", ENERGY)]
    expected = []
    for number, (algorithm, env_id) in enumerate(cases):
        agent = train_on(algorithm, env_id, steps=2100, normalize_observation=True)
        directory = tmp_path / str(number)
        directory.mkdir()
        for name, content in serialize_agent(agent).items():
            (directory / name).write_bytes(content)
        envs = gym.make_vec(env_id, 16)
        envs.reset(seed=0)
        observations = envs.step(envs.action_space.sample())[0]
        np.save(tmp_path / f"{number}.npy", observations)
        expected.append(agent.predict(observations)[0].tolist())
    program = f"""
import json, numpy as np, baselines
agents = [baselines.load_policy(str(n)) for n in range({len(cases)})]
print(json.dumps([agent.predict(np.load(f"{{n}}.npy"))[0].tolist() for n, agent in enumerate(agents)]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda files: files.clear(), "no stored agent"),
        (lambda files: files.pop("weights.npz"), "weights.npz"),
        (lambda files: files.update({"weights.npz": files["weights.npz"][:100]}), "cannot load"),
        (lambda files: files.update({"agent.json": b'{"format": 3}'}), "upgrade"),
    ],
)
def test_a_damaged_or_newer_agent_is_rejected(tmp_path, damage, message):
    files = serialize_agent(train_on("ppo", "Guessing-v0", steps=1))
    damage(files)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        baselines.load_policy(tmp_path)


def test_an_algorithm_that_does_not_support_the_actions_names_alternatives():
    supported = {CHANNEL: "ppo or a2c", RELAY: "ppo or a2c or dqn", GRANT: "ppo or a2c or sac or td3"}
    for env_id, names in supported.items():
        for algorithm in set(ALGORITHMS) - set(names.split()):
            with pytest.raises(ValueError, match=f"use {names}$"):
                resolve_settings(algorithm, Task.create(env_id))


def test_an_agent_rejects_observations_of_another_size():
    with pytest.raises(ValueError, match="trained on"):
        baselines.evaluate(train_on("ppo", ENERGY, steps=1, features="plain"), ENERGY, {"n_robots": 4}, episodes=2)


def test_the_shared_batch_gives_each_agent_what_pettingzoo_does():
    venv, team = baselines.make_vec_env(TEAM, 2, 5, {"horizon": 3}, shared=True), mtc_envs.parallel_env(TEAM, horizon=3)
    venv.reset(), team.reset(seed=6)
    for actions in np.random.default_rng(0).uniform(-1, 1, (3, 16, 1)):
        observations, rewards, dones, infos = venv.step(actions)
        observation_by_agent, reward_by_agent, *_ = team.step(dict(zip(team.agents, actions[8:], strict=True)))
        if dones.all():
            observations = [info["terminal_observation"] for info in infos]
        np.testing.assert_array_equal(observations[8:], list(observation_by_agent.values()))
        np.testing.assert_allclose(rewards[8:], list(reward_by_agent.values()), rtol=1e-6)
    assert dones.all()


def test_shaping_changes_every_episodes_return_by_one_constant():
    params = {"horizon": 50}
    plain, batch = (baselines.make_vec_env(ENERGY, 8, 0, params) for _ in range(2))
    shaped = ShapedVecEnv(batch, compute_soft_budget, Task.create(ENERGY, params))
    plain.reset(), shaped.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 8, 8))
    added = np.array([shaped.step(action)[1] - plain.step(action)[1] for action in actions])
    assert added.std() > 0.01
    np.testing.assert_allclose(
        added.reshape(2, 50, 8).sum(axis=1), 4 * 0.1 * 50 * 0.9 * np.log1p(np.exp(-2.5)), atol=1e-3
    )


def test_plain_stable_baselines_trains_and_evaluates_on_the_native_batch():
    model = PPO("MlpPolicy", baselines.make_vec_env("Guessing-v0", 16, 0), n_steps=64, batch_size=256, seed=0)
    model.set_logger(Logger(None, []))
    callback = EvalCallback(baselines.make_vec_env("Guessing-v0", 8, 99, {"noise": 0}), eval_freq=256, verbose=0)
    model.learn(8192, callback)
    assert callback.last_mean_reward == 20
