import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from baselines import directed_information
from baselines.grant.events import Events, PackedCounter, SparseCounter, pack_events, validate_events
from baselines.grant.example import T, X, Y, Z, four_devices
from tests.grant.predictor.oracles import compute_pyinform_di

small_events = arrays(bool, st.tuples(st.integers(1, 70), st.integers(1, 3), st.integers(2, 5)))


def enumerate_lossy_copies(probability):
    """Return every outcome of two fair bits and their lossy copies, in its exact proportion."""
    kept = np.arange(5) < round(5 * probability)
    return np.array([[[a, b], [a & c, b & d]] for a, b, c, d in itertools.product((0, 1), (0, 1), kept, kept)])


@pytest.mark.parametrize(("probability", "bits"), [(0.8, 1.219973), (0.2, 0.216063), (1, 2), (0, 0)])
def test_a_lossy_copy_has_its_exact_information(probability, bits):
    assert directed_information(enumerate_lossy_copies(probability))[0, 1, 0, 0] == pytest.approx(bits, abs=1e-6)


def test_the_four_device_example_tends_to_its_exact_values():
    di = directed_information(four_devices(400_000))
    exact = {
        (X, Z, 0, 3): 1.219973,
        (X, Z, 3, 3): 0.609987,
        (X, Z, 0, 2): 0.609987,
        (X, Z, 0, 4): 0,
        (X, T, 0, 2): 0.216063,
        (T, Z, 2, 1): 0.107438,
    }
    assert [di[index] for index in exact] == pytest.approx(list(exact.values()), abs=0.005)
    assert np.nanmax(di[[X, Y, Z, T], [Y, X, X, X]]) < 1e-4


@pytest.mark.parametrize(("n_events", "density"), [(37, 0.5), (513, 0.05), (2000, 0.3)])
def test_every_value_agrees_with_pyinform(n_events, density):
    events = (np.random.default_rng(0).random((n_events, 3, 5)) < density).astype(int)
    events[:, 1, 1:] |= events[:, 0, :-1]
    expected = np.full((3, 3, 4, 4), np.nan)
    for x, y, k, lag in np.ndindex(expected.shape):
        if k + lag < 4:
            expected[x, y, k, lag] = compute_pyinform_di(events[:, x, k : k + 2], events[:, y, k + lag : k + lag + 2])
    np.testing.assert_allclose(directed_information(events), expected, atol=1e-10)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(small_events)
def test_information_lies_in_the_range_of_proposition_1_and_ignores_the_order_of_events(events):
    di = directed_information(events)
    assert 0 <= np.nanmin(di) <= np.nanmax(di) <= 2
    np.testing.assert_array_equal(directed_information(events[::-1].astype(float)), di)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(small_events, st.integers(0, 3))
def test_both_counters_equal_the_direct_sums(events, max_lag):
    marks = np.repeat(events, 2, axis=2)
    marks = (marks[:, :, 1:] & marks[:, :, :-1]).astype(int)
    padded = np.pad(marks, ((0, 0), (0, 0), (2, 2 * max_lag + 2)))
    ahead = np.lib.stride_tricks.sliding_window_view(padded, 2 * max_lag + 5, axis=2)
    expected = np.einsum("exr,eyrs->xrsy", marks, ahead)
    packed, devices = PackedCounter(pack_events(validate_events(events)), max_lag), np.arange(events.shape[1])
    sparse = SparseCounter(Events.from_array(events), max_lag)
    for source in devices:
        np.testing.assert_array_equal(packed.count_coincidences(source), expected[source])
        np.testing.assert_array_equal(sparse.count_coincidences(source, devices[::2]), expected[source, ..., ::2])
    np.testing.assert_array_equal([packed.totals, sparse.totals], [marks.sum(axis=0).T] * 2)


def test_the_first_packet_outside_an_event_starts_the_next_and_an_incomplete_one_is_dropped():
    events = Events.from_packets(np.array([3, 5, 6, 7, 20, 29]), np.arange(6), 32, n_devices=6, length=4)
    assert events.count == 3
    assert np.array([events.event, events.slot, events.device]).tolist() == [
        [0, 0, 0, 1, 2],
        [0, 2, 3, 0, 0],
        [0, 1, 2, 3, 4],
    ]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (np.zeros((5, 3)), "shape"),
        (np.zeros((0, 2, 4)), "shape"),
        (np.zeros((5, 2, 1)), "L at least 2"),
        (np.full((5, 2, 4), 2), "only 0 and 1, got 2"),
        (np.full((5, 2, 4), np.nan), "only 0 and 1, got nan"),
        (np.full((5, 2, 4), "1"), "only 0 and 1"),
        (np.zeros((1, 2, 300)), "of 256 slots"),
        (np.zeros((1, 4000, 12)), "use learn_links"),
    ],
)
def test_invalid_events_are_rejected_with_the_cause(events, cause):
    with pytest.raises(ValueError, match=cause):
        directed_information(events)
