import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

from baselines import evaluate, make_policy
from baselines.robot.guarantee import compute_guarantee
from baselines.robot.mirror import MIRRORS
from mtc_envs.robot.parameters import EnergyParams
from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env
from tests.robot.reference import MEASURES, compute_phi, compute_requested_rates

RIVALS = [
    ("random", {}),
    ("fixed", {}),
    ("omd", {}),
    ("omd", {"mirror": "euclidean", "step_size": 5}),
    ("omd", {"lazy": False, "step_size": 1}),
    ("primal_dual", {"step_size": 0.5}),
    ("follow_last", {}),
    ("follow_last", {"dual_step": 0.03}),
    ("priced_follow_last", {}),
]


def evaluate_baseline(name, params, episodes=32, **settings):
    return evaluate(make_policy(name, ENERGY, params, **settings), ENERGY, params, episodes)


def record_rates(env, policy):
    observation, state, actions = env.reset(seed=0)[0], None, []
    for _ in range(env.params.horizon):
        action, state = policy.predict(observation, state)
        observation = env.step(action)[0]
        actions.append(action)
    return compute_requested_rates(env.params, np.array(actions))


def solve_capacity_price(get_rates):
    def compute_excess(price):
        return np.clip(get_rates(price), 2, 20).sum() - 56

    return np.clip(get_rates(brentq(compute_excess, 0, 1e4) if compute_excess(0) > 0 else 0), 2, 20)


@pytest.mark.parametrize(("measure", "mirror", "lazy"), list(itertools.product(MEASURES, MIRRORS, [True, False])))
def test_primal_dual_follows_algorithm_2_with_a_price(measure, mirror, lazy):
    params = {"horizon": 25, "staleness": measure, "budget_mw": 0.5}
    env, step = make_started_env(**params), 0.2 if mirror == "entropic" else 2
    policy = make_policy("primal_dual", ENERGY, params, mirror=mirror, lazy=lazy, step_size=step, dual_step=0.05)
    link, inverse = (np.log, np.exp) if mirror == "entropic" else (np.array, np.array)
    x, y, price = np.full(8, 7.0), 0, 0
    for actual, (e, _, w) in zip(record_rates(env, policy), np.swapaxes(get_conditions(env), 0, 1), strict=True):
        np.testing.assert_allclose(actual, x, rtol=1e-3)
        price = np.clip(price + 0.05 * (e * x - 0.5), 0, 4)
        gradient = (1 + price) * e + w * compute_phi(env.params, x + 1e-9j).imag / 1e-9
        y = y - gradient
        v = link(7) + step * y if lazy else link(x) - step * gradient
        x = solve_capacity_price(lambda m, v=v: inverse(v - m))


def test_omd_is_primal_dual_with_no_price():
    pd.testing.assert_frame_equal(
        evaluate_baseline("omd", {"horizon": 30}), evaluate_baseline("primal_dual", {"horizon": 30}, dual_step=0)
    )


@pytest.mark.parametrize("dual_step", [0, 0.1])
def test_follow_last_chooses_the_last_slot_s_minimiser(dual_step):
    env = make_started_env(horizon=25)
    policy = make_policy("follow_last", ENERGY, {"horizon": 25}, dual_step=dual_step)
    x, price = np.full(8, 7.0), 0
    for actual, (e, _, w) in zip(record_rates(env, policy), np.swapaxes(get_conditions(env), 0, 1), strict=True):
        np.testing.assert_allclose(actual, x, rtol=1e-4)
        price = np.clip(price + dual_step * (e * x - 0.9), 0, 4)
        x = solve_capacity_price(lambda m, e=(1 + price) * e, w=w: np.sqrt(5 * w / (e + m)))


def test_fixed_requests_its_rate_and_rejects_one_out_of_range():
    np.testing.assert_allclose(record_rates(make_started_env(horizon=3), make_policy("fixed", ENERGY, rate=3.3)), 3.3)
    with pytest.raises(ValueError, match="rate_max"):
        make_policy("fixed", ENERGY, rate=21)


