"""Each traffic model against its closed-form rate and burstiness, and a user's generator."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import baselines
from mtc_envs.grant import GrantParams, UplinkGrant

ENV_IDS = ["mtc/UplinkGrant-v0", "mtc/UplinkGrantOnline-v0"]


def draw_arrivals(episodes, **params):
    """Return shape (episodes, slots, devices), with no periodic reports and no events."""
    simulator = UplinkGrant(GrantParams.parse({"periods": (), "n_sources": 0, **params}), episodes)
    simulator.reset(0)
    return np.array([simulator.get_arrivals(env_index) for env_index in range(episodes)])


@pytest.mark.parametrize("rate", [0.02, 1.5])
def test_poisson_packets_are_independent_across_slots_and_devices(rate):
    arrivals, probability = draw_arrivals(4000, poisson_rate=rate, n_devices=8, horizon=64), 1 - np.exp(-rate)
    assert arrivals.mean() == pytest.approx(probability, rel=0.02)
    for counts in arrivals.sum(axis=1), arrivals.sum(axis=2), arrivals.sum(axis=(1, 2)):
        assert counts.var() / counts.mean() == pytest.approx(1 - probability, rel=0.07)


def test_beta_bursts_have_the_rate_and_the_variance_of_their_activation_density():
    rate, length, participation, devices = 0.02, 20, 0.6, 30
    arrivals = draw_arrivals(
        20_000, beta_rate=rate, beta_len=length, beta_prob=participation, n_devices=devices, horizon=40
    )
    # The probability that one burst gives a device a packet, by the slots since its start.
    hit = participation * np.diff(stats.beta(3, 4).cdf(np.arange(41) / length))
    idle, both_idle = np.cumprod(1 - rate * hit), np.cumprod(1 - rate + rate * (1 - hit) ** 2)
    np.testing.assert_allclose(arrivals.mean(axis=(0, 2)), 1 - idle, atol=6e-4)
    variance = devices * idle * (1 - idle) + devices * (devices - 1) * (both_idle - idle**2)
    assert arrivals.sum(axis=2)[:, length:].var() == pytest.approx(variance[-1], rel=0.04)
    assert variance[-1] > 2 * devices * (1 - idle[-1])


def test_the_mmpp_has_the_moments_of_its_joint_markov_chain():
    on, off, recovery, max_coupling, packet = 0.05, 1 / 8, 1 / 3, 0.6, 1 - np.exp(-0.9)
    arrivals = draw_arrivals(
        3000, mmpp_rate=on, mmpp_len=8, mmpp_alarm_len=3, mmpp_coupling=max_coupling, mmpp_packet_rate=0.9, n_devices=12
    )[:, 50:]

    def compute_moments(*couplings):
        """Return P(first device sends), P(both send in one slot) and P(the first sends in two consecutive slots)."""
        chain = np.zeros((2, 4, 2, 4))  # (background, the two devices' states) before and after a slot
        for (before, after), probability in np.ndenumerate([[1 - on, on], [off, 1 - off]]):
            devices = [[[1 - c * after, c * after], [recovery, 1 - recovery]] for c in couplings]
            chain[before, :, after] = probability * np.kron(*devices)
        states = np.linalg.matrix_power(chain.reshape(8, 8), 500)[0].reshape(2, 2, 2)
        return np.array(
            [
                states[:, 1].sum() * packet,
                states[:, 1, 1].sum() * packet**2,
                states[:, 1].sum() * (1 - recovery) * packet**2,
            ]
        )

    couplings = (np.arange(12) + 0.5) / 12 * max_coupling
    expected = np.mean([compute_moments(first, second) for first in couplings for second in couplings], axis=0)
    measured = (
        arrivals.mean(),
        (arrivals[..., 1:] & arrivals[..., :-1]).mean(),
        (arrivals[:, 1:] & arrivals[:, :-1]).mean(),
    )
    assert measured == pytest.approx(expected, rel=0.03)
    assert expected[1] > 2 * expected[0] ** 2


def test_the_models_add_to_the_same_reports_and_events():
    additions = [{}, {"poisson_rate": 0.02}, {"beta_rate": 0.02}, {"mmpp_rate": 0.05}]
    draw = functools.partial(draw_arrivals, 3, periods=(20, 40), n_sources=3)
    combined = draw(**{name: value for params in additions for name, value in params.items()})
    np.testing.assert_array_equal(combined, np.any([draw(**params) for params in additions], axis=0))


def generate_counts(rng):
    return rng.poisson(0.3, (12, 3))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_a_custom_generator_gives_every_episode_of_every_adapter_its_packets(env_id):
    results = []

    def generate_and_store(rng):
        results.append(generate_counts(rng) > 0)
        return results[-1]

    params = {"n_devices": 3, "n_grants": 3, "horizon": 12, "poisson_rate": 1}
    env, returns = gym.make(env_id, traffic=generate_and_store, **params), []
    for seed in (4, None, None):
        env.reset(seed=seed)
        np.testing.assert_array_equal(env.unwrapped.simulator.get_arrivals(), results[-1])
        returns.append([env.step(np.ones(3))[1] for _ in range(12)])
        assert returns[-1] == pytest.approx(np.where(results[-1], 1, -0.1).sum(axis=1))
    assert len({result.tobytes() for result in results}) == 3

    params["traffic"] = f"{__name__}:generate_counts"
    envs, venv = gym.make_vec(env_id, 2, **params), baselines.make_vec_env(env_id, 2, 3, params)
    envs.reset(seed=3), venv.reset()
    np.testing.assert_allclose(
        np.reshape([envs.step(np.ones((2, 3)))[1][1] for _ in range(39)], (3, 13))[:, :12], returns
    )
    np.testing.assert_allclose([venv.step(np.ones((2, 3)))[1][1] for _ in range(36)], np.ravel(returns), rtol=1e-6)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((3, 12)), r"\(12, 3\), got shape \(3, 12\)"),
        (None, "got None"),
        (np.full((12, 3), 0.3), "booleans or packet counts"),
        (np.full((12, 3), -1), "booleans or packet counts"),
        (np.full((12, 3), np.nan), "booleans or packet counts"),
    ],
)
def test_an_invalid_result_of_a_generator_is_rejected(result, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_IDS[0], n_devices=3, horizon=12, traffic=lambda rng: result).reset()
