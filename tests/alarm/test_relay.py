import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import baselines
from baselines.alarm.suite import RELAY

ENV_ID = "mtc/AlarmRelay-v0"
NOISY_PARAMS = {"p_detect": 0.7, "p_false": 0.1}
SMALL_PARAMS = {"field_size": 25}
# Near the density at which a field becomes disconnected, and wide: paths of well over 64 hops.
LONG_PATH_PARAMS = {"field_size": 150, "density": 0.45, "p_false": 0.1}


def evaluate_accuracy(name, params, episodes=3000, **settings):
    return baselines.evaluate(baselines.make_policy(name, ENV_ID, params, **settings), ENV_ID, params, episodes)[
        "correct"
    ]


def test_a_device_observes_the_received_bits_and_its_hop():
    env = gym.make(ENV_ID, memory=3, blocks=(3, 2), **LONG_PATH_PARAMS)
    env.action_space.seed(0)
    max_hop = 0
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        assert observation.tolist() == [0, 0, 0, 1, 1, 0, 0]
        for hop in itertools.count(1):
            action = env.action_space.sample()
            observation, reward, terminated, truncated, info = env.step(action)
            if terminated:
                break
            assert (reward, truncated) == (0, False)
            assert np.delete(observation, 3).tolist() == [*action, 0, hop % 5 / 4, min(hop / 64, 1)]
        correct = action[0] == info["metrics"]["alarm"]
        assert reward == info["metrics"]["correct"] == correct and info["metrics"]["hops"] == hop - 1
        max_hop = max(max_hop, hop)
    assert max_hop > 64


@pytest.mark.parametrize(("real", "observation_range", "probability"), [(1, 100, 0.7), (1, 0, 0.1), (0, 100, 0.1)])
def test_p_detect_applies_only_within_range_of_a_real_alarm(real, observation_range, probability):
    envs = gym.make_vec(
        ENV_ID, 64, alarm_probability=real, observation_range=observation_range, **NOISY_PARAMS, **SMALL_PARAMS
    )
    envs.reset(seed=0)
    steps = [envs.step(np.zeros((64, 7))) for _ in range(200)]
    signals = np.concatenate(
        [observations[~ended & (observations[:, -3] == 0), -4] for observations, _, ended, _, _ in steps]
    )
    assert stats.binomtest(int(signals.sum()), len(signals), probability).pvalue > 0.001


def test_the_last_device_is_uniform_among_those_reached():
    table = baselines.evaluate("latch", ENV_ID, {"n_devices": 5, "field_size": 1, "alarm_probability": 0.3}, 5000)
    assert table["hops"].mean() == pytest.approx(4 / 5, abs=0.02)
    assert table["alarm"].mean() == pytest.approx(0.3, abs=0.02)


def test_consecutive_episodes_share_a_field():
    # Two devices are linked or not, and if so, one of 30 paths is almost sure to have a hop.
    env = gym.make(ENV_ID, n_devices=2, field_size=4, episodes_per_field=30)
    env.reset(seed=0)
    has_hop = []
    for _ in range(1200):
        has_hop.append(not env.step(np.zeros(7))[2])
        env.reset()
    fractions = np.reshape(has_hop, (40, 30)).mean(axis=1)
    assert 10 < (fractions == 0).sum() < 30 and fractions[fractions > 0].min() > 0.2


@pytest.mark.parametrize(
    "params",
    [
        SMALL_PARAMS,
        SMALL_PARAMS | NOISY_PARAMS,
        SMALL_PARAMS | NOISY_PARAMS | {"alarm_probability": 0.15, "observation_range": 4},
        NOISY_PARAMS | {"n_devices": 2, "field_size": 2, "memory": 2},
        NOISY_PARAMS | {"n_devices": 30, "field_size": 6, "observation_range": 2, "alarm_site": "uniform", "memory": 3},
        NOISY_PARAMS | {"field_size": 60, "alarm_probability": 0.8, "memory": 11},
        {"field_size": 12, "p_detect": 0.2, "p_false": 0.6},
        {"field_size": 12, "p_detect": 1, "p_false": 0},
        {"field_size": 12, "p_detect": 0.5, "p_false": 0.5, "alarm_probability": 0.3},
        {"field_size": 12, "alarm_probability": 0},
        {"field_size": 12, "alarm_probability": 1},
    ],
    ids=str,
)
def test_no_policys_mean_accuracy_exceeds_bayes(params):
    bound = evaluate_accuracy("bayes", params, 1500)
    names = [name for name in RELAY.get_baselines() if name not in ("bayes", "pretrained")]
    accuracies = [evaluate_accuracy(name, params, 1500) for name in names]
    accuracies += [evaluate_accuracy("finite_memory", params, 1500, belief="likelihood", memory=5, blocks=(5, 16))]
    accuracies += [evaluate_accuracy("counter", params, 1500, hops=hops) for hops in (3, 20)]
    for accuracy in accuracies:
        assert (accuracy - bound).mean() <= 3 * (accuracy - bound).sem()


