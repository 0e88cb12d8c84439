import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env, run_episode, sample_actions

# With no power limit in reach, one attempt per report and negligible circuit power, e is proportional to the loss.
PROPORTIONAL = {"tx_max_dbm": 50, "noise_dbm": -130, "success_min": 1, "circuit_mw": 1e-3, "speed_mps": 1.5}


def sample_conditions(num_envs=400, **params):
    envs = gym.make_vec(ENERGY, num_envs, **params)
    envs.reset(seed=0)
    return envs.simulator.get_conditions()


def compute_autocorrelation(values):
    return np.corrcoef(values[:, 1:].ravel(), values[:, :-1].ravel())[0, 1]


@pytest.mark.parametrize("block_prob", [0, 1])
def test_energy_and_success_follow_from_the_route_path_loss_and_power_control(block_prob):
    env = make_started_env(
        horizon=60, shadow_db=0, block_prob=block_prob, hall_m=(300, 100), speed_mps=9, slot_s=2, layout_seed=4
    )
    ends = np.random.default_rng(4).random((8, 2, 2)) * (300, 100)
    direction = ends[:, 1] - ends[:, 0]
    phase = env.simulator.state.process.robots.phase + np.arange(1, 61)[:, None] * 18 / np.linalg.norm(
        direction, axis=1
    )
    position = ends[:, 0] + (1 - abs(1 - phase % 2))[..., None] * direction
    distance = np.sqrt(np.sum((position - (150, 50)) ** 2, axis=2) + 6.5**2)
    loss = 33.63 + 21.9 * np.log10(distance) + 20 * np.log10(3.5) + 15 * block_prob
    power = np.minimum(-90 + 20 + loss, 23)
    p = np.maximum(np.exp(-(10 ** ((5 - (power - loss + 90)) / 10))), 0.25)

    energy, success, _ = get_conditions(env)
    np.testing.assert_allclose(success, p, rtol=1e-9)
    np.testing.assert_allclose(energy, 0.001 * (50 + 10 ** (power / 10) / 0.3) / p, rtol=1e-9)


def test_success_never_falls_below_its_floor():
    _, success, _ = get_conditions(make_started_env(block_prob=1, block_db=80, success_min=0.4))
    assert (success == 0.4).all()


@pytest.mark.parametrize(("dynamics", "correlation"), [("mobile", np.exp(-0.15)), ("stationary", 0)])
def test_shadowing_has_the_stated_deviation_and_correlation(dynamics, correlation):
    def loss_db(shadow_db):
        energy = sample_conditions(horizon=50, dynamics=dynamics, shadow_db=shadow_db, **PROPORTIONAL).energy
        return 10 * np.log10(energy - 1e-6)

    shadow = loss_db(6) - loss_db(0)
    assert shadow.mean() == pytest.approx(0, abs=0.2)
    assert shadow[:, 0].std() == pytest.approx(6, rel=0.05)
    assert shadow.std() == pytest.approx(6, rel=0.02)
    assert compute_autocorrelation(shadow) == pytest.approx(correlation, abs=0.01)


@pytest.mark.parametrize("dynamics", ["mobile", "stationary"])
def test_flags_have_the_stated_probability_and_persistence(dynamics):
    _, success, urgency = sample_conditions(horizon=100, dynamics=dynamics, urgency_range=(1, 1), block_db=100)
    for flag, probability, persistence in [(success == 0.25, 0.15, 0.9), (urgency == 8, 0.3, 0.95)]:
        assert flag[:, 0].mean() == pytest.approx(probability, abs=0.03)
        assert flag.mean() == pytest.approx(probability, abs=0.015)
        assert compute_autocorrelation(flag) == pytest.approx(persistence * (dynamics == "mobile"), abs=0.01)


def test_the_adversary_inverts_every_urgent_flag_each_slot():
    urgency = sample_conditions(4, horizon=20, dynamics="adversarial", urgency_range=(1, 1)).urgency
    assert (urgency[:, 1:] + urgency[:, :-1] == 9).all()


def test_base_urgency_is_log_uniform():
    urgency = sample_conditions(horizon=1, urgent_prob=0, urgency_range=(0.01, 100)).urgency
    np.testing.assert_allclose(np.quantile(np.log10(urgency), [0, 0.25, 0.5, 0.75, 1]), [-2, -1, 0, 1, 2], atol=0.1)


def test_both_environments_have_the_same_conditions():
    np.testing.assert_array_equal(
        get_conditions(make_started_env(ENERGY, 3)), get_conditions(make_started_env(TEAM, 3))
    )


def test_get_next_conditions_returns_the_next_slot_and_leaves_the_state_unchanged():
    inspected, plain = make_started_env(horizon=10), make_started_env(horizon=10)
    actions, whole = sample_actions(plain), np.array(get_conditions(plain))
    rewards = []
    for t, action in enumerate(actions):
        np.testing.assert_array_equal(np.array(inspected.simulator.get_next_conditions())[:, 0], whole[:, t])
        np.testing.assert_array_equal(get_conditions(inspected), whole)
        rewards.append(inspected.step(action)[1])
    np.testing.assert_array_equal(rewards, run_episode(plain, actions)[1])


def test_there_are_no_conditions_before_a_reset():
    with pytest.raises(ResetNeeded):
        gym.make(ENERGY).unwrapped.simulator.get_conditions()
