import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.alarm import theory

SMALL_SIZES = [(n, codes) for n in range(7) for codes in range(1, 6)]


def count_successes(choices):
    return sum(count == 1 for count in Counter(choices).values())


@pytest.mark.parametrize(("n", "codes"), SMALL_SIZES)
def test_equations_1_to_5_match_enumeration(n, codes):
    slots = list(itertools.product(range(codes), repeat=n))
    counts = [count_successes(choices) for choices in slots]
    assert theory.max_successes(n, codes) == max(counts)
    assert theory.mean_successes(n, codes) == pytest.approx(np.mean(counts))
    assert theory.success_distribution(n, codes).tolist() == (np.bincount(counts) / len(slots)).tolist()
    for subset_size in range(n + 1):
        is_successful = [all(choices.count(code) == 1 for code in choices[:subset_size]) for choices in slots]
        assert theory.given_devices_succeed(subset_size, n, codes) == pytest.approx(np.mean(is_successful))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(n=st.integers(1000, 5000), codes=st.sampled_from([15, 63, 255]))
def test_the_distribution_keeps_its_first_two_moments_at_thousands_of_devices(n, codes):
    distribution = theory.success_distribution(n, codes)
    s = np.arange(len(distribution))
    pairs = n * (n - 1) * (1 - 1 / codes) * (1 - 2 / codes) ** (n - 2)
    assert (distribution >= 0).all() and distribution.sum() == pytest.approx(1, abs=1e-14)
    assert distribution @ s == pytest.approx(n * (1 - 1 / codes) ** (n - 1), rel=1e-11, abs=0)
    assert distribution @ (s * (s - 1)) == pytest.approx(pairs, rel=1e-11, abs=1e-300)


def test_delays_without_learning_are_the_papers():
    assert [round(theory.alarm_delay(n), 1) for n in (1250, 2000)] == [74.3, 988.2]
    assert theory.alarm_success_probability(41, n_codes=4, period=20) == pytest.approx(9 / 16)
    assert theory.alarm_delay(1_000_000) == math.inf


@pytest.mark.parametrize("in_range", range(5))
def test_equation_14_matches_enumeration(in_range):
    probabilities = np.array([0.7] * in_range + [0.1] * (4 - in_range))
    signals = np.array(list(itertools.product([0, 1], repeat=4)))
    expected = np.where(signals, probabilities, 1 - probabilities).prod(axis=1)[signals.any(axis=1)].sum()
    assert theory.belief_accuracy(5, in_range, 0.7, 0.1) == pytest.approx(expected)


def test_equations_13_15_and_16_at_the_papers_values():
    assert theory.belief_accuracy(4) == pytest.approx(0.992)
    assert theory.belief_accuracy(7, in_range=2, p_false=0) == pytest.approx(0.96)
    assert [theory.effective_range(memory) for memory in (2, 7)] == [10, 20]


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize(("unaware", "yielding"), [(5, 0), (3, 2), (1, 4), (0, 5)])
def test_the_cuts_match_enumeration(unaware, yielding, real):
    def enumerate_slot(unaware, yielding):
        slots = list(itertools.product(*[range(4)] * unaware, *[range(1, 4)] * yielding))
        deliveries = [count_successes([code for code in choices if code or not real]) for choices in slots]
        return np.mean(deliveries), 1 / np.mean([0 not in choices for choices in slots])

    cuts = 1 - np.divide(enumerate_slot(unaware, yielding), enumerate_slot(unaware + yielding, 0))
    assert theory.throughput_cut(unaware, yielding, 4, real) == pytest.approx(cuts[0], abs=1e-12)
    assert theory.delay_cut(yielding, 4) == pytest.approx(cuts[1], abs=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.success_distribution(-1),
        lambda: theory.success_distribution(2.5),
        lambda: theory.success_distribution(100_000, 100_000),
        lambda: theory.alarm_delay(math.nan),
        lambda: theory.belief_accuracy(3, in_range=3),
        lambda: theory.effective_range(1),
    ],
)
def test_invalid_or_oversized_arguments_are_rejected(call):
    with pytest.raises(ValueError):
        call()
