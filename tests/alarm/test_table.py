import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.alarm.rules import make_finite_memory_table
from mtc_envs.alarm.table import RelayTable

LATCH_LINES = ["hop,every,received,signal,sent"]
LATCH_LINES += [f"{hop},{hop},{m},{s},{hop * (m & 1 | s)}" for hop in (0, 1) for m in range(4) for s in (0, 1)]


def load_lines(directory, lines, newline="\n"):
    (directory / "rule.csv").write_bytes(newline.join(lines).encode())
    return RelayTable.load(directory / "rule.csv")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(memory=st.integers(2, 6), prefix_length=st.integers(0, 5), cycle=st.integers(1, 4), seed=st.integers(0, 99))
def test_a_table_survives_a_round_trip_and_its_last_hops_repeat(tmp_path_factory, memory, prefix_length, cycle, seed):
    sent = np.random.default_rng(seed).integers(2**memory, size=(prefix_length + cycle, 2**memory, 2))
    path = tmp_path_factory.mktemp("tables") / "rule.csv"
    RelayTable(sent, cycle).save(path)
    unrolled = np.concatenate([sent, *[sent[prefix_length:]] * 9])
    np.testing.assert_equal(RelayTable.load(path).get_message(*np.indices(unrolled.shape)), unrolled)


def test_hops_that_only_repeat_are_dropped():
    assert make_finite_memory_table(7).sent.shape == (3, 128, 2)


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_table(tmp_path):
    latch = RelayTable(np.array([np.zeros((4, 2), int), [[0, 1], [1, 1], [0, 1], [1, 1]]]))
    exported_lines = ["\ufeffMy rule", "", LATCH_LINES[0].upper(), *LATCH_LINES[:0:-1], ""]
    assert load_lines(tmp_path, LATCH_LINES) == latch
    assert load_lines(tmp_path, [line.replace(",", ";") for line in exported_lines], "\r\n") == latch


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LATCH_LINES[:-1], "no row for hop 1, received 3 and signal 1"),
        (LATCH_LINES[:4] + LATCH_LINES[5:], "no row for hop 0, received 1 and signal 1"),
        (LATCH_LINES[:9], "line 9, column 'every': '0' must be from 1 to 1"),
        ([*LATCH_LINES, LATCH_LINES[3]], "line 18.*has an earlier row"),
        ([*LATCH_LINES[:-1], "1,1,3,1,4"], "line 17, column 'sent': '4' is more than 3"),
        ([*LATCH_LINES[:-1], "1,1,3,2,1"], "line 17, column 'signal'"),
        ([*LATCH_LINES[:-1], "1,1,3,1,0.5"], "line 17, column 'sent'.*an integer"),
        ([LATCH_LINES[0], "0,1,0,0,0", *LATCH_LINES[2:]], "line 2, column 'every'"),
        ([*LATCH_LINES, "9999,1,65535,0,0"], "no row for hop 0, received 4"),
        ([line.rpartition(",")[0] for line in LATCH_LINES], "sent"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_location_and_cause(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        load_lines(tmp_path, lines)


@pytest.mark.parametrize(
    ("sent", "cycle"),
    [
        (np.zeros((1, 6, 2), int), 1),
        (np.zeros((0, 4, 2), int), 1),
        (np.zeros((2, 4, 2), int), 3),
        (np.full((1, 4, 2), 4), 1),
        (np.full((1, 4, 2), -1), 1),
        (np.full((1, 4, 2), 0.5), 1),
    ],
)
def test_an_array_that_would_cause_out_of_bounds_reads_is_rejected(sent, cycle):
    with pytest.raises(ValueError, match="relay table"):
        RelayTable(sent, cycle)
