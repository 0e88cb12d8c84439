import copy
import warnings

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import baselines
import mtc_envs
from mtc_envs.alarm.relay import RelayParams
from mtc_envs.alarm.relay_team import RelayTeam
from mtc_envs.alarm.survey import survey_rules

ENV_ID = "mtc/AlarmRelay-v0"
SMALL_PARAMS = {"n_devices": 150, "field_size": 16, "observation_range": 4, "memory": 4, "p_false": 0.05, "period": 10}


def run_episode(env, policy, seed, rng=None):
    """Return the observations and rewards by step and agent, and the metrics. `rng` acts for unflagged agents."""
    observations, _ = env.reset(seed=seed)
    history, rewards = [], []
    while env.agents:
        assert env.agents == env.possible_agents
        history.append(np.array(list(observations.values())))
        actions, _ = policy.predict(history[-1][:, :-1])
        if rng:
            actions = np.where(history[-1][:, -1:], actions, rng.integers(2, size=actions.shape))
        observations, reward, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        rewards.append(list(reward.values()))
    return np.array(history), np.array(rewards), infos["device_0"]["metrics"]


@pytest.mark.parametrize("params", [SMALL_PARAMS, {"n_devices": 1}, {"field_size": 10, "comm_range": 0}], ids=str)
def test_pettingzoo_tests_pass_without_warnings(params):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parallel_api_test(mtc_envs.parallel_env(ENV_ID, **params))
        # parallel_seed_test compares infos with ==, so it needs episodes in which no metric is NaN.
        defined = params | {"alarm_probability": 1, "n_devices": max(2, params.get("n_devices", 80))}
        parallel_seed_test(lambda: mtc_envs.parallel_env(ENV_ID, **defined))


def test_the_team_is_as_large_as_the_mean_field_up_to_a_limit():
    assert len(mtc_envs.parallel_env(ENV_ID).possible_agents) == 2000
    with pytest.raises(ValueError, match="the limit is 100,000"):
        mtc_envs.parallel_env(ENV_ID, field_size=500)


@pytest.mark.parametrize("name", ["finite_memory", "counter"])
def test_team_metrics_match_the_survey_of_the_same_table(name):
    env, policy = mtc_envs.parallel_env(ENV_ID, **SMALL_PARAMS), baselines.make_policy(name, ENV_ID, SMALL_PARAMS)
    fields = survey_rules([policy.table], RelayParams.parse(SMALL_PARAMS), range(12))[0]
    alarm_states = set()
    for seed, field in fields.iterrows():
        history, rewards, metrics = run_episode(env, policy, seed)
        flags, real = history[..., -1], metrics["alarm"]
        assert flags[0].sum() == 1 and flags.sum(axis=0).max() == 1 and not history[flags == 0].any()
        assert (history[..., -2] * 64 == np.arange(len(history))[:, None])[flags == 1].all()
        expected = ["learned_share", "throughput_cut"] if real else ["misled_share", "false_throughput_cut"]
        assert [metrics["yielding_share"], metrics["throughput_cut"]] == pytest.approx(field[expected].tolist())
        assert metrics["delay_cut"] == pytest.approx(field["delay_cut"] if real else np.nan, nan_ok=True)
        yielding_fraction = metrics["yielding_share"] * 150 / flags.sum()
        assert (
            rewards[-1] == pytest.approx(yielding_fraction if real else 1 - yielding_fraction)
            and not rewards[:-1].any()
        )
        alarm_states.add(real)
    assert alarm_states == {0, 1}


def test_unflagged_actions_are_ignored_and_a_copy_gives_the_same_episode():
    env, policy = (
        mtc_envs.parallel_env(ENV_ID, **SMALL_PARAMS),
        baselines.make_policy("finite_memory", ENV_ID, SMALL_PARAMS),
    )
    np.testing.assert_equal(
        run_episode(env, policy, 3), run_episode(copy.deepcopy(env), policy, 3, np.random.default_rng(0))
    )


def test_pooled_delay_cut_ignores_false_alarms():
    (metric,) = (metric for metric in RelayTeam.metrics if metric.name == "delay_cut")
    cuts, alarm_counts = metric.pool({"delay_cut": np.array([0.5, np.nan, 0.7]), "alarm": np.array([1, 0, 1])})
    assert cuts.sum() / alarm_counts.sum() == pytest.approx(0.6)


def test_throughput_cut_is_nan_when_the_only_device_sends_the_alarm():
    env = mtc_envs.parallel_env(ENV_ID, n_devices=1, alarm_probability=1)
    assert np.isnan(run_episode(env, baselines.make_policy("latch", ENV_ID), 0)[2]["throughput_cut"])


def test_step_info_marks_the_agents_whose_actions_counted():
    simulator, rng = RelayTeam(RelayParams.parse(SMALL_PARAMS)), np.random.default_rng(0)
    observations, expected_estimates = simulator.reset(seed=0), np.zeros((1, 150), bool)
    while not simulator.ended_mask[0]:
        is_acting, actions = simulator.split_observation(observations)["is_acting"] > 0, rng.random((1, 150, 4)) < 0.5
        observations = simulator.step(actions.reshape(1, -1))[0]
        expected_estimates |= is_acting & actions[..., 0]
        np.testing.assert_equal(simulator.get_step_info()["acted"], is_acting)
        np.testing.assert_equal(simulator.get_step_info()["estimates"], expected_estimates)
    assert expected_estimates.sum() > 20
