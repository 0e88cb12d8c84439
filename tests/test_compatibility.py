"""A policy is evaluated as it was made to act, or rejected."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import baselines
import mtc_envs
from baselines.agents.pretrained import get_pretrained_directory
from baselines.evaluation import get_episode_seeds
from baselines.experiments.plan import read_plan

ENERGY, GRANT = "mtc/RobotEnergy-v0", "mtc/UplinkGrant-v0"
SHORT = {"horizon": 20}


def train_model(venv):
    model = PPO("MlpPolicy", venv, n_steps=16, batch_size=32, n_epochs=1, seed=0, device="cpu").learn(64)
    model.policy.action_net.weight.data *= 100  # so that actions depend strongly on observations
    return model


def test_a_model_is_evaluated_behind_its_normalizer_as_stable_baselines_does(tmp_path):
    venv = VecNormalize(baselines.make_vec_env(ENERGY, 4, 0, SHORT))
    model = train_model(venv)
    venv.training, mean = False, venv.obs_rms.mean.copy()
    venv.seed(get_episode_seeds(0, 4)[0])
    expected, _ = evaluate_policy(model, venv, n_eval_episodes=4, return_episode_rewards=True)
    venv.training = True
    assert list(baselines.evaluate(model, ENERGY, SHORT, episodes=4)["return"]) == pytest.approx(expected, rel=1e-4)
    assert np.array_equal(venv.obs_rms.mean, mean)

    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="loaded without it"):
        baselines.evaluate(PPO.load(tmp_path / "model", device="cpu"), ENERGY, SHORT, episodes=4)
    loaded = PPO.load(tmp_path / "model", env=venv, device="cpu")
    assert list(baselines.evaluate(loaded, ENERGY, SHORT, episodes=4)["return"]) == pytest.approx(expected, rel=1e-4)


def test_a_model_trained_behind_an_observation_wrapper_is_rejected():
    model = train_model(DummyVecEnv([lambda: gym.wrappers.NormalizeObservation(gym.make(ENERGY, **SHORT))] * 2))
    with pytest.raises(ValueError, match="observation space"):
        baselines.evaluate(model, ENERGY, SHORT, episodes=1)


def test_a_fixed_rate_is_kept_under_another_rate_range():
    policy = baselines.make_policy("fixed", ENERGY, rate=5)
    reports = baselines.evaluate(policy, ENERGY, {"rate_max": 100}, episodes=2)["reports"]
    assert list(reports) == pytest.approx([5 * 8 * 500] * 2, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "env_id", "changes"),
    [
        ("omd", ENERGY, {"rate_min": 0.5}),
        ("follow_last", ENERGY, {"n_robots": 3}),
        ("round_robin", GRANT, {"n_grants": 2}),
        ("random_access", GRANT, {"grant_threshold": -1}),
        ("genie", GRANT, {"deadline": 3}),
        ("finite_memory", "mtc/AlarmRelay-v0", {"blocks": (3, 4)}),
    ],
)
def test_a_baseline_with_nothing_fitted_is_rebuilt(name, env_id, changes):
    tables = (baselines.evaluate(one, env_id, changes, 8) for one in (baselines.make_policy(name, env_id), name))
    pd.testing.assert_frame_equal(*tables)


def test_a_fitted_or_trained_policy_is_rejected_under_another_encoding_and_accepted_under_a_shift():
    cases = [
        (baselines.make_policy("calendar", GRANT, episodes=5), GRANT, {"grant_threshold": 0}, {"layout_seed": 1}),
        (baselines.load_policy(get_pretrained_directory(ENERGY)), ENERGY, {"rate_max": 100}, {"layout_seed": 1}),
        ("pretrained", ENERGY, {"rate_min": 1}, {"dynamics": "adversarial"}),
        (train_model(baselines.make_vec_env(ENERGY, 2, 0)), ENERGY, {"rate_max": 100}, {"speed_mps": 3}),
    ]
    for policy, env_id, encoding, shift in cases:
        with pytest.raises(ValueError, match=f"{next(iter(encoding))} changes from"):
            baselines.evaluate(policy, env_id, SHORT | encoding, episodes=2)
        assert len(baselines.evaluate(policy, env_id, SHORT | shift, episodes=2)) == 2


def make_robot_trace(slot_count):
    """The urgency is 1 in the earlier 70% of the slots and 100 in the rest."""
    urgency = np.where(np.arange(slot_count) < 0.7 * slot_count, 1.0, 100.0)
    return pd.DataFrame({"slot": np.arange(slot_count), "robot": "a", "energy": 0.1, "urgency": urgency})


@pytest.mark.parametrize("horizon", [{}, {"horizon": 650}])
def test_no_view_replays_the_later_part_of_a_robot_trace_by_default(horizon):
    params = {"trace": make_robot_trace(1000)} | horizon
    views = [
        gym.make(ENERGY, **params).unwrapped,
        gym.make_vec(ENERGY, 64, **params),
        mtc_envs.parallel_env("mtc/RobotTeam-v0", **params),
        baselines.make_vec_env(ENERGY, 64, 0, params).unwrapped,
    ]
    for view in views:
        for _ in range(20):
            view.reset()
            assert view.simulator.get_conditions().urgency.max() == 1


def test_no_view_replays_the_later_part_of_a_packet_log_by_default():
    log = pd.DataFrame({"time": np.arange(1000), "device": ["earlier"] * 700 + ["later"] * 300})
    for view in (gym.make(GRANT, trace=log).unwrapped, gym.make_vec(GRANT, 2, trace=log)):
        for seed in range(50):
            view.reset(seed=seed)
            assert view.simulator.get_arrivals().sum(axis=0).tolist() == [200, 0]
    # The environment's own parameters still select the later part in evaluation.
    assert set(baselines.evaluate("round_robin", GRANT, view.params, episodes=20)["arrived"]) == {200}
    assert baselines.make_vec_env(GRANT, 2, 0, view.params).get_attr("params")[0].trace_part == "earlier"


def test_a_single_episode_replays_whole_so_an_unknown_policy_needs_a_trace_part():
    params = {"trace": make_robot_trace(100)}
    env = gym.make(ENERGY, **params).unwrapped
    env.reset()
    assert env.simulator.get_conditions().urgency.sum() == 70 + 30 * 100
    policy = SimpleNamespace(predict=lambda observation, **_: (np.zeros((len(observation), 1)), None))
    with pytest.raises(ValueError, match="trace_part='earlier'"):
        baselines.evaluate(policy, ENERGY, params, episodes=1)
    assert len(baselines.evaluate(policy, ENERGY, params | {"trace_part": "later"}, episodes=1)) == 1


@pytest.mark.parametrize("offset", [100, 300, 1000])
def test_damaged_weights_are_reported_with_their_directory(tmp_path, offset):
    directory = get_pretrained_directory(ENERGY).copy(tmp_path / "agent")
    content = bytearray((directory / "weights.npz").read_bytes())
    content[offset : offset + 40] = b"\xff" * 40
    (directory / "weights.npz").write_bytes(content)
    with pytest.raises(ValueError, match="cannot load the agent in"):
        baselines.load_policy(directory)


def test_training_that_cannot_fit_in_memory_is_rejected_before_it_starts(tmp_path):
    from baselines.agents.settings import resolve_settings
    from baselines.agents.training import train_agent
    from baselines.task import Task

    path = tmp_path / "config.yaml"
    path.write_text(f"env: {GRANT}\nparams: {{n_devices: 3200}}\npolicies: {{ppo: {{}}}}")
    with pytest.raises(ValueError, match="112,806,441 weights"):  # 35,241 inputs × (3,200 actions + 1 value)
        read_plan(path)
    task = Task.create(GRANT)
    with pytest.raises(ValueError, match="lower n_envs, n_steps"):
        train_agent("ppo", task, resolve_settings("ppo", task, {"n_envs": 65_536, "n_steps": 65_536}), 0)
