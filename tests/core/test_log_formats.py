"""Every type of file and every option of the reader gives the packets of the clean file, or names the cause."""

import gzip
import inspect
import json
import re
import zipfile

import gymnasium as gym
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.cli import predict
from mtc_envs.core import csv_file, table_formats
from mtc_envs.core.packet_log import read_log
from mtc_envs.core.reader_options import LogOptions

EPOCH = 1_709_510_400  # 2024-03-04 00:00 UTC
SECONDS = np.sort(np.append(np.arange(0, 172_800, 900), np.arange(300, 172_800, 1800)))
DEVICES = np.where(SECONDS % 900, "tür", "007")
TIMESTAMPS = pd.to_datetime(EPOCH + SECONDS, unit="s")
CLEAN = pd.DataFrame({"time": SECONDS, "device": DEVICES})


def assert_equals_clean_log(log, skipped_row_count=0):
    np.testing.assert_allclose(log.seconds, SECONDS, atol=1e-6, rtol=0)
    assert np.array(log.names)[log.device].tolist() == DEVICES.tolist()
    assert log.skipped_row_count == skipped_row_count


def format_csv(times=SECONDS, **options):
    return CLEAN.assign(time=times).to_csv(index=False, lineterminator="\n", **options)


def format_json_lines():
    records = (
        {"result": {"ids": {"devEui": device}, "rx": [{"time": time.isoformat() + "Z"}]}}
        for time, device in zip(TIMESTAMPS, DEVICES, strict=True)
    )
    return "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)


JSON_COLUMNS = {"time_column": "result.rx.0.time", "device_column": "result.ids.deveui"}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="log.csv"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
        return tmp_path / name

    return write_content


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("log[1].CSV.GZ", "Title\n" + format_csv(sep=";"), {}),
        ("log.csv", format_csv((EPOCH + SECONDS) * 10**3), {}),
        ("log.csv", format_csv((EPOCH + SECONDS) * 10**6), {}),
        ("log.csv", format_csv((EPOCH + SECONDS) * 10**9), {}),
        ("log.csv", format_csv(SECONDS * 1000), {"time_unit": "ms"}),
        ("log.csv", format_csv(SECONDS / 60), {"time_unit": "min"}),
        ("log.csv", format_csv() + "\ufeff" + format_csv(), {}),
        ("log.csv", CLEAN.assign(no_packet=False).to_csv(), {}),
        ("log.csv", CLEAN.assign(note="@").to_csv().encode().replace(b"@", b"\xb5\xa0"), {}),
        ("log.csv", pd.DataFrame({"date": TIMESTAMPS.date, "time": TIMESTAMPS.time, "device": DEVICES}).to_csv(), {}),
        ("log.txt", format_csv(header=False, sep=";"), {"header": False, "time_column": 1, "device_column": 2}),
        (
            "log.txt",
            format_csv(TIMESTAMPS, header=False).replace(",", " "),
            {"header": False, "time_column": [1, 2], "device_column": "3"},
        ),
        ("log.txt", format_csv(sep="|").replace("\n", "\n----+----\n", 1) + "(288 rows)\n", {}),
        ("log.jsonl", CLEAN.to_json(orient="records", lines=True), {}),
        ("log.ndjson.gz", "\ufeff" + format_json_lines(), JSON_COLUMNS),
        ("log.jsonl", format_json_lines().encode("utf-16"), JSON_COLUMNS | {"encoding": "utf-16"}),
    ],
    ids=lambda value: "" if isinstance(value, str | bytes) and len(value) > 20 else None,
)
def test_a_text_file_gives_the_clean_log(write_file, name, content, options):
    assert_equals_clean_log(read_log(write_file(content, name), **options))


@pytest.mark.parametrize(
    ("content", "cause", "option", "value"),
    [
        (format_csv(45_355 + SECONDS / 86_400, float_format="%.10f"), "day numbers", "time_unit", "days"),
        (format_csv(TIMESTAMPS.strftime("%y%m%d%H%M")), "no separators", "time_format", "%y%m%d%H%M"),
        (format_csv(TIMESTAMPS.strftime("%Y%m%d%H%M%S")), "no separators", "time_format", "%Y%m%d%H%M%S"),
        (format_csv(TIMESTAMPS.strftime("%d.%m.%Y %H:%M")), "day or month", "time_format", "%d.%m.%Y %H:%M"),
        (format_csv(TIMESTAMPS.strftime("%m/%d/%y %H:%M")), "not a date", "time_format", "%m/%d/%y %H:%M"),
        (format_csv().encode("cp1252"), "undecodable", "encoding", "cp1252"),
        (format_csv().encode("utf-16"), "not utf-8", "encoding", "utf-16"),
    ],
    ids=range(7),
)
def test_an_ambiguous_file_names_the_option_that_resolves_it(write_file, content, cause, option, value):
    path = write_file(content)
    for skip_invalid_rows in (False, True):
        with pytest.raises(ValueError, match=f"{cause}.*--{option.replace('_', '-')}"):
            read_log(path, skip_invalid_rows=skip_invalid_rows)
    assert_equals_clean_log(read_log(path, **{option: value}))


