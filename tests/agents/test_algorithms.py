"""Algorithms and networks beyond the built-in ones, their state, and their storage."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

import baselines
from baselines.agents.state import export_state
from tests.agents.sample_agents import CHANNEL, GUESSING, RELAY, TEAM, VERSION_1, reload_agent, store_agent, train_on

SHORT = {"horizon": 5}
OFF_POLICY = {"steps": 64, "learning_starts": 16, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}}
ON_POLICY = {"steps": 64, "n_envs": 4, "n_steps": 8, "batch_size": 16}
LSTM = {"lstm_hidden_size": 8, "net_arch": []}


class RecallEnv(gym.Env):
    """Shows a bit, then nothing, and rewards the bit as the second action. A mask allows only that bit."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, is_masked=False):
        if is_masked:
            self.action_masks = lambda: np.arange(2) == self.bit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.step_count = self.np_random.integers(2), 0
        return np.array([2 * self.bit - 1], np.float32), {}

    def step(self, action):
        self.step_count += 1
        return (
            np.zeros(1, np.float32),
            float(self.step_count == 2 and action == self.bit),
            self.step_count == 2,
            False,
            {},
        )


gym.register("Recall-v0", RecallEnv)


class CountingPPO(PPO):
    def __init__(self, *arguments, increment=1, **options):
        self.increment = increment
        super().__init__(*arguments, **options)
        self.counter = torch.nn.ParameterList([torch.zeros(())]).requires_grad_(False)

    def train(self):
        self.counter[0] += self.increment
        super().train()