def test_the_pretrained_agent_does_not_beat_bayes():
    difference = evaluate_accuracy("pretrained", NOISY_PARAMS) - evaluate_accuracy("bayes", NOISY_PARAMS)
    assert difference.mean() <= 3 * difference.sem()


def test_correct_is_nan_when_the_episode_is_truncated_before_the_last_device():
    envs = gym.make_vec(ENV_ID, 64, n_devices=5, field_size=1, max_episode_steps=1)
    envs.reset(seed=0)
    _, _, terminated, _, info = envs.step(np.zeros((64, 7), np.int8))
    assert 0 < terminated.sum() < 64
    np.testing.assert_equal(np.isnan(info["metrics"]["correct"]), ~terminated)
    np.testing.assert_equal(info["metrics"]["hops"], 1.0 * ~terminated)


def test_the_papers_rule_limited_to_four_bits_acts_as_in_a_four_bit_environment():
    limited = evaluate_accuracy("finite_memory", SMALL_PARAMS | NOISY_PARAMS, 500, memory=4, blocks=(4, 12))
    assert limited.equals(
        evaluate_accuracy("finite_memory", SMALL_PARAMS | NOISY_PARAMS | {"memory": 4}, 500, blocks=(4, 12))
    )
    assert not limited.equals(evaluate_accuracy("finite_memory", SMALL_PARAMS | NOISY_PARAMS, 500, blocks=(4, 12)))


@pytest.mark.parametrize("prior", [0.5, 0.2])
def test_bayes_and_a_counter_of_the_whole_path_are_the_best_test_on_its_signals(prior):
    params = SMALL_PARAMS | NOISY_PARAMS | {"observation_range": 100, "alarm_probability": prior}
    table = baselines.evaluate("bayes", ENV_ID, params, 6000)
    real, false = (stats.binom.pmf(np.arange(40), table[["hops"]], p) for p in (0.7, 0.1))
    best = np.maximum(prior * real, (1 - prior) * false).sum(axis=1).mean()
    assert table["correct"].mean() == pytest.approx(best, abs=3.5 * table["correct"].sem())
    assert evaluate_accuracy("counter", params, 6000, hops=40).equals(table["correct"])


def test_the_counter_saturates_at_its_maximum():
    params = NOISY_PARAMS | {"memory": 2}
    table = baselines.make_policy("counter", ENV_ID, params, hops=6).table
    assert table.get_message(6, 0b10, 0) == table.get_message(6, 0, 1) == 0b11 and table.get_message(6, 0, 0) == 0
    assert table.get_message(7, 0, 1) == 0


def test_the_latch_is_wrong_only_when_the_signals_after_the_root_mislead_it():
    table = baselines.evaluate("latch", ENV_ID, SMALL_PARAMS | NOISY_PARAMS | {"observation_range": 100}, 6000)
    expected = (1 - 0.3 ** table["hops"] + 0.9 ** table["hops"]).mean() / 2
    assert table["correct"].mean() == pytest.approx(expected, abs=3.5 * table["correct"].sem())


def test_the_papers_policy_keeps_its_block_phase_beyond_the_maximum_observed_hop():
    env, policy = (
        gym.make(ENV_ID, **LONG_PATH_PARAMS),
        baselines.make_policy("finite_memory", ENV_ID, LONG_PATH_PARAMS, belief="likelihood"),
    )
    for seed in range(8):
        (observation, _), message = env.reset(seed=seed), 0
        for hop in itertools.count():
            message = int(policy.table.get_message(hop, message, int(observation[-4])))
            action, _ = policy.predict(observation)
            assert action.tolist() == [message >> bit & 1 for bit in range(7)]
            observation, _, terminated, _, _ = env.step(action)
            if terminated:
                break


def test_blocks_whose_phase_is_unobservable_are_rejected():
    assert evaluate_accuracy("finite_memory", SMALL_PARAMS, 50, blocks=(1, 1)).equals(
        evaluate_accuracy("finite_memory", SMALL_PARAMS | {"blocks": (1, 1)}, 50)
    )
    with pytest.raises(ValueError, match="same blocks"):
        evaluate_accuracy("finite_memory", LONG_PATH_PARAMS, 16, blocks=(1, 1))


def test_bayes_uses_the_signal_probabilities_of_the_evaluation_environment():
    params = {"p_detect": 0, "p_false": 1, "memory": 3, "field_size": 20}
    episodes = baselines.evaluate(baselines.make_policy("bayes", ENV_ID), ENV_ID, params, episodes=200)
    assert episodes["correct"][episodes["hops"] > 0].all()


def test_step_info_reports_each_devices_estimate_and_the_progress_along_the_path():
    env = gym.make(ENV_ID, step_info=True, **SMALL_PARAMS)
    env.action_space.seed(0)
    for seed in range(5):
        for acted_count in range(1, env.reset(seed=seed)[1]["path_length"] + 1):
            action = env.action_space.sample()
            observation, _, terminated, _, info = env.step(action)
            assert (info["acted_count"], info["estimate"]) == (acted_count, action[0])
            np.testing.assert_array_equal(env.unwrapped.split_observation(observation)["received"], action)
        assert terminated and info["alarm"] == info["metrics"]["alarm"]
