"""The step info and the observation's parts in the rate-control environments."""

import numpy as np
import pytest

from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env, sample_actions
from tests.robot.reference import compute_phi, compute_requested_rates, compute_team_costs


def record_steps(env_id, **params):
    """Return the environment, the requested rates, the stacked step info and the observations' parts."""
    env = make_started_env(env_id, horizon=20, n_robots=3, step_info=True, **params)
    actions = sample_actions(env)
    observations, _, _, _, infos = zip(*map(env.step, actions), strict=True)
    info = {name: np.array([info[name] for info in infos]) for name in infos[0] if name != "metrics"}
    return env, compute_requested_rates(env.params, actions), info, env.split_observation(np.array(observations))


@pytest.mark.parametrize("env_id", [ENERGY, TEAM])
def test_step_info_and_observation_parts_show_the_conditions(env_id):
    env, _, info, parts = record_steps(env_id)
    np.testing.assert_array_equal([info["energy"], info["success"], info["urgency"]], get_conditions(env))
    np.testing.assert_allclose(0.15 * np.exp(parts["log_energy"]), info["energy"], rtol=1e-5)
    np.testing.assert_allclose(np.exp(parts["log_mean_urgency"][-1]), info["urgency"].mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(parts["progress"].reshape(20, -1)[:, 0], info["slot"] / 20, rtol=1e-6)
    assert not any(np.any(value) for name, value in env.reset()[1].items() if name != "metrics")


def test_energy_step_info_follows_the_model():
    env, rates, info, parts = record_steps(ENERGY, capacity_per_robot=20, staleness="voi")
    power, staleness = info["energy"] * rates, compute_phi(env.params, rates)
    overdraft = np.cumsum(power - 0.9, axis=0)
    expected = {
        "rate": rates,
        "power": power,
        "staleness": staleness,
        "overdraft": overdraft,
        "reward_energy": -power.mean(axis=1),
        "reward_staleness": -np.mean(info["urgency"] * staleness, axis=1),
        "reward_fit": -4 * np.diff(np.maximum(overdraft, 0).mean(axis=1), prepend=0),
    }
    assert expected["reward_fit"].any()
    for name, values in expected.items():
        np.testing.assert_allclose(info[name], values, atol=1e-9, err_msg=name)
    np.testing.assert_allclose(parts["overdraft"], np.minimum(overdraft / 1.8, 30), rtol=1e-5)


def test_team_step_info_follows_the_model():
    env, rates, info, parts = record_steps(TEAM)
    collision_probs = 1 - np.exp(-0.02 * (rates.sum(axis=1, keepdims=True) - rates))
    power = info["energy"] * rates * (1 + collision_probs)
    expected = {
        "rate": rates,
        "collision_prob": collision_probs,
        "power": power,
        "staleness": compute_phi(env.params, rates * (1 - collision_probs**2)),
        "agent_rewards": -compute_team_costs(env.params, info["energy"], info["urgency"], rates),
        "reward_energy": -power.mean(axis=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(info[name], values, err_msg=name)
    np.testing.assert_allclose(parts["collision_prob"], collision_probs, rtol=1e-6)
