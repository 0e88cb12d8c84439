"""Attempts to beat the energy environment's `hindsight` across sizes and parameters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines import evaluate, make_policy
from baselines.evaluation import get_episode_seeds
from baselines.policy import Bound, Oracle
from baselines.robot import suite
from mtc_envs.robot.budgets import lagrangian_bound
from mtc_envs.robot.costs import encode_rates
from tests.robot.episodes import ENERGY, TEAM, get_conditions, make_started_env, run_episode
from tests.robot.reference import MEASURES

ENERGY_PARAMS = st.fixed_dictionaries(
    {
        "n_robots": st.sampled_from([1, 2, 8, 64, 256]),
        "horizon": st.sampled_from([1, 3, 30]),
        "dynamics": st.sampled_from(["mobile", "stationary", "adversarial"]),
        "staleness": st.sampled_from(MEASURES),
        "capacity_per_robot": st.sampled_from([2.001, 4, 7, 20]),
        "budget_mw": st.sampled_from([1e-3, 0.5, 0.9, 100]),
        "fit_penalty": st.sampled_from([0, 0.1, 4, 1e4]),
        "urgent_factor": st.sampled_from([1, 8, 1e4]),
        "rate_min": st.sampled_from([0.01, 2]),
    }
)
RIVALS = {"fixed": {}, "primal_dual": {"step_size": 0.5}, "follow_last": {}, "priced_follow_leader": {}}
TOLERANCE = 1e-8  # relative; the search for the price of capacity stops at 1e-10


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ENERGY_PARAMS)
def test_neither_rivals_nor_perturbed_optimal_rates_beat_hindsight(params):
    bound = evaluate("hindsight", ENERGY, params, 1)["score"].item()
    for name, rival_settings in RIVALS.items():
        score = evaluate(make_policy(name, ENERGY, params, **rival_settings), ENERGY, params, 1)["score"].item()
        assert score >= bound * (1 - TOLERANCE)

    seed, rng, scores = get_episode_seeds(0, 1).start, np.random.default_rng(0), []
    env = make_started_env(seed=seed, **params)
    energy, _, urgency = get_conditions(env)
    actions = encode_rates(env.params.cost_model, lagrangian_bound(energy, urgency, env.params).rates)
    for scale in (0, 1e-4, 1e-2, 0.3):
        for noise in (rng.normal(size=actions.shape), rng.normal(size=actions.shape[1]), 1, -1):
            env.reset(seed=seed)
            scores.append(run_episode(env, actions + scale * noise)[2]["score"])
    assert min(scores) >= bound * (1 - TOLERANCE)
    assert min(scores) == pytest.approx(bound, rel=1e-3)


def test_hindsight_is_the_only_bound():
    baselines = suite.ENERGY.baselines | suite.TEAM.baselines
    oracles = {name: issubclass(cls, Bound) for name, cls in baselines.items() if issubclass(cls, Oracle)}
    assert oracles == {"hindsight": True, "nash": False, "social_optimum": False}


def test_a_fixed_rate_beats_the_nash_oracle_at_a_wide_collision_window():
    params = {"collision_window_s": 0.04, "horizon": 40}
    assert evaluate("fixed", TEAM, params, 8)["score"].mean() < evaluate("nash", TEAM, params, 8)["score"].mean()


@pytest.mark.parametrize("env_id", [ENERGY, TEAM])
def test_every_metric_is_defined_in_an_episode_of_one_slot_at_the_lowest_rate(env_id):
    params = {"horizon": 1, "n_robots": 1, "rate_min": 1e-4}
    episodes = evaluate(make_policy("fixed", env_id, params, rate=1e-4), env_id, params, 2)
    assert np.isfinite(episodes).all(axis=None)
    assert (episodes[["reports", "energy_mj"]] > 0).all(axis=None)  # the denominators of the ratios
