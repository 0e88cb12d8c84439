import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.grant import read_log


def make_log(times, devices="a"):
    return read_log(pd.DataFrame({"time": times, "device": devices}))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 12)), min_size=1))
def test_a_log_is_sorted_and_counts_repeated_rows_once(rows):
    log = make_log(*zip(*rows, strict=True))
    first = min(time for time, _ in rows)
    read = [(second + first, int(log.names[code])) for second, code in zip(log.seconds, log.device, strict=True)]
    assert read == sorted(set(rows))
    assert (log.seconds.dtype, log.device.dtype) == (np.float64, np.int32)


def test_other_columns_can_be_named(tmp_path):
    (tmp_path / "log.csv").write_text("time;Received;DevEUI\nx;5;007\nx;2;7\n")
    log = read_log(tmp_path / "log.csv", time_column="received", device_column="deveui")
    assert (log.seconds.tolist(), log.device.tolist(), log.names) == ([0, 3], [1, 0], ("007", "7"))


@pytest.mark.parametrize("origin", [0, 1_700_000_000])
@pytest.mark.parametrize("milliseconds", [1, 100, 700])
def test_a_packet_on_a_slot_boundary_belongs_to_the_slot_that_begins(origin, milliseconds):
    times = [f"{origin * 1000 + 3 + slot * milliseconds}e-3" for slot in range(3000)]
    assert make_log(times).slots(milliseconds / 1000).tolist() == list(range(3000))


def test_a_packet_just_before_a_boundary_stays_in_its_slot():
    assert make_log(["1700000000", "1700000000.999998"]).slots(1).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("times", "earlier"),
    [(range(10), 7), ([0, 1, 2, 3, 4, 5, 6, 6.5, 7, 8], 6), ([*np.arange(9) / 10, 5], 9), ([0, 1], 1)],
)
def test_the_split_is_at_70_percent_and_never_inside_a_slot(times, earlier):
    assert make_log(times).count_earlier_packets(1) == earlier


def test_an_invalid_slot_length_is_rejected():
    with pytest.raises(ValueError, match="cannot be split"):
        make_log([0, 0.5]).count_earlier_packets(1)
    with pytest.raises(ValueError, match="too short"):
        make_log([0, 1.7e9]).slots(1e-9)
    with pytest.raises(ValueError, match="more than zero"):
        make_log([0, 1]).slots(float("nan"))


def test_an_invisible_character_does_not_make_a_second_device():
    with pytest.raises(ValueError, match=r"row 1, column 'device'.* control character"):
        make_log([0, 1], ["gate", "gate\0"])


def test_a_no_break_space_in_a_name_is_a_space():
    assert read_log(pd.DataFrame({"time": [0, 1], "device": ["gate 1", "gate\xa01"]})).names == ("gate 1",)
