import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import baselines
from baselines.agents.wrappers import ShapedVecEnv
from baselines.grant.collection import collect_packets
from baselines.randomization import ValueSpace
from baselines.robot.features import compute_soft_budget
from baselines.task import Task
from tests.agents.sample_agents import ENERGY, GRANT, GUESSING, RELAY, TEAM, train_on


def test_draws_follow_their_distributions():
    entries = {"rate": {"low": 1, "high": 100, "log": True}, "count": {"low": 2, "high": 5}, "mode": ["a", "b", "c"]}
    space, rng = ValueSpace.parse(entries, {"rate": float | None}), np.random.default_rng(0)
    draws = [space.sample(rng) for _ in range(2000)]
    assert stats.kstest([draw["rate"] for draw in draws], stats.loguniform(1, 100).cdf).pvalue > 0.01
    for name, expected in {"count": [2, 3, 4, 5], "mode": ["a", "b", "c"]}.items():
        values, counts = np.unique([draw[name] for draw in draws], return_counts=True)
        assert values.tolist() == expected
        assert stats.chisquare(counts).pvalue > 0.01


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 10**6), st.integers(1, 10**6), st.booleans(), st.floats(0, 1), st.sampled_from([int, float]))
def test_a_quantile_lies_in_its_range(low, width, log, fraction, number_type):
    space = ValueSpace.parse({"x": {"low": low, "high": low + width, "log": log}}, {"x": number_type})
    value = space.get_quantile("x", fraction)
    assert type(value) is number_type
    assert low <= value <= low + width


def test_each_episode_runs_whole_under_the_draw_that_is_reported():
    randomize = {"horizon": {"low": 3, "high": 30}, "noise": [0, 1]}
    venv = baselines.make_vec_env(GUESSING, 8, 0, randomize=randomize, step_info=True)
    observations, draws = venv.reset(), set()
    for _ in range(700):
        row_params = venv.get_attr("params")
        observations, rewards, dones, infos = venv.step(observations[:, 0])
        assert rewards.tolist() == [1 - params.noise for params in row_params]
        assert dones.tolist() == [
            info["slot"] == params.horizon for info, params in zip(infos, row_params, strict=True)
        ]
        draws.update(row_params)
    assert len(draws) > 12


def test_episodes_of_different_lengths_move_to_a_new_draw_without_being_cut():
    venv = baselines.make_vec_env(RELAY, 16, 0, randomize={"alarm_probability": {"low": 0.1, "high": 0.9}})
    venv.reset()
    history, lengths = [], []
    for _ in range(300):
        _, _, dones, infos = venv.step(np.zeros((16, *venv.action_space.shape)))
        history.append((dones, np.array([params.alarm_probability for params in venv.get_attr("params")])))
        lengths += [(info["episode"]["l"], info["metrics"]["hops"]) for info in infos if "episode" in info]
    for (_, before), (dones, after) in pairwise(history):
        assert not (before != after)[~dones].any()
    assert max(len(set(values)) for _, values in history) > 4  # two draws overlap within a sub-batch
    assert all(length == hop_count + 1 for length, hop_count in lengths)


def test_a_seed_fixes_the_draws_and_a_copy_continues_alike():
    def run_steps(venv):
        return np.array([venv.step(np.zeros((6, 8)))[1] for _ in range(140)])

    venvs = [
        baselines.make_vec_env(ENERGY, 6, seed, {"horizon": 5}, randomize={"budget_mw": [1, 9]}) for seed in (0, 0, 1)
    ]
    for venv in venvs:
        venv.reset()
    copied, first, again, other = map(run_steps, [copy.deepcopy(venvs[0]), *venvs])
    assert np.array_equal(first, again) and np.array_equal(first, copied)
    assert not np.array_equal(first, other)


def test_shaping_uses_each_episodes_parameters():
    arguments = {"params": {"horizon": 40}, "randomize": {"fit_penalty": {"low": 1, "high": 9}}}
    plain, inner = (baselines.make_vec_env(ENERGY, 4, 0, **arguments) for _ in range(2))
    shaped = ShapedVecEnv(inner, compute_soft_budget, Task.create(ENERGY, **arguments))
    plain.reset(), shaped.reset()
    for _ in range(5):
        penalties = np.array([params.fit_penalty for params in plain.get_attr("params")])
        added = sum(shaped.step(actions)[1] - plain.step(actions)[1] for actions in np.zeros((40, 4, 8)))
        np.testing.assert_allclose(added, penalties * 0.1 * 40 * 0.9 * np.log1p(np.exp(-2.5)), atol=1e-3)


def test_a_shared_policy_trains_on_every_team_size():
    randomize = {"n_robots": [2, 3, 7], "collision_window_s": {"low": 0, "high": 0.02}}
    venv = baselines.make_vec_env(TEAM, 3, 0, {"horizon": 4}, shared=True, randomize=randomize)
    venv.reset()
    for _ in range(140):
        venv.step(np.zeros((12, 1)))
    assert [params.n_robots for params in venv.get_attr("params")] == [2] * 2 + [3] * 3 + [7] * 7
    agent = train_on("ppo", TEAM, randomize=randomize, shared=True, n_envs=3, batch_size=64, steps=1)
    assert len(baselines.evaluate(agent, TEAM, {"n_robots": 5, "horizon": 4}, episodes=2)) == 2


@pytest.mark.parametrize(
    ("env_id", "randomize", "message"),
    [
        (GRANT, {"n_devices": [8, 32]}, "n_devices=8 changes the observation space"),
        (GRANT, {"grant_threshold": {"low": 0, "high": 1}}, "grant_threshold=0.0 changes the meaning"),
        (GRANT, {"event_rat": [0.1]}, "did you mean 'event_rate'"),
        (GRANT, {"event_rate": {"low": 0, "high": 2}}, "event_rate: should be less than or equal to 1"),
        (GRANT, {"event_rate": 0.1}, "event_rate: expected a list"),
        (GRANT, {"event_rate": {"low": 0.2, "high": 0.1}}, "event_rate: low must be below high"),
        (GRANT, {"trace_part": ["all"]}, "trace_part cannot be drawn"),
        (TEAM, {"n_robots": [2, 4]}, "needs shared: true"),
        ("Pendulum-v1", {"gravity": [1.0]}, "gravity"),
    ],
)
def test_invalid_draws_are_rejected_with_their_name(env_id, randomize, message):
    with pytest.raises(ValueError, match=f"randomize: .*{message}"):
        baselines.make_vec_env(env_id, 8, randomize=randomize)


def test_an_external_environment_is_drawn_for_each_episode():
    params, randomize = {"max_episode_steps": 2}, {"g": {"low": 1.0, "high": 20.0}}
    venv, gravities = baselines.make_vec_env("Pendulum-v1", 2, 0, params, randomize=randomize), set()
    venv.reset()
    for _ in range(10):
        gravities.update(venv.get_attr("g"))
        venv.step(np.zeros((2, 1)))
    assert len(gravities) == 10


def test_a_fitted_baseline_collects_its_history_over_the_draws():
    task = Task.create(GRANT, {"periods": [], "horizon": 50}, randomize={"event_rate": [0, 0.5]})
    has_packets = collect_packets(task, 12, seed=3).received.toarray().any(axis=(1, 2))
    assert has_packets.tolist() == [task.draw(3, index).params.event_rate > 0 for index in range(12)]
    assert 0 < has_packets.sum() < 12
