"""Converting a log's time column to seconds: units of numbers, time zones, and the checks against a misread."""

import re

import numpy as np
import pandas as pd
from pyarrow import compute

from mtc_envs.core.packet_log import SECONDS_PER_UNIT, TimeAxis
from mtc_envs.core.reader_options import LogOptions, TimeUnit
from mtc_envs.core.tables import Table
from mtc_envs.core.timestamps import FORMAT_HINT, parse_timestamps

DATE_COLUMN = "date"  # joined to a time column that has only times of day

_SAMPLE_SIZE = 1000
_MAX_SECONDS = 1e11  # 3,000 years; milliseconds since 1970 passed this in 1973
_EPOCH_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
_DAY_NUMBERS = (36_526, 55_153)  # the years 2000 to 2050 in a spreadsheet
_COMPACT_FORMATS = {
    8: ["%Y%m%d"],
    10: ["%y%m%d%H%M", "%Y%m%d%H"],
    12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"],
    14: ["%Y%m%d%H%M%S"],
    17: ["%Y%m%d%H%M%S%g"],
}
_NUMBER_LIKE = re.compile(r"[+-]?(\d*|\d{1,3}([.,'\s]\d{3})+)([.,]\d*)?([eE][+-]?\d+)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.,]*( ?[AP]M)?", re.IGNORECASE)
_SIX_DIGIT_EXPONENT = re.compile(r"\d([.,]\d{1,5})?[eE]\+?\d+")
_DATE_DIRECTIVE = re.compile(r"%-?[bBmj]")
_MAX_YEARLESS_TIME = pd.Timestamp("1901-01-02").value  # a format with no year gives times in 1900
_UNIT_HINT = "set time_unit (--time-unit)"
_MAX_DISORDER = 60 * 10**9  # nanoseconds; a log in order of arrival has smaller backward steps
# One zone for each widespread rule for the end of daylight saving time.
_TYPICAL_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "Australia/Sydney"),
    *("America/Santiago", "Africa/Cairo", "Asia/Jerusalem"),
)


def parse_times(table: Table, options: LogOptions, devices: np.ndarray) -> tuple[np.ndarray, float, TimeAxis]:
    """Return float64 seconds from the earliest row, a bound on their rounding error, and how they were read."""
    *date_columns, column = options.time_columns
    sample = _sample_cells(table, column)
    if not date_columns and DATE_COLUMN in table and _matches_most(_TIME_OF_DAY, sample):
        date_columns = [DATE_COLUMN]
    if date_columns:
        # A workbook stores a date as its midnight.
        dates = compute.replace_substring_regex(table.get_text(date_columns[0]), r" 00:00:00(\.0*)?$", "")
        times_of_day, column = table.get_text(column), f"{date_columns[0]} + {column}"
        table.set_text(column, compute.binary_join_element_wise(dates, times_of_day, " "))
    elif not options.time_format and _matches_most(_NUMBER_LIKE, sample):
        return _parse_numbers(table, column, sample, options.time_unit)
    times, has_zone = parse_timestamps(table, column, options.time_format)
    if options.time_format and times.max() < _MAX_YEARLESS_TIME:
        _reject_wraparound(table, column, times, devices, bool(_DATE_DIRECTIVE.search(options.time_format)))
    if not has_zone and options.timezone:
        times = _convert_to_utc(table, column, times, options.timezone)
    elif not has_zone:
        _reject_repeated_hour(table, column, times)
    origin = int(times.min())
    times -= origin
    seconds = np.divide(times.view(np.uint64), 1e9, out=times.view(np.float64))
    axis = TimeAxis(None, origin / 1e9, options.timezone or ("UTC" if has_zone else None))
    return seconds, 2 * float(np.spacing(seconds.max())), axis


def _sample_cells(table: Table, column: str) -> list[str]:
    """Return the non-empty cells among evenly spaced rows."""
    cells = table.get_text(column)
    rows = np.unique(np.linspace(0, len(cells) - 1, _SAMPLE_SIZE).astype(int)).tolist()
    return [cell for row in rows if (cell := cells[row].as_py())]


