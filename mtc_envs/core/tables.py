"""Reading users' tables, with errors that name the line, and writing CSV files."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from mtc_envs.core.csv_file import ENCODING_HINT, MAX_ROWS, SKIP_HINT, UNDECODABLE, WHITESPACE, normalize_name
from mtc_envs.core.reader_options import TableOptions
from mtc_envs.core.table_formats import RawTable, ReadRequest, read_file, read_frame

if TYPE_CHECKING:
    import pandas as pd

type Source = str | os.PathLike[str] | pd.DataFrame | Sequence[str | os.PathLike[str] | pd.DataFrame]

_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_NEEDS_ESCAPE = re.compile(rf"\A[=+\-@'{WHITESPACE}]|[{WHITESPACE}]\Z")
_QUOTED_AFTER_SPACE = re.compile(r' +"([^"]*)" *')  # the parser recognizes a quote only right after a separator
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")  # invisible, so two names would look like one
_BOOLEANS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


class _RowsDroppedError(Exception):
    """Invalid rows were dropped from a table, so parsing must restart."""


class Table:
    """The requested columns, as text. The ``parse_*`` methods convert them, and report the location of a bad cell."""

    def __init__(self, parts: Sequence[RawTable], skip_invalid_rows: bool = False) -> None:
        self.name = parts[0].name if len(parts) == 1 else f"{parts[0].name} and {len(parts) - 1} more"
        self.skip_invalid_rows = skip_invalid_rows
        self.skipped_row_count = sum(part.skipped_row_count for part in parts)
        lengths = [len(next(iter(part.columns.values()))) for part in parts]
        self._offsets, self._locators = np.cumsum([0, *lengths]), [(part.name, part.locate_row) for part in parts]
        self._columns: dict[str, pa.ChunkedArray] = {}
        for column in dict.fromkeys(column for part in parts for column in part.columns):
            arrays = (
                part.columns[column].chunks if column in part.columns else [pa.repeat("", length)]
                for part, length in zip(parts, lengths, strict=True)
            )
            self._columns[column] = pa.chunked_array([chunk for chunks in arrays for chunk in chunks], pa.string())
        self._length = sum(lengths)
        self._is_kept: np.ndarray | None = None  # for each row of the sources, once any has been dropped

    def __len__(self) -> int:
        return self._length

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def parse[Result](self, parser: Callable[[Table], Result]) -> Result:
        """Return ``parser(self)``. With `skip_invalid_rows`, the parser restarts whenever it rejects rows."""
        while True:
            try:
                result = parser(self)
            except _RowsDroppedError:
                continue
            if self.skipped_row_count:
                logging.getLogger("mtc_envs").warning("%s: invalid rows skipped: %d", self.name, self.skipped_row_count)
            return result

    def get_text(self, column: str) -> pa.ChunkedArray:
        """Return a column without the whitespace around its cells. Chunks with none are shared, not copied."""
        pairs = ((chunk, compute.utf8_trim(chunk, WHITESPACE)) for chunk in self._columns[column].chunks)
        return pa.chunked_array([chunk if trimmed.equals(chunk) else trimmed for chunk, trimmed in pairs], pa.string())

    def set_text(self, column: str, cells: pa.ChunkedArray) -> None:
        """Add or replace a column."""
        self._columns[column] = cells

    def release_column(self, column: str) -> None:
        """Free a column's text, which is most of a large file's memory, unless parsing may restart."""
        if not self.skip_invalid_rows:
            del self._columns[column]
            pa.default_memory_pool().release_unused()

    def release_all_columns(self) -> None:
        """Free all text, once parsing has succeeded."""
        self._columns.clear()
        pa.default_memory_pool().release_unused()

    def reject_cell(self, row: int, column: str, cause: str) -> NoReturn:
        """Raise a ``ValueError`` with the location and text of a cell, followed by `cause`, such as "is negative"."""
        cell = self._columns[column][int(row)].as_py().strip(WHITESPACE)
        problem = f"{cell!r:.80} {cause}" if cell else "the cell is empty"
        source_row = int(row if self._is_kept is None else np.flatnonzero(self._is_kept)[row])
        part = int(np.searchsorted(self._offsets, source_row, side="right")) - 1
        name, locate_row = self._locators[part]
        raise ValueError(f"{name}, {locate_row(source_row - int(self._offsets[part]))}, column {column!r}: {problem}")

    def reject_rows(self, is_invalid: np.ndarray, column: str, cause: str) -> None:
        """Raise a ``ValueError`` for the first row in the mask or, with `skip_invalid_rows`, drop them all.

        Call it within `parse`, which restarts after a drop.
        """
        if not is_invalid.any():
            return
        if self.skip_invalid_rows and not is_invalid.all():
            self.skipped_row_count += int(is_invalid.sum())
            self._drop_rows(is_invalid)
            raise _RowsDroppedError
        try:
            self.reject_cell(int(is_invalid.argmax()), column, cause)
        except ValueError as error:
            raise ValueError(str(error) if is_invalid.all() else f"{error}; {SKIP_HINT}") from None

    def drop_repeated_headers(self, required: Sequence[str]) -> None:
        """Drop the rows that name all `required` columns, as concatenated files have."""
        is_header = np.ones(len(self), bool)
        for column in required:
            chunks = (compute.utf8_trim(chunk, WHITESPACE + "\"'\ufeff") for chunk in self._columns[column].chunks)
            matches = [compute.equal(compute.utf8_lower(chunk), column.strip().lower()) for chunk in chunks]
            is_header &= pa.chunked_array(matches, pa.bool_()).to_numpy()
            if not is_header.any():
                return
        self._drop_rows(is_header)

    def parse_labels(self, column: str, limit: int = MAX_ROWS) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return int32 codes and the names, in natural order, of a column of at most `limit` non-empty names."""
        encoded = self._columns[column].dictionary_encode()
        spellings = encoded.chunks[-1].dictionary
        if len(spellings) > limit:
            raise ValueError(f"{self.name}, column {column!r}: {len(spellings):,} names; the limit is {limit:,}")
        cells = (_unescape_cell(cell).replace("\xa0", " ") for cell in spellings.to_pylist())
        normalized = [unicodedata.normalize("NFC", cell) for cell in cells]
        names = tuple(sorted(set(normalized), key=_make_natural_key))
        codes_by_name = {name: code for code, name in enumerate(names)}
        recode = np.array([codes_by_name[name] for name in normalized], np.int32)
        codes = np.concatenate([recode[chunk.indices.to_numpy()] for chunk in encoded.chunks])
        if (is_undecodable := np.array([UNDECODABLE in name for name in names])).any():
            # With the wrong encoding, skipping would silently drop whole devices.
            self.reject_cell(int(is_undecodable[codes].argmax()), column, f"has undecodable bytes: {ENCODING_HINT}")
        if (is_invalid := np.array([not name or bool(_CONTROL_CHARACTER.search(name)) for name in names])).any():
            self.reject_rows(is_invalid[codes], column, "contains a control character")
        return codes, names

    def parse_numbers(self, column: str) -> np.ndarray:
        """Return a column as finite float64 values."""
        cells = self.get_text(column)
        try:
            values = cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            values = self._replace_decimal_commas(column, cells).cast(pa.float64()).to_numpy()
        self.reject_rows(~np.isfinite(values), column, "is not a finite number")
        return np.require(values, requirements="W")

    def parse_booleans(self, column: str) -> np.ndarray:
        """Return a column of 1, 0, true and false as a mask. An empty cell is false."""
        indices = compute.index_in(compute.utf8_lower(self.get_text(column)), pa.array(list(_BOOLEANS)))
        self.reject_rows(indices.is_null().to_numpy(), column, "is not 1, 0, true or false")
        return np.array(list(_BOOLEANS.values()))[indices.to_numpy()]

    def _drop_rows(self, mask: np.ndarray) -> None:
        if self._is_kept is None:
            self._is_kept = np.ones(len(self), bool)
        self._is_kept[np.flatnonzero(self._is_kept)[mask]] = False
        self._length -= int(mask.sum())
        for column in self._columns:
            self._columns[column] = self._columns[column].filter(~mask)
            pa.default_memory_pool().release_unused()

    def _replace_decimal_commas(self, column: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """A comma is a decimal mark if no cell has a point, and some comma cannot be a thousands separator."""
        replaced = compute.replace_substring(cells, ",", ".")
        is_number = compute.match_substring_regex(replaced, _NUMBER_PATTERN).to_numpy()
        self.reject_rows(~is_number, column, "is not a plain number like 1234.5")
        has_comma = compute.match_substring(cells, ",")
        may_be_thousands = compute.all(compute.match_substring_regex(cells.filter(has_comma), _THOUSANDS_PATTERN))
        if may_be_thousands.as_py() or compute.any(compute.match_substring(cells, ".")).as_py():
            cause = "is ambiguous: the comma may mark decimals or thousands. Write numbers like 1234.5"
            self.reject_cell(compute.index(has_comma, True).as_py(), column, cause)
        return replaced


def read_table(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    options: TableOptions | None = None,
    has_header: bool = True,
) -> Table:
    """Read the named columns of a table. Names match in any letter case, and blank rows are skipped.

    Args:
        source: A DataFrame; the path of a CSV, JSON Lines, Parquet or xlsx file; or a list of these, which are
            concatenated. A text file may be gzipped.
        required: The columns that every source must have.
        optional: The columns that are read if present.
        options: The encoding, and whether to skip invalid rows.
        has_header: If false, the columns of a CSV or xlsx file are named "1", "2", and so on.

    Returns:
        The columns as text.

    Raises:
        ValueError: A source cannot be read. The message names the file, the line and the cause.
    """
    if len(set(map(normalize_name, required))) < len(required):
        raise ValueError(f"the columns to read must differ, got {', '.join(map(repr, required))}")
    options = options or TableOptions()
    request = ReadRequest(required, optional, options.encoding, options.skip_invalid_rows, has_header)
    table = Table([_read_source(item, request) for item in list_sources(source)], options.skip_invalid_rows)
    if has_header:
        table.drop_repeated_headers(required)
    if not len(table):
        raise ValueError(f"{table.name} has no rows below its header")
    return table


def list_sources(source: Source) -> list[Path | pd.DataFrame]:
    """Return `source` as a list, in which each path is a ``Path`` with ``~`` expanded."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items:
        raise ValueError("the list of files to read is empty")
    return [Path(item).expanduser() if isinstance(item, str | os.PathLike) else item for item in items]


def _read_source(source: Path | pd.DataFrame, request: ReadRequest) -> RawTable:
    if isinstance(source, Path):
        return read_file(source, request)
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise ValueError(f"a table must be a path, a DataFrame or a list of these, got {type(source).__name__}")
    return read_frame(source, request)


def _make_natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a sort key in which runs of digits compare as numbers, so that "d2" comes before "d10"."""
    runs = re.split(r"([0-9]+)", name.casefold())
    return [(len(run.lstrip("0")), run.lstrip("0")) if index % 2 else run for index, run in enumerate(runs)], name


def escape_cell(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula, or that reading would alter."""
    return f"'{cell}" if _NEEDS_ESCAPE.search(cell) else cell


def _unescape_cell(cell: str) -> str:
    """Invert `escape_cell`, or else strip the whitespace around `cell`."""
    if cell.startswith("'") and _NEEDS_ESCAPE.search(cell[1:]):
        return cell[1:]
    quoted = _QUOTED_AFTER_SPACE.fullmatch(cell)
    return (quoted[1] if quoted else cell).strip(WHITESPACE)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a UTF-8 CSV file with no index, exact floats, empty cells for NaN, and text escaped by `escape_cell`.

    Args:
        table: The data.
        path: The output file, which is overwritten.
    """
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(escape_cell(str(name)) for name in table.columns)
    columns = [_format_column(table.iloc[:, position]) for position in range(table.shape[1])]
    with Path(path).open("wb") as file:
        file.write(header.getvalue().encode())
        rows = pa.table(columns, names=[str(position) for position in range(len(columns))])
        arrow_csv.write_csv(rows, file, arrow_csv.WriteOptions(include_header=False))


def _format_column(series: pd.Series) -> pa.Array:
    if series.dtype.kind in "biufM":
        return pa.array(series)
    if series.dtype == object:  # factorizing would merge 1, 1.0 and True
        return pa.array(series.map(_format_value, na_action="ignore").astype("string"))
    codes, values = series.factorize()
    texts = [_format_value(value) for value in values]
    return pa.array(texts, pa.large_string()).take(pa.array(codes, mask=codes < 0))


def _format_value(value: object) -> str:
    """Escape `value` unless it is a number, as in a mixed column of swept values."""
    return str(value) if isinstance(value, int | float | np.number) else escape_cell(str(value))
