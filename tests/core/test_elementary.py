import numpy as np
import pytest

from mtc_envs.core.compilation import compiled
from mtc_envs.core.elementary import compute_exp, compute_log, compute_log32

RNG = np.random.default_rng(0)
SIZE = 100_000
EPSILON, EPSILON_32 = np.finfo(float).eps, np.finfo(np.float32).eps


@compiled
def apply_functions(values, exps, logs, logs32):
    for i in range(len(values)):
        exps[i] = compute_exp(values[i])
    for i in range(len(values)):
        logs[i] = compute_log(values[i])
    for i in range(len(values)):
        logs32[i] = compute_log32(values[i])


def evaluate_functions(values):
    values = np.array(values, float)
    results = np.empty(len(values)), np.empty(len(values)), np.empty(len(values), np.float32)
    apply_functions(values, *results)
    return results


def sample_positive_floats(dtype):
    """Uniform bit patterns over all normal floats, values close to 1, and the ends of the range."""
    info, integer = np.finfo(dtype), f"i{np.dtype(dtype).itemsize}"
    patterns = RNG.integers(info.tiny.view(integer), info.max.view(integer), SIZE, integer).view(dtype)
    near_one = np.exp(RNG.uniform(-1, 1, SIZE) * 10 ** RNG.uniform(-16, 0, SIZE))
    return np.concatenate([patterns, near_one, RNG.uniform(0.5, 2, SIZE), [info.tiny, info.max]]).astype(dtype)


def test_exp_matches_numpy_over_its_whole_range():
    values = np.concatenate([np.linspace(-708, 708, SIZE), RNG.uniform(-1, 1, SIZE) * 10 ** RNG.uniform(-20, 1, SIZE)])
    errors = np.abs(evaluate_functions(values)[0] / np.exp(values) - 1)
    assert (errors <= EPSILON * (6 + np.abs(values) / 4)).all()


def test_exp_is_exact_at_zero_and_saturates_beyond_its_range():
    exps = evaluate_functions([0, -709, -1e300, -np.inf, 709, 1e300, np.inf])[0]
    assert exps[0] == 1
    np.testing.assert_allclose(exps[1:], np.exp(np.repeat([-708, 708], 3)), rtol=1e-13)


def test_log_matches_numpy_over_its_whole_range():
    values = sample_positive_floats(np.float64)
    np.testing.assert_allclose(evaluate_functions(values)[1], np.log(values), rtol=6 * EPSILON)


def test_log32_matches_numpy_over_its_whole_range():
    values = sample_positive_floats(np.float32)
    np.testing.assert_allclose(evaluate_functions(values)[2], np.log(values, dtype=float), rtol=3 * EPSILON_32)


def test_the_logarithms_of_zero_are_finite():
    _, logs, logs32 = evaluate_functions([0])
    assert (logs[0], logs32[0]) == pytest.approx((-709, -88), abs=0.1)


def test_vector_and_scalar_instructions_give_identical_results():
    values = RNG.uniform(0.01, 50, 500)
    scalar_results = np.hstack([evaluate_functions([value]) for value in values])
    np.testing.assert_array_equal(evaluate_functions(values), scalar_results)


def test_the_functions_also_run_as_plain_python():
    for value in (0.3, 1.0, 47.5):
        assert compute_exp(-value) == pytest.approx(np.exp(-value), rel=1e-14)
        assert compute_log(value) == pytest.approx(np.log(value), rel=1e-14)
        assert compute_log32(value) == pytest.approx(np.log(value), rel=1e-6)
