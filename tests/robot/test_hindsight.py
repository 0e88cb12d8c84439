import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.robot.budgets import lagrangian_bound
from mtc_envs.robot.hindsight import dynamic_optimum, periodic_optimum, static_optimum
from mtc_envs.robot.parameters import RateProblem
from tests.robot.episodes import get_conditions, make_started_env
from tests.robot.reference import MEASURES, compute_phi, compute_total_cost, compute_total_fit, solve_with_cvxpy

SLOTS = np.arange(70)
CHANGES = [{}, {"capacity_per_robot": 3.5, "rate_max": 9, "change_rate": 11, "budget_mw": 0.3, "fit_penalty": 1.5}]


@pytest.fixture(params=[change | {"staleness": measure} for change in CHANGES for measure in MEASURES], ids=str)
def episode(request):
    env = make_started_env(seed=1, horizon=len(SLOTS), **request.param)
    energy, _, urgency = get_conditions(env)
    return env.params, energy, urgency


def test_the_benchmarks_agree_with_cvxpy(episode):
    params, energy, urgency = episode
    for optimum, labels in [
        (static_optimum(energy, urgency, params), 0 * SLOTS),
        (dynamic_optimum(energy, urgency, params), SLOTS),
        (periodic_optimum(energy, urgency, 16, params), SLOTS // 16),
        (periodic_optimum(energy, urgency, SLOTS % 3, params), SLOTS % 3),
    ]:
        assert optimum.cost == pytest.approx(solve_with_cvxpy(params, energy, urgency, labels), rel=1e-6)
        assert compute_total_cost(params, energy, urgency, np.atleast_2d(optimum.rates)[labels]) == pytest.approx(
            optimum.cost
        )


def test_the_lagrangian_bound_agrees_with_cvxpy(episode):
    params, energy, urgency = episode
    bound = lagrangian_bound(energy, urgency, params)
    assert bound.prices.any()
    assert bound.score == pytest.approx(solve_with_cvxpy(params, energy, urgency, SLOTS, True) / len(SLOTS), rel=1e-6)


def test_one_robot_s_optimal_rate_for_age_is_the_square_root_law():
    assert static_optimum([[0.1], [0.3]], [[1], [1]], {"capacity_per_robot": 20}).rates == pytest.approx([5])


def test_windows_take_any_labels_and_episodes_any_leading_axes():
    energy, urgency = np.random.default_rng(0).uniform(0.1, 2, (2, 2, 3, 4, 5))
    optimum = periodic_optimum(energy, urgency, ["night", "day", "night", "day"])
    day, night = (static_optimum(energy[1, 2, first::2], urgency[1, 2, first::2]) for first in (1, 0))
    np.testing.assert_allclose(optimum.rates[1, 2], [day.rates, night.rates])
    assert optimum.cost[1, 2] == pytest.approx(day.cost + night.cost)
    assert lagrangian_bound(energy, urgency).score[1, 2] == lagrangian_bound(energy[1, 2], urgency[1, 2]).score


@st.composite
def draw_problem(draw):
    def draw_magnitude(low, high):
        return 10 ** draw(st.floats(low, high))

    low, span = draw_magnitude(-2, 1), draw_magnitude(0.05, 2.5)
    params = {
        "staleness": draw(st.sampled_from(MEASURES)),
        "rate_min": low,
        "rate_max": low * span,
        "capacity_per_robot": low * span ** draw(st.floats(0.01, 1)),
        "rate_ref": draw_magnitude(-2, 2),
        "change_rate": draw_magnitude(-3, 3),
        "budget_mw": draw_magnitude(-2, 1),
        "fit_penalty": draw(st.sampled_from([0, 0.1, 4, 1e4])),
    }
    shape = 2, draw(st.integers(1, 70)), draw(st.integers(1, 9))
    return RateProblem.parse(params), *10 ** np.random.default_rng(draw(st.integers(0, 999))).uniform(-3, 2, shape)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(draw_problem())
def test_the_bound_is_reached_by_feasible_rates(problem):
    params, energy, urgency = problem
    rates, prices, score = lagrangian_bound(energy, urgency, params)
    assert params.rate_min <= rates.min() <= rates.max() <= params.rate_max
    assert rates.mean(axis=1).max() <= params.capacity_per_robot * (1 + 1e-9)
    assert 0 <= prices.min() <= prices.max() <= params.fit_penalty
    reached = compute_total_cost(params, energy, urgency, rates) + params.fit_penalty * compute_total_fit(
        params, energy, rates
    )
    assert reached / len(energy) == pytest.approx(score, rel=1e-6)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(draw_problem())
def test_no_feasible_step_improves_on_a_slot_s_optimal_rates(problem):
    params, energy, urgency = problem
    best = dynamic_optimum(energy, urgency, params).rates
    others = dynamic_optimum(urgency, energy, params).rates
    costs = [
        np.sum(energy * x + urgency * compute_phi(params, x), axis=1) for x in (best, best + 1e-3 * (others - best))
    ]
    assert (costs[0] <= costs[1] * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    ("energy", "urgency", "windows", "message"),
    [
        ([[1, 1]], [[1]], 1, "one shape"),
        ([1], [1], 1, "one shape"),
        (np.ones((0, 2)), np.ones((0, 2)), 1, "one shape"),
        ([[0]], [[1]], 1, "positive"),
        ([[1]], [[np.nan]], 1, "positive"),
        ([[1]], [[1]], 0, "windows"),
        ([[1]], [[1]], [0, 1], "windows"),
    ],
)
def test_invalid_arrays_are_rejected(energy, urgency, windows, message):
    with pytest.raises(ValueError, match=message):
        periodic_optimum(energy, urgency, windows)
