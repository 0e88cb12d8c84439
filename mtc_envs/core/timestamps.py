"""Parsing dates and times with DuckDB. An ambiguous cell is an error, never a guess."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mtc_envs.core.tables import Table

FORMAT_HINT = "set time_format (--time-format)"

_TIMESTAMP = re.compile(
    r"(?P<date>[\w ,./-]{8,20}?)"
    r"((?P<gap>T|,? )\d\d?:\d\d(?P<second>:\d\d((?P<point>[.,])\d{1,9})?)?(?P<half> ?[AP]M)?"
    r"((?P<space> ?)((?P<utc>Z|UTC|GMT)|(?P<offset>[+-]\d\d(:?\d\d)?)))?)?",
    re.IGNORECASE | re.ASCII,
)
_UNPARSED = np.iinfo(np.int64).min
_BATCH_SIZE = 1_000_000


class _Attempt(NamedTuple):
    """A column parsed with one order of day and month."""

    times: np.ndarray  # `_UNPARSED` for an invalid cell, and for some cells after the first invalid one
    first_rows: dict[bool, int]  # of the timestamps with a zone (True) and without one (False)
    depends_on_order: bool


def parse_timestamps(table: Table, column: str, time_format: str | None) -> tuple[np.ndarray, bool]:
    """Return int64 nanoseconds since 1970, and whether the cells have a zone.

    Without `time_format`, dates like 01/02/2024 are read in the only order of day and month that fits the column.
    """
    cells, cause = table.get_text(column), "is not a valid date and time between the years 1678 and 2261"
    attempt = _parse_in_order(cells, time_format, True, table.skip_invalid_rows)
    if attempt.depends_on_order:
        other = _parse_in_order(cells, time_format, False, table.skip_invalid_rows)
        is_parsed, is_other_parsed = attempt.times != _UNPARSED, other.times != _UNPARSED
        differs = is_parsed & is_other_parsed & (attempt.times != other.times)
        if is_parsed.sum() == is_other_parsed.sum() and differs.any():
            cell = cells[int(differs.argmax())].as_py()
            formats = " or ".join(repr(_infer_format(cell, order)) for order in (True, False)).replace("%n", "%f")
            cause = f"is ambiguous: day or month may come first; {FORMAT_HINT} to {formats}"
            table.reject_cell(int(differs.argmax()), column, cause)
        day_first = is_parsed.sum() >= is_other_parsed.sum()
        attempt, cause = attempt if day_first else other, f"{cause} with the {'day' if day_first else 'month'} first"
    is_invalid = attempt.times == _UNPARSED
    if time_format:
        cause = f"does not match time_format {time_format!r}"
    elif _infer_format(cells[int(is_invalid.argmax())].as_py(), day_first=True) is None:
        cause = f"is not a date and time like 2024-01-31 13:45:00; for another form, {FORMAT_HINT}"
    table.reject_rows(is_invalid, column, cause)
    if len(attempt.first_rows) > 1:
        cause = "is ambiguous: some times have a zone and others have none"
        table.reject_cell(max(attempt.first_rows.values()), column, cause)
    return attempt.times, True in attempt.first_rows


def _parse_in_order(cells: pa.ChunkedArray, time_format: str | None, day_first: bool, skip_invalid: bool) -> _Attempt:
    """Parse with `time_format`, or else in one pass for each format, inferred from the first unparsed cell."""
    times, first_rows, depends_on_order = np.full(len(cells), _UNPARSED), dict[bool, int](), False
    tried: set[str | None] = {None}

    def try_format(pattern: str, row: int) -> None:
        tried.add(pattern)
        if _fill_unparsed(times, cells, pattern):
            first_rows.setdefault(pattern.upper().endswith(("Z", "UTC", "GMT")) or "%z" in pattern, row)

    if time_format:
        try_format(time_format.replace("%f", "%n"), 0)  # DuckDB's %f stops at six digits
    for start in range(0, len(times), 2**16):
        pending = start + np.flatnonzero(times[start : start + 2**16] == _UNPARSED)
        for row in pending.tolist():
            if times[row] != _UNPARSED:
                continue
            cell = cells[row].as_py()
            pattern = _infer_format(cell, day_first)
            # Typed cells of a workbook or a Parquet file arrive in ISO 8601, whatever `time_format` is.
            if pattern not in tried and pattern and (not time_format or pattern.startswith("%Y-")):
                depends_on_order |= pattern != _infer_format(cell, not day_first)
                try_format(pattern, row)
            if times[row] == _UNPARSED and not skip_invalid:
                return _Attempt(times, first_rows, depends_on_order)
    return _Attempt(times, first_rows, depends_on_order)


def _fill_unparsed(times: np.ndarray, cells: pa.ChunkedArray, pattern: str) -> bool:
    """Parse the unparsed cells that match the ``strptime`` format `pattern`. Return whether any did."""
    import duckdb

    # DuckDB accepts words such as "epoch" under any format, hence the test for a digit.
    query = f"""SELECT coalesce(try(epoch_ns(try_strptime(cell, ?))), {_UNPARSED}) AS time FROM
        (SELECT CASE WHEN regexp_matches(cell, '[0-9]') THEN cell END AS cell FROM unparsed)"""
    has_match = False
    with duckdb.connect(config={"threads": 1}) as connection:
        for start in range(0, len(times), _BATCH_SIZE):
            batch = times[start : start + _BATCH_SIZE]
            if (mask := batch == _UNPARSED).any():
                connection.register("unparsed", pa.table({"cell": cells.slice(start, len(batch)).filter(mask)}))
                try:
                    batch[mask] = connection.execute(query, [[pattern]]).fetchnumpy()["time"]
                except duckdb.Error as error:
                    raise ValueError(f"time_format {pattern!r} is invalid: {str(error).splitlines()[0]}") from None
                has_match |= bool((batch[mask] != _UNPARSED).any())
    return has_match


def _infer_format(cell: str, day_first: bool) -> str | None:
    """Return the ``strptime`` format that has the shape of `cell`, if there is one."""
    parts = _TIMESTAMP.fullmatch(cell)
    if parts is None or (date := _infer_date_format(parts["date"], day_first)) is None:
        return None
    if not parts["gap"]:
        return date
    clock = ("%I:%M" if parts["half"] else "%H:%M") + (":%S" if parts["second"] else "")
    fraction = parts["point"] + "%n" if parts["point"] else ""
    half = parts["half"][:-2] + "%p" if parts["half"] else ""
    zone = parts["space"] + (parts["utc"] or "%z") if parts["utc"] or parts["offset"] else ""
    return date + parts["gap"] + clock + fraction + half + zone


def _infer_date_format(date: str, day_first: bool) -> str | None:
    if numbers := re.fullmatch(r"\d{4}([-/.])\d\d?\1\d\d?", date):
        return numbers[1].join(["%Y", "%m", "%d"])
    if numbers := re.fullmatch(r"\d\d?([-/.])\d\d?\1\d{4}", date):
        return numbers[1].join(["%d", "%m", "%Y"] if day_first else ["%m", "%d", "%Y"])
    named = re.sub(r"[A-Za-z]{3,9}", lambda month: "%b" if len(month[0]) == 3 else "%B", date)
    named = re.sub(r"\d\d?", "%d", re.sub(r"\d{4}", "%Y", named))
    return named if sorted(re.findall(r"\w", named.lower())) == ["b", "d", "y"] else None
