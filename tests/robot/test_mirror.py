import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from baselines.robot.mirror import MIRRORS, MirrorDescent, box, capped_box, learn_online, simplex

LOSSES = np.random.default_rng(0).normal(size=(30, 4))
REGIONS = {"box": box([1, 1, 2, 3], 5), "capped": capped_box([1, 1, 2, 3], [9, 4, 5, 5], 11), "simplex": simplex(4)}


@pytest.mark.parametrize("lazy", [True, False])
def test_the_entropic_map_on_the_simplex_is_exponentiated_gradient(lazy):
    actions = learn_online(MirrorDescent(simplex(4), 0.7, lazy=lazy), lambda t, x: LOSSES[t], 30)
    np.testing.assert_allclose(actions, softmax(-0.7 * (LOSSES.cumsum(axis=0) - LOSSES), axis=1))


def test_the_greedy_euclidean_map_on_a_box_is_clipped_gradient_descent():
    learner, x = MirrorDescent(box([-1] * 4, 1), 0.8, "euclidean", lazy=False), np.zeros(4)
    for loss in LOSSES:
        x = np.clip(x - 0.8 * loss, -1, 1)
        np.testing.assert_allclose(learner.update(loss), x)


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("mirror", MIRRORS)
@pytest.mark.parametrize("name", REGIONS)
def test_each_action_solves_equation_2(name, mirror, lazy):
    region, step = REGIONS[name], 0.5 if mirror == "entropic" else 1.5
    learner = MirrorDescent(region, step, mirror, lazy)
    origin, x = learner.action, cp.Variable(4)
    limits = [x >= region.low, x <= region.high]
    limits += {"box": [], "capped": [cp.sum(x) <= 11], "simplex": [cp.sum(x) == 1]}[name]
    for t in range(5):
        centre, y = (origin, -LOSSES[: t + 1].sum(axis=0)) if lazy else (learner.action, -LOSSES[t])
        distance = cp.sum(cp.kl_div(x, centre)) if mirror == "entropic" else cp.sum_squares(x - centre) / 2
        cp.Problem(cp.Minimize(distance - step * y @ x), limits).solve(cp.CLARABEL)
        np.testing.assert_allclose(learner.update(LOSSES[t]), x.value, atol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(list(REGIONS.values())),
    st.sampled_from(MIRRORS),
    st.booleans(),
    st.lists(st.lists(st.floats(-1e30, 1e30) | st.floats(-9, 9), min_size=4, max_size=4), min_size=1, max_size=4),
)
def test_actions_stay_in_the_region_whatever_the_gradients(region, mirror, lazy, gradients):
    learner = MirrorDescent(region, 1, mirror, lazy)
    for x in map(learner.update, gradients):
        assert (region.low - 1e-9 <= x).all()
        assert (x <= region.high + 1e-9).all()
        assert x.sum() == pytest.approx(1) if region.is_equality else x.sum() <= region.capacity * (1 + 1e-9)


def test_a_batch_of_starts_gives_independent_learners():
    starts = np.array([[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1]])
    actions = MirrorDescent(simplex(4), 1, start=starts).update(LOSSES[:2])
    np.testing.assert_allclose(actions, softmax(np.log(starts) - LOSSES[:2], axis=1))


def test_the_gradient_is_evaluated_at_the_chosen_action():
    actions = learn_online(MirrorDescent(box([0], 8), 0.25, "euclidean"), lambda t, x: 2 * x, 4)
    assert actions.ravel().tolist() == [4, 2, 1, 0.5]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: box([2], [1]), "low ≤ high"),
        (lambda: box([0], np.inf), "finite"),
        (lambda: capped_box([1, 1], 3, 2), "capacity"),
        (lambda: MirrorDescent(simplex(2), 0), "step_size"),
        (lambda: MirrorDescent(simplex(2), 1, "entropy"), "did you mean 'entropic'"),
        (lambda: MirrorDescent(box([-1], 1), 1), "euclidean"),
        (lambda: MirrorDescent(simplex(2), 1, start=[0.2, 0.2]), "in the region"),
        (lambda: MirrorDescent(simplex(2), 1, start=[1]), "2 coordinates"),
        (lambda: MirrorDescent(simplex(2), 1).update([1, 2, 3]), "shape"),
        (lambda: MirrorDescent(simplex(2), 1).update([1, np.nan]), "finite"),
    ],
)
def test_invalid_arguments_are_rejected(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()