@pytest.mark.parametrize(("scale", "pattern"), [(1, "%.5E"), (1000, "%g"), (1, "rounded")])
def test_times_saved_with_six_digits_are_rejected(write_file, scale, pattern):
    times = (EPOCH + SECONDS) * float(scale)
    content = format_csv(times.round(-4)) if pattern == "rounded" else format_csv(times, float_format=pattern)
    with pytest.raises(ValueError, match="saved with six digits"):
        read_log(write_file(content))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1_500_000_000, 2_000_000_000), st.sampled_from([1, 10**3, 10**6]))
def test_times_since_1970_need_no_option(origin, scale):
    log = read_log(CLEAN.assign(time=(origin + SECONDS) * scale))
    assert_equals_clean_log(log)
    assert log.time_axis.convert_seconds(log.seconds[-1:]) == pytest.approx((origin + SECONDS[-1]) * scale, rel=1e-14)


def make_local_log(zone, start, step=1):
    times = pd.to_datetime(pd.Timestamp(start).timestamp() + SECONDS[::step], unit="s", utc=True)
    return pd.DataFrame({"time": times.tz_convert(zone).tz_localize(None), "device": DEVICES[::step]})


@pytest.mark.parametrize("order", ["time", "newest first", "device"])
@pytest.mark.parametrize(("zone", "start"), [("Europe/Berlin", "2024-10-26"), ("America/Chicago", "2023-11-04")])
def test_a_repeated_hour_needs_a_timezone(zone, start, order):
    frame = make_local_log(zone, start)
    frame = {"time": frame, "newest first": frame[::-1], "device": frame.sort_values("device", kind="stable")}[order]
    with pytest.raises(ValueError, match=r"repeated hour.*--timezone"):
        read_log(frame)
    assert_equals_clean_log(read_log(frame, timezone=zone))


def test_hourly_reports_and_the_skipped_hour_are_converted():
    for start in ("2024-10-26", "2024-03-30"):
        log = read_log(make_local_log("Europe/Berlin", start, step=6), timezone="Europe/Berlin")
        assert np.diff(log.seconds).tolist() == [3600] * 47


def test_a_local_time_that_cannot_be_converted_is_rejected():
    sorted_frame = make_local_log("Europe/Berlin", "2024-10-26").sort_values("time")
    with pytest.raises(ValueError, match="the order of the rows does not tell"):
        read_log(sorted_frame, timezone="Europe/Berlin")
    with pytest.raises(ValueError, match="does not exist in Europe/Berlin"):
        read_log(make_local_log("UTC", "2024-03-30"), timezone="Europe/Berlin")


def test_a_parquet_file_has_typed_and_nested_columns(tmp_path):
    frame = pd.DataFrame({"time": TIMESTAMPS.tz_localize("Asia/Tokyo"), "ids": [{"eui": name} for name in DEVICES]})
    frame.to_parquet(tmp_path / "log.parquet")
    assert_equals_clean_log(read_log(tmp_path / "log.parquet", device_column="ids.eui"))


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "none"])
    sheet = workbook.create_sheet("Log")
    for row in [["Export"], [], ["Day", "Clock", "Time", "Device"]]:
        sheet.append(row)
    for time, device in zip(TIMESTAMPS.to_pydatetime(), DEVICES.tolist(), strict=True):
        sheet.append([time.date(), time.time(), time, device])
    workbook.save(path := tmp_path / "log.xlsx")
    assert_equals_clean_log(read_log(path))
    assert_equals_clean_log(read_log(path, time_column=("day", "clock")))
    sheet["C10"] = "later"
    workbook.save(path)
    with pytest.raises(ValueError, match="row 10, column 'time': 'later'"):
        read_log(path)


def test_a_workbook_with_the_columns_in_two_sheets_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for title, rows in {"May": [["time", "device"], [1, "a"]], "Notes": [["a", "b"]], "June": []}.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path := tmp_path / "log.xlsx")
    assert read_log(path).names == ("a",)
    sheet.append(["time", "device"])
    workbook.save(path)
    assert read_log(path).names == ("a",)
    sheet.append([2, "b"])
    workbook.save(path)
    with pytest.raises(ValueError, match="required columns in both sheets 'May' and 'June'"):
        read_log(path)


def test_several_files_make_one_log_and_an_error_names_its_file(write_file):
    first = write_file(CLEAN[100:].assign(no_packet=0).to_csv(), "b.csv.gz")
    second = write_file(CLEAN[:150].to_json(orient="records", lines=True), "a.jsonl")
    assert_equals_clean_log(read_log([first, second]))
    with pytest.raises(ValueError, match=r"c\.csv, line 4, column 'time'"):
        read_log([first, write_file("time,device\n1,a\ntime,device\n?,a\n", "c.csv"), second])