class Tabular(baselines.Learner):
    """Sums the reward of each action under each hint."""

    def __init__(self, action_space):
        self.sums = np.zeros((2, action_space.n))

    def learn(self, envs, steps, callback):
        observations, _ = envs.reset()
        for _ in range(steps // envs.num_envs):
            actions = envs.action_space.sample()
            next_observations, rewards, *_ = envs.step(actions)
            np.add.at(self.sums, ((observations[:, -1] > 0.5).astype(int), actions), rewards)
            observations = next_observations

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.sums[(observation[:, -1] > 0.5).astype(int)].argmax(axis=1), None

    def state_dict(self):
        return {"sums": self.sums}

    def load_state_dict(self, state):
        self.sums = state["sums"]


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        ("sb3_contrib:TQC", TEAM, OFF_POLICY),
        ("sb3_contrib:CrossQ", TEAM, OFF_POLICY | {"shared": True, "n_envs": 2}),
        ("sb3_contrib:QRDQN", RELAY, OFF_POLICY),
        ("sb3_contrib:TRPO", TEAM, ON_POLICY),
        ("sb3_contrib:ARS", TEAM, {"steps": 64, "n_delta": 2}),
        ("sb3_contrib:MaskablePPO", CHANNEL, ON_POLICY),
        ("sb3_contrib:RecurrentPPO", RELAY, ON_POLICY | {"policy_kwargs": LSTM}),
        ("sb3_contrib:RecurrentPPO", TEAM, ON_POLICY | {"policy_kwargs": LSTM, "shared": True, "frame_stack": 2}),
        ("stable_baselines3:DDPG", TEAM, OFF_POLICY),
        (
            "ppo",
            TEAM,
            ON_POLICY | {"policy_kwargs": {"activation_fn": "torch.nn:ELU", "optimizer_class": "torch.optim:SGD"}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
def test_a_library_algorithm_trains_and_is_loaded_with_no_argument(tmp_path, algorithm, env_id, settings):
    params = {} if env_id == RELAY else SHORT
    agent = train_on(algorithm, env_id, params, **settings)
    tables = [
        baselines.evaluate(one, env_id, params, 4)
        for one in (agent, baselines.load_policy(store_agent(agent, tmp_path)))
    ]
    assert tables[0].equals(tables[1])
    assert agent.learner.model.num_timesteps >= 64


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ppo", {"frame_stack": 2}), ("sb3_contrib:RecurrentPPO", {"policy_kwargs": LSTM})]
)
def test_an_agent_with_a_state_recalls_an_earlier_observation(algorithm, settings):
    settings = settings | {"steps": 1500, "n_steps": 8, "batch_size": 128, "n_epochs": 4, "learning_rate": 0.03}
    agent = reload_agent(train_on(algorithm, "Recall-v0", **settings))
    assert baselines.evaluate(agent, "Recall-v0", episodes=40)["return"].mean() == 1
    _, state = agent.predict(np.array([[1.0], [-1.0], [-1.0]]))
    actions, _ = agent.predict(np.array([[0.0], [0.0], [1.0]]), state, np.array([False, False, True]))
    assert actions.tolist() == [1, 0, agent.predict(np.ones(1))[0]]


def test_action_masks_apply_in_training_and_evaluation():
    agent = reload_agent(train_on("sb3_contrib:MaskablePPO", "Recall-v0", {"is_masked": True}, **ON_POLICY))
    assert baselines.evaluate(agent, "Recall-v0", {"is_masked": True}, episodes=40)["return"].mean() == 1
    with pytest.raises(ValueError, match="action masks"):
        agent.predict(np.zeros(1))
    with pytest.raises(ValueError, match="no action_masks"):
        baselines.evaluate(agent, "Recall-v0", episodes=1)


def test_a_subclass_has_the_defaults_of_its_base_and_keeps_its_own_networks():
    base = train_on("ppo", TEAM, SHORT, **ON_POLICY)
    agent = reload_agent(train_on("mine.py:CountingPPO", TEAM, SHORT, classes=[CountingPPO], increment=3, **ON_POLICY))
    assert agent.learner.model.counter[0] == 3 * 64 / (4 * 8)
    assert np.array_equal(agent.predict(np.ones(48))[0], base.predict(np.ones(48))[0])


@pytest.mark.parametrize("settings", [{}, {"frame_stack": 2, "normalize_observation": True, "normalize_reward": True}])
def test_a_learner_without_torch_learns_from_seeded_episodes(settings):
    first, again, other = (
        train_on("mine.py:Tabular", GUESSING, {"noise": 0}, seed, [Tabular], steps=2000, **settings)
        for seed in (0, 0, 1)
    )
    assert first.learner.sums.tolist() == again.learner.sums.tolist() != other.learner.sums.tolist()
    assert baselines.evaluate(reload_agent(first), GUESSING, {"noise": 0}, episodes=5)["accuracy"].min() == 1


@pytest.mark.parametrize("source", ["version 1", "version 2"])
def test_training_starts_from_a_stored_agents_weights(tmp_path, source):
    directory = VERSION_1 / "ppo-RobotEnergy"
    if source == "version 2":
        directory = store_agent(baselines.load_policy(directory), tmp_path)
    initial = baselines.load_policy(directory)
    settings = initial.settings.model_dump() | ON_POLICY | {"init_from": directory, "learning_rate": 1e-12}
    agent = train_on("ppo", initial.env_id, initial.params, **settings)
    for name, weights in export_state(initial.learner).items():
        np.testing.assert_allclose(export_state(agent.learner)[name], weights, atol=1e-8)
    for changes, message in [({"policy_layers": (3,)}, "has shape"), ({"frame_stack": 2}, "has frame_stack: 1")]:
        with pytest.raises(ValueError, match=f"init_from: .*{message}"):
            train_on("ppo", initial.env_id, initial.params, **settings | changes)


def test_continued_training_keeps_the_statistics_of_its_normalizer(tmp_path):
    settings = ON_POLICY | {"normalize_observation": True}
    first = train_on("ppo", TEAM, SHORT, **settings)
    second = train_on("ppo", TEAM, SHORT, init_from=store_agent(first, tmp_path), **settings)
    counts = [agent.statistics["normalizer/0/obs_rms/count"] for agent in (first, second)]
    assert counts == pytest.approx([64 + 4, 2 * (64 + 4)], abs=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"algorithm": "planted:Thing"},
        {"algorithm": "planted.py:Thing"},
        {"wrappers": ["planted:Thing"]},
        {"policy_kwargs": {"activation_fn": "planted:Thing"}},
        {"algorithm_kwargs": {"learning_rate": "planted:Thing"}},
        {"policy_kwargs": {"activation_fn": "stable_baselines3.common.save_util:load_from_pkl"}},
        {"wrappers": [{"stable_baselines3.common.vec_env:VecMonitor": {"filename": "log"}}]},
    ],
    ids=str,
)
def test_loading_never_imports_or_calls_what_the_file_names(tmp_path, monkeypatch, changes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("class Thing: ...")
    path = store_agent(baselines.load_policy(VERSION_1 / "ppo-RobotEnergy"), tmp_path / "agent") / "agent.json"
    description = json.loads(path.read_text())
    (description if "algorithm" in changes else description["settings"]).update(changes)
    path.write_text(json.dumps(description))
    with pytest.raises(ValueError, match="is not imported on a stored agent's behalf"):
        baselines.load_policy(path.parent)
    assert "planted" not in sys.modules


@pytest.mark.parametrize("algorithm", [MaskablePPO, RecurrentPPO])
def test_sb3_contrib_trains_directly_on_binary_actions(algorithm):
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy, baselines.make_vec_env(RELAY, 2, 0), n_steps=8, batch_size=16, n_epochs=1)
    model.set_logger(Logger(None, []))
    assert len(baselines.evaluate(model.learn(16), RELAY, episodes=3)) == 3