@pytest.mark.parametrize(
    "params", [{}, {"dynamics": "stationary", "staleness": "voi"}, {"dynamics": "adversarial", "staleness": "aoii"}]
)
def test_no_policy_beats_hindsight_in_any_episode(params):
    params = params | {"horizon": 120}
    bound = evaluate_baseline("hindsight", params)
    np.testing.assert_allclose((bound["cost"] + 4 * bound["fit"]) / 120, bound["score"], rtol=1e-6)
    for name, settings in RIVALS:
        rival = evaluate_baseline(name, params, **settings)
        assert (rival["score"] > bound["score"]).all()
        assert (rival["return"] < bound["return"]).all()
        assert (rival["dynamic_regret"] > 0).all()


def test_following_the_last_slot_beats_omd_on_smooth_channels_and_loses_to_an_adversary():
    def compute_advantage(dynamics, step_size):
        params = {"dynamics": dynamics}
        return np.mean(
            evaluate_baseline("omd", params, step_size=step_size)["score"]
            - evaluate_baseline("follow_last", params)["score"]
        )

    assert compute_advantage("mobile", 1) > 0.5
    assert compute_advantage("adversarial", 0.2) < -3


@pytest.mark.parametrize(("n_robots", "equal_rate"), [(1, 7), (3, 2.5), (3, 8), (3, 15), (4, 20), (4, 12)])
def test_the_regulariser_s_range_is_that_found_by_enumeration(n_robots, equal_rate):
    params = EnergyParams.parse({"n_robots": n_robots, "capacity_per_robot": equal_rate})
    x = np.array(list(itertools.product(np.arange(2, 20.1, 0.5 if n_robots < 4 else 2), repeat=n_robots)))
    x = x[x.mean(axis=1) <= equal_rate]
    assert compute_guarantee(params, "euclidean").regulariser_range == pytest.approx(
        np.ptp(np.sum((x - equal_rate) ** 2 / 2, axis=1))
    )
    assert compute_guarantee(params, "entropic").regulariser_range == pytest.approx(
        np.ptp(np.sum(x * np.log(x / equal_rate) - x, axis=1))
    )


@pytest.mark.parametrize(
    ("mirror", "regulariser_range", "gradient_bound"), [("euclidean", 244, 800), ("entropic", 30.96, 5600)]
)
def test_the_default_step_is_the_theory_s_and_keeps_regret_within_its_bound(mirror, regulariser_range, gradient_bound):
    policy = make_policy("omd", ENERGY, mirror=mirror)
    assert policy.step_size == pytest.approx(np.sqrt(2 * regulariser_range / (gradient_bound * 500)), rel=1e-3)
    regrets = evaluate(policy, ENERGY, {"dynamics": "adversarial"}, 16)["static_regret"]
    assert 0 < regrets.max() < np.sqrt(2 * regulariser_range * gradient_bound * 500)


@pytest.mark.parametrize(
    ("env_id", "name", "settings"),
    [(ENERGY, "primal_dual", {}), (ENERGY, "follow_last", {"dual_step": 0.1}), (TEAM, "omd", {})],
)
def test_a_learner_resets_with_each_episode_and_requires_its_state(env_id, name, settings):
    policy, envs = make_policy(name, env_id, {"horizon": 5}, **settings), gym.make_vec(env_id, 3, horizon=5)
    observations, state = envs.reset(seed=0)[0], None
    for _ in range(6):
        actions, state = policy.predict(observations, state)
        observations = envs.step(actions)[0]
    new_state = None
    for _ in range(3):
        (actions, state), (expected, new_state) = (
            policy.predict(observations, state),
            policy.predict(observations, new_state),
        )
        np.testing.assert_array_equal(actions, expected)
        observations = envs.step(actions)[0]
    with pytest.raises(ValueError, match="pass the state"):
        policy.predict(observations)


def test_follow_last_without_a_price_needs_no_state():
    env, policy = make_started_env(), make_policy("follow_last", ENERGY)
    action, state = policy.predict(env.reset(seed=0)[0])
    observation = env.step(action)[0]
    np.testing.assert_array_equal(policy.predict(observation)[0], policy.predict(observation, state)[0])