@pytest.mark.parametrize("times", [SECONDS, TIMESTAMPS], ids=["numbers", "timestamps"])
def test_invalid_rows_are_skipped_and_counted(write_file, times, caplog):
    header, *rows = format_csv(times).splitlines()
    time = rows[0].split(",")[0]
    invalid = ["restart", "?,ghost", ",ghost", f"{time},", f"{time},a,b", "nan,ghost"]
    path = write_file("\n".join([header, *invalid[:2], *rows, *invalid[2:]]))
    with pytest.raises(ValueError, match=r"line 2.*--skip-invalid-rows"):
        read_log(path)
    log = read_log(path, skip_invalid_rows=True)
    assert_equals_clean_log(log, skipped_row_count=6)
    assert "ghost" not in log.names
    assert "invalid rows skipped: 6" in caplog.text


def test_invalid_json_lines_are_skipped_and_counted(write_file):
    path = write_file('{"status": "up"}\n' + format_json_lines() + '\n{"result": {"ids', "log.jsonl")
    with pytest.raises(ValueError, match="line 577: the line is not valid JSON"):
        read_log(path, **JSON_COLUMNS)
    assert_equals_clean_log(read_log(path, skip_invalid_rows=True, **JSON_COLUMNS), skipped_row_count=2)


def test_an_unclosed_quote_is_never_skipped(write_file):
    with pytest.raises(ValueError, match="line 3: a quote is not closed"):
        read_log(write_file('time,device\n1,a\n"2,a\n3,a\n4,a\n'), skip_invalid_rows=True)


@pytest.mark.parametrize("name", ["log.csv.gz", "log.jsonl", "log.parquet", "log.xlsx", "log.xls"])
def test_a_damaged_file_is_rejected_with_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(format_csv().encode())[:300])
    with pytest.raises(ValueError, match=re.escape(name)):
        read_log(tmp_path / name)


@pytest.mark.parametrize(
    "option", [{"encoding": "rot13"}, {"timezone": "../Berlin"}, {"time_unit": "weeks"}, {"time_format": "%Q"}]
)
def test_an_invalid_option_is_rejected_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        read_log(CLEAN, **option)


def test_limits_apply_after_decompression(write_file, tmp_path, monkeypatch):
    rows = pd.DataFrame({"time": np.zeros(5000, int), "device": "a" * 40})
    rows.to_parquet(tmp_path / "log.parquet")
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", "a" * 200_000)
    text_paths = [write_file(rows.to_csv(), "log.csv.gz"), write_file("{}\n" * 50_000, "log.jsonl.gz")]
    for module, name in [(csv_file, "MAX_BYTES"), (table_formats, "MAX_BYTES"), (table_formats, "MAX_WORKBOOK_BYTES")]:
        monkeypatch.setattr(module, name, 100_000)
    for path in [*text_paths, tmp_path / "log.parquet", tmp_path / "log.xlsx"]:
        assert path.stat().st_size < 100_000
        with pytest.raises(ValueError, match="exceeds the limit"):
            read_log(path)
    monkeypatch.setattr(csv_file, "MAX_ROWS", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000 rows"):
        read_log(text_paths[0])


def test_the_command_has_every_option():
    assert set(LogOptions.model_fields) <= set(inspect.signature(predict).parameters)


def test_environments_take_the_options(write_file):
    halves = [format_csv(SECONDS * 1000, sep=";").replace("\n", "\nrestart\n", 1), "time;device\n0;007\n"]
    paths = [write_file(text.encode("cp1252"), f"{index}.csv") for index, text in enumerate(halves)]
    options = {"encoding": "cp1252", "skip_invalid_rows": True}
    env = gym.make("mtc_envs:mtc/UplinkGrant-v0", trace=paths, time_unit="ms", **options)
    assert_equals_clean_log(env.unwrapped.simulator.params.log, skipped_row_count=1)
    content = "slot,robot,energy,urgency\n0,é,1,2\n1,é,3,4\ntotal,,4,6\n".encode("cp1252")
    env = gym.make("mtc_envs:mtc/RobotEnergy-v0", trace=write_file(content, "robots.csv.gz"), **options)
    assert (env.unwrapped.simulator.params.n_robots, env.unwrapped.simulator.params.horizon) == (1, 2)


@pytest.mark.parametrize("order", ["time", "newest first", "device"])
@pytest.mark.parametrize(
    ("time_format", "interval", "boundary"), [("%H:%M:%S", 3600, "midnight"), ("%b %d %H:%M", 7 * 86_400, "New Year")]
)
def test_times_with_no_date_or_year_are_rejected_only_if_they_wrap_around(time_format, interval, boundary, order):
    def read_rows(row_count):
        times = pd.Timestamp("2023-01-01") + pd.to_timedelta(interval * np.arange(row_count), unit="s")
        rows = pd.DataFrame({"time": times.strftime(time_format), "device": np.arange(row_count) % 2})
        orders = {"time": rows, "newest first": rows[::-1], "device": rows.sort_values("device", kind="stable")}
        return read_log(orders[order], time_format=time_format)

    row_count = 24 if boundary == "midnight" else 52
    assert read_rows(row_count).seconds.tolist() == (interval * np.arange(row_count)).tolist()
    with pytest.raises(ValueError, match=f"pass {boundary}"):
        read_rows(row_count + 6)