def _matches_most(pattern: re.Pattern[str], cells: list[str]) -> bool:
    """Return whether most `cells` match. The first one breaks a tie."""
    matches = [bool(pattern.fullmatch(cell)) for cell in cells]
    return 2 * sum(matches) + any(matches[:1]) > len(cells)


def _parse_numbers(
    table: Table, column: str, sample: list[str], unit: TimeUnit | None
) -> tuple[np.ndarray, float, TimeAxis]:
    values = table.parse_numbers(column)
    typical = float(np.median(np.abs(values[:: len(values) // _SAMPLE_SIZE + 1])))
    _reject_rounded_times(table, column, sample, values, typical, unit)
    if unit is None:
        _reject_disguised_dates(table, column, sample, values)
        unit = next((unit for unit in _EPOCH_UNITS if typical * SECONDS_PER_UNIT[unit] < _MAX_SECONDS), "ns")
        if unit != "s":
            is_coarser = (values > typical / 1e7) & (values < typical / 100)
            table.reject_rows(is_coarser, column, f"is too small for {unit} since 1970, the unit of the other times")
    scale = SECONDS_PER_UNIT[unit]
    table.reject_rows(np.abs(values) >= _MAX_SECONDS / scale, column, f"is too large for a time in {unit}")
    largest, origin = float(np.abs(values).max()), float(values.min())
    values -= origin
    rounding = 2 * float(np.spacing(max(largest, values.max()))) * scale
    if unit == "days":  # spreadsheets print 10 decimals of a day, and keep times to the millisecond
        seconds = np.round(values * scale, 3)
    else:
        seconds = values * scale if scale > 1 else np.divide(values, round(1 / scale), out=values)
    return seconds, rounding, TimeAxis(unit, origin * scale)


def _reject_rounded_times(
    table: Table, column: str, sample: list[str], values: np.ndarray, typical: float, unit: TimeUnit | None
) -> None:
    """Reject large times with only six significant digits, as spreadsheets and ``%g`` print them."""
    if len(sample) < 5 or typical < 1e6:
        return
    step = 10 ** (np.floor(np.log10(typical)) - 5)
    has_exponent = _matches_most(_SIX_DIGIT_EXPONENT, sample)
    if (has_exponent or (typical >= 1e9 and unit is None)) and not (values[values >= step * 1e5] % step).any():
        cause = (
            f"was saved with six digits, in steps of {step:,.0f}, so packets cannot be told apart: "
            "export the times again with all their digits"
        )
        table.reject_cell(0, column, cause if has_exponent else f"{cause}, or if they are exact, {_UNIT_HINT}")


def _reject_disguised_dates(table: Table, column: str, sample: list[str], values: np.ndarray) -> None:
    """Reject numbers that may be spreadsheet day numbers or dates with no separators."""
    low, high = np.quantile(values[:: len(values) // _SAMPLE_SIZE + 1], [0.01, 0.99], method="nearest")
    if _DAY_NUMBERS[0] <= low <= high <= min(_DAY_NUMBERS[1], low + 3653):
        cause = f"is ambiguous: the times may be spreadsheet day numbers or seconds; {_UNIT_HINT} to days or s"
        table.reject_cell(0, column, cause)
    digits = pd.Series([re.sub(r"[.,]\d*$", "", cell) for cell in sample])
    length = int(digits.str.len().median())
    for pattern in _COMPACT_FORMATS.get(length, []):
        dates = pd.to_datetime(digits, format=pattern.replace("%g", "%f"), errors="coerce")
        # The parser accepts one-digit fields, so only a round trip shows that the format fits.
        matches = dates.dt.strftime(pattern.replace("%g", "%f")).str[:length] == digits
        if (matches & dates.dt.year.between(1980, 2068)).mean() > 0.98:
            cause = f"is ambiguous: it may be a date with no separators; {FORMAT_HINT} to {pattern}, or {_UNIT_HINT}"
            table.reject_cell(0, column, cause)


def _reject_wraparound(table: Table, column: str, times: np.ndarray, devices: np.ndarray, has_date: bool) -> None:
    """Reject times with no year, or no date, if a device's ordered rows step back by over half a year, or a day."""
    order = np.argsort(devices, kind="stable")
    steps = np.diff(times[order]) * (devices[order][1:] == devices[order][:-1])
    steps *= -1 if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0) else 1
    field, boundary, days = ("year", "New Year", 365) if has_date else ("date", "midnight", 1)
    is_wrap = steps < -days * 86_400 * 10**9 // 2
    disorder_count = np.count_nonzero(steps < -_MAX_DISORDER) - np.count_nonzero(is_wrap)
    if is_wrap.any() and disorder_count <= len(times) // 10:
        cause = f"is ambiguous: the times pass {boundary}, and time_format has no {field}; add the {field} to the log"
        table.reject_cell(int(order[is_wrap.argmax() + 1]), column, cause)


def _localize_times(times: np.ndarray, zone: str, ambiguous: object = "NaT") -> np.ndarray:
    """Return UTC nanoseconds for local `times`, with the minimum int64 for a time that `zone` skips or repeats."""
    return pd.DatetimeIndex(times.view("M8[ns]")).tz_localize(zone, ambiguous, "NaT").asi8.copy()


def _get_direction(times: np.ndarray) -> int:
    """Return -1 if the rows are mostly newest first, and otherwise 1."""
    return -1 if np.count_nonzero(times[1:] < times[:-1]) > np.count_nonzero(times[1:] > times[:-1]) else 1


def _convert_to_utc(table: Table, column: str, times: np.ndarray, zone: str) -> np.ndarray:
    """Convert local `times`. In a repeated hour, the one backward step in consecutive rows begins the second pass."""
    utc, direction = _localize_times(times, zone), _get_direction(times)
    rows = np.flatnonzero(utc == pd.NaT.value)[::direction]
    first_pass, second_pass = (_localize_times(times[rows], zone, np.full(len(rows), dst)) for dst in (True, False))
    is_invalid = np.zeros(len(times), bool)
    is_invalid[rows] = first_pass == pd.NaT.value
    table.reject_rows(is_invalid, column, f"does not exist in {zone}, where daylight saving time skips it")
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.abs(np.diff(rows)) > 1) + 1) if len(rows) else []:
        steps = np.diff(times[rows[run]])
        starts = np.flatnonzero(steps < -_MAX_DISORDER) + 1
        if len(run) % 2 == 0 and not steps.any():  # hourly reports
            starts = np.array([len(run) // 2])
        if len(starts) == 1:
            utc[rows[run]] = np.where(run < run[0] + starts[0], first_pass[run], second_pass[run])
    cause = f"is in the repeated hour of {zone}, and the order of the rows does not tell in which of its two passes"
    table.reject_rows(utc == pd.NaT.value, column, cause)
    return utc


def _reject_repeated_hour(table: Table, column: str, times: np.ndarray) -> None:
    """Reject ordered local times that step back within an hour that a widespread daylight saving rule repeats."""
    rows = np.flatnonzero(np.diff(times) * _get_direction(times) < -_MAX_DISORDER)
    if not 0 < len(rows) <= 1 + len(times) // 10:
        return
    for zone in _TYPICAL_ZONES:
        is_repeated = np.abs(times[rows] - times[rows + 1]) <= 3600 * 10**9
        for side in (times[rows], times[rows + 1]):
            is_dst = np.ones(len(rows), bool)
            is_repeated &= _localize_times(side, zone, is_dst) != _localize_times(side, zone, ~is_dst)
        if is_repeated.any():
            cause = (
                "is in a repeated hour: the clock steps back, as at the end of daylight saving time; "
                f"set timezone (--timezone) to the log's zone, such as {zone}, or to UTC to take the times as they are"
            )
            table.reject_cell(int(rows[is_repeated.argmax()]) + 1, column, cause)
