import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.alarm.rules import make_finite_memory_table


def compute_table_estimates(table, signals):
    message, estimates = 0, []
    for hop, signal in enumerate(signals):
        message = table.get_message(hop, message, signal)
        estimates.append(message & 1)
    return estimates


def compute_reference_estimates(signals, memory, belief, blocks, p11, p10):
    """Apply eq. 8 or 12 to the last K − 1 signals, then Cover's test block by block."""
    beliefs = []
    for hop in range(len(signals)):
        window = signals[: hop + 1][-(memory - 1) :]
        real, false = (math.prod(p if signal else 1 - p for signal in window) for p in (p11, p10))
        beliefs.append(any(window) if belief == "any" else real >= false * (1 - 1e-9))
    estimates, estimate, target = [], 0, 1
    while len(estimates) < len(signals):
        length = blocks[1 - target]
        block = beliefs[len(estimates) : len(estimates) + length]
        estimates += [estimate] * (length - 1)
        estimate = target if block == [target] * length else estimate
        estimates.append(estimate)
        target = 1 - target
    return estimates[: len(signals)]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    later_signals=st.lists(st.sampled_from([0, 0, 1]), min_size=12, max_size=40),
    memory=st.integers(2, 10),
    belief=st.sampled_from(["any", "likelihood"]),
    blocks=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    probabilities=st.sampled_from([(0.8, 0.001), (0.7, 0.1), (0.8, 0.2), (0.3, 0.6)]),
)
def test_the_table_follows_the_papers_rule_along_any_sequence(later_signals, memory, belief, blocks, probabilities):
    table, signals = make_finite_memory_table(memory, belief, blocks, *probabilities), [1, *later_signals]
    assert compute_table_estimates(table, signals) == compute_reference_estimates(
        signals, memory, belief, blocks, *probabilities
    )


def test_a_single_signal_sets_the_estimate_until_it_is_shifted_out_of_the_message():
    assert compute_table_estimates(make_finite_memory_table(7), [1] + [0] * 10) == [0, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0]


def test_a_message_is_the_estimate_the_run_and_the_signals_newest_first():
    assert make_finite_memory_table(5).get_message(hop=1, received=0b110_1_0, signal=1) == 0b101_1_1


@pytest.mark.parametrize("arguments", [(1,), (17,), (7, "all"), (7, "any", (0, 1))])
def test_invalid_rule_arguments_are_rejected(arguments):
    with pytest.raises(ValueError):
        make_finite_memory_table(*arguments)
