import csv
import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc_envs.core import csv_file
from mtc_envs.core.reader_options import LogOptions
from mtc_envs.core.tables import escape_cell, read_table, write_table
from mtc_envs.core.time_column import parse_times

COLUMNS = ("time", "device")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, required=COLUMNS, optional=()):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, required, optional)

    return read_content


def get_names(table, column):
    codes, names = table.parse_labels(column)
    return [names[code] for code in codes]


def parse_seconds(table):
    return parse_times(table, LogOptions(), np.zeros(len(table), int))[0].tolist()


def make_csv(times):
    return "time;device\n" + "".join(f"{time};a\n" for time in times)


@pytest.mark.parametrize(
    "content",
    [
        "time,device\n1.5,007\n-2,NA\n3,7\n",
        "time,device\r\n1.5,007\r\n-2,NA\r\n3,7",
        "time,device\r1.5,007\r-2,NA\r3,7\r",
        "\ufefftime;device\n1,5;007\n-2;NA\n3;7\n",
        "time\tdevice\n15e-1\t007\n-2.0\tNA\n+3\t7\n",
        "time|device|\n1.5|007|\n-2|NA|\n3|7|\n",
        "time,device\n1.5,007,\n-2,NA,\n3,7,\n",
        "time,device,\n1.5,007\n-2,NA\n3,7\n",
        'time, "device"\n1.5, "007"\n-2, "NA"\n3, "7"\n',
        "time device\n1.5 007\n-2 NA\n3 7\n",
        " TIME , Device \n 1.5 , 007 \n-2, NA\n3,7\xa0\n",
        '"device","note","time"\n"007","a, b","1.5"\n"NA","two\nlines","-2"\n"7","","3"\n',
        'The 5" time device log\n\nExported,today,by,me\ntime,device\n1.5,007\n-2,NA\n3,7\n',
        "Title;;\n;;\ntime;device;rssi\n1.5;007;\n-2;NA;\n3;7;\n",
        "time,device\n\n1.5,007\n   \n,\n-2,NA\n,,,\n3,7\n , \n\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read_content, content):
    table = read_content(content)
    assert table.parse_numbers("time").tolist() == [1.5, -2, 3]
    assert get_names(table, "device") == ["007", "NA", "7"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,device\n", "has no rows"),
        ("time,device", "has no rows"),
        ("time,device\n,\n", "has no rows"),
        ("Title\nwhen;device\n1;a\n", "line 2: the header has no column 'time'; it has 'when', 'device'"),
        ("ts;id\n1;a\n", "has no column 'time' or 'device'; it has 'ts', 'id'"),
        ("1;a\n2;a\n", "it has '1', 'a'; if the file has no header, set header to false (--no-header)"),
        ("time,device,time\n1,a,2\n", "2 columns named 'time'"),
        ("Title\n\ntime,device\n1,a\n\n2\n", "line 6: the header has 2 cells, but this row has 1"),
        ("time,device\n1,a,\n2,5,b\n", "line 3: the header has 2 cells, but this row has 3"),
        ("time,device\n1,a,\n2,b\n", "line 3: the first row has 3 cells, but this row has 2"),
        ("time,device\n1,a\n2,5,b\n", "line 3: the header has 2 cells, but this row has 3"),
        ('time,device,note\n1,a,"two\nlines"\n\n,,\nsoon,b,\n', "line 6, column 'time': 'soon' is not a plain number"),
        ("time,device\n1,a\n,b\n", "line 3, column 'time': the cell is empty"),
        ("time,device\n1,a\n2, \n", "line 3, column 'device': the cell is empty"),
        ("time,device,note\n1,a,\n,,restart\n", "line 3, column 'time': the cell is empty"),
        ("time,device\n1,a\nNaN,b\n", "line 3, column 'time': 'NaN' is not a finite number"),
        ("time,device\n1,a\n1e999,b\n", "line 3, column 'time': '1e999' is not a finite number"),
        ('time,device,note\n1,a,ok\n2,b,"open\n3,c,ok\n', "line 3: a quote is not closed"),
        (
            "time,device\n1,a\n2,café\n".encode("cp1252"),
            "line 3, column 'device': 'caf\ufffd' has undecodable bytes: set encoding (--encoding)",
        ),
        ("time,device\n1,a\n".encode("utf-16"), "is not utf-8 text: set encoding (--encoding)"),
        (make_csv(["12", "1,234"]), "line 3, column 'time': '1,234' is ambiguous"),
        (make_csv(["1.5", "1,234.5", "2,234.5"]), "line 3, column 'time': '1,234.5' is not a plain number"),
        (make_csv(["1.5", "2,5"]), "line 3, column 'time': '2,5' is ambiguous"),
        (make_csv([1, 2, 1700000000000]), "line 4, column 'time': '1700000000000' is too large for a time in s"),
        (make_csv(["12:00:01"]), "line 2, column 'time': '12:00:01' is not a date"),
        (make_csv(["01/02/24 10:00"]), "line 2, column 'time': '01/02/24 10:00' is not a date"),
        (make_csv(["01/01/2024", "01/02/2024"]), "line 3, column 'time': '01/02/2024' is ambiguous"),
        (make_csv(["13/01/2024", "02/02/2024", "01/14/2024"]), "line 4, column 'time': '01/14/2024' is not a valid"),
        (make_csv(["2024-02-28", "2024-02-30"]), "line 3, column 'time': '2024-02-30' is not a valid"),
        (make_csv(["2024-02-28", "0001-01-01"]), "line 3, column 'time': '0001-01-01' is not a valid"),
        (make_csv(["2024-02-28", "epoch"]), "line 3, column 'time': 'epoch' is not a date"),
        (make_csv(["2024-02-28", "12"]), "line 3, column 'time': '12' is not a date"),
        (make_csv(["2024-02-28 10:00 CET"]), "line 2, column 'time'"),
        (make_csv(["2024-02-28T10:00Z", "2024-02-28T11:00"]), "line 3, column 'time': '2024-02-28T11:00' is ambig"),
        (make_csv(["2024-02-28 10:00", "2024-02-28 11:00+01"]), "line 3, column 'time': '2024-02-28 11:00+01' is am"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_line_and_cause(read_content, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        table = read_content(content)
        parse_seconds(table)
        table.parse_labels("device")


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ("2024-01-31T23:59:59Z", "2024-02-01T00:00:00.25Z", 1.25),
        ("2024-01-31 23:59:59.000000001", "2024-01-31 23:59:59.000000003", 2e-9),
        ("2024-03-31T01:59:00+01:00", "2024-03-31T03:00:00.5+0200", 60.5),
        ("2024-01-01T05:30:00+05:30", "2024-01-01T00:00:07Z", 7),
        ("2024-01-01 00:00:00 UTC", "2023-12-31 19:00:01 -05", 1),
        ("2024-01-01 00:00:00,5", "2024-01-01 00:01", 59.5),
        ("2024/1/31", "2024/02/01 0:01", 86_460),
        ("31.01.2024 23:00", "01.02.2024 01:00", 7200),
        ("1/31/2024 11:00:00 PM", "2/1/2024 12:30:00 AM", 5400),
        ("03/03/2024 10:00", "03/03/2024 10:01", 60),
        ("30 Apr 2024 23:59", "1 May 2024 00:00", 60),
        ("January 31, 2024", "February 1, 2024, 1:00 am", 90_000),
        ("1700-01-01", "2200-01-01", (dt.date(2200, 1, 1) - dt.date(1700, 1, 1)).total_seconds()),
        ("1700000000.25", "1700000001", 0.75),
        ("0,500", "1,750", 1.25),
    ],
)
def test_times_are_seconds_from_the_earliest(read_content, first, second, difference):
    assert parse_seconds(read_content(make_csv([second, first]))) == [difference, 0]


def test_names_are_text_in_natural_order(read_content):
    table = read_content(
        "time,device\n" + "".join(f"0,{name}\n" for name in ["d10", "7", "NA", "d2", "007", "é", "e\u0301"])
    )
    codes, names = table.parse_labels("device")
    assert names == ("007", "7", "d2", "d10", "NA", "é")
    assert codes.tolist() == [3, 1, 4, 2, 0, 5, 5]


def test_an_optional_column_is_read_if_it_is_there(read_content):
    table = read_content("time,Gain\n1,2\n2,0.5\n", ["time"], ["gain", "noise"])
    assert "gain" in table and "noise" not in table
    assert table.parse_numbers("gain").tolist() == [2, 0.5]


def test_a_line_number_is_right_far_down_a_file(read_content):
    rows = [f"{row},device-{row % 7}\n" for row in range(200_000)]
    rows[150_000] = "?,a\n"
    with pytest.raises(ValueError, match="line 150002, column 'time'"):
        read_content("time,device\n" + "".join(rows)).parse_numbers("time")


TIMESTAMPS = pd.to_datetime(["2024-03-31 00:59:59.5", "2024-03-31 01:00:01.0"])


@pytest.mark.parametrize(
    "times",
    [
        [10, 11.5],
        ["10", 11.5],
        np.array([0.25, 1.75], np.float32),
        TIMESTAMPS,
        TIMESTAMPS.tz_localize("UTC").tz_convert("Europe/Berlin"),
        pd.Series(list(TIMESTAMPS.to_pydatetime()), dtype=object),
        TIMESTAMPS - TIMESTAMPS[0],
        pd.Categorical(TIMESTAMPS.astype(str)),
    ],
)
def test_a_frame_holds_times_of_any_type(times):
    frame = pd.DataFrame({"Time": times, "device": [7, "007"]})
    for table in read_table(frame, COLUMNS), read_table(frame.set_index("Time"), COLUMNS):
        assert parse_seconds(table) == [0, 1.5]
        assert get_names(table, "device") == ["7", "007"]


def test_a_missing_value_in_a_frame_is_rejected_by_its_index():
    frame = pd.DataFrame({"time": [1, None, 3], "device": ["a", None, None]}, index=[10, 20, 30])
    with pytest.raises(ValueError, match="row 30, column 'device': the cell is empty"):
        read_table(frame, COLUMNS).parse_labels("device")


@pytest.mark.parametrize(
    ("source", "message"), [("no/such.csv", "does not exist"), (".", "not a file"), (5, "got int")]
)
def test_what_is_not_a_table_is_rejected(source, message):
    with pytest.raises(ValueError, match=message):
        read_table(source, COLUMNS)


def test_input_past_a_limit_is_rejected(read_content, monkeypatch):
    with pytest.raises(ValueError, match="3 names; the limit is 2"):
        read_content("time,device\n1,a\n1,b\n1,c\n").parse_labels("device", limit=2)
    monkeypatch.setattr(csv_file, "MAX_ROWS", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000 rows"):
        read_content(make_csv(range(2000)))


def test_no_written_text_is_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "\t=1"]
    frame = pd.DataFrame({"=a": texts, "b": pd.Categorical(texts), "c": [-1, True, 1, "-y", None], "d": -0.5})
    write_table(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        a, b, c, d = zip(*csv.reader(file), strict=True)
    assert a == ("'=a", *(f"'{text}" for text in texts)) and b[1:] == a[1:]
    assert c[1:] == ("-1", "True", "1", "'-y", "")
    assert set(d[1:]) == {"-0.5"}


TEXT = st.text("ab7 \t\n'\"=-+@,;é京", min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), TEXT), min_size=1, max_size=8))
def test_a_written_table_reads_back_the_same(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(pd.DataFrame(rows, columns=["=value", "label"]), path)
    table = read_table(path, ["=value", "label"])
    assert list(zip(table.parse_numbers("=value").tolist(), get_names(table, "label"), strict=True)) == rows
    assert len({escape_cell(label) for _, label in rows}) == len({label for _, label in rows})
