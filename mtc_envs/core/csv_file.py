"""The cells of a delimited text file: any usual separator, a title above the header, blank rows, gzip.

PyArrow parses the rows. It does not report line numbers, so an error scans the file again with Python's reader.
"""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

MAX_ROWS = 50_000_000
MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 10_000
MAX_TITLE_LINES = 100
WHITESPACE = " \t\r\n\xa0"
UNDECODABLE = "\ufffd"  # the replacement character
ENCODING_HINT = "set encoding (--encoding) to the file's, such as cp1252 or utf-16"
SKIP_HINT = "skip_invalid_rows (--skip-invalid-rows) drops such rows"

_SEPARATORS = "\t;|,"  # the comma is last, since it is also a decimal mark
_MAX_CELL_LENGTH = 2**17  # the limit of Python's reader
_BLOCK_BYTES = 2**22
_DECORATION = re.compile(rf'[-+=|,;"{WHITESPACE}]*|\s*\(\d+ rows?\)\s*')  # a blank row, a rule, or psql's footer


def normalize_name(name: object) -> str:
    """Return the key by which a column's name is matched."""
    return str(name).strip(WHITESPACE + "\"'\ufeff").casefold()


def find_missing_columns(header: Sequence[object], required: Sequence[str]) -> list[str]:
    keys = set(map(normalize_name, header))
    return [name for name in required if normalize_name(name) not in keys]


def describe_missing_columns(header: Sequence[object], required: Sequence[str]) -> str:
    missing = find_missing_columns(header, required)
    found = ", ".join(f"{str(name)!r:.60}" for name in header[:20]) + (", …" if len(header) > 20 else "")
    return f"has no column {' or '.join(map(repr, missing))}; it has {found or 'none'}"


def open_text(path: Path, encoding: str) -> TextIO:
    """Open a file that may be gzipped. Undecodable bytes are read as `UNDECODABLE`."""
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(io.BufferedReader(_open_binary(path)), encoding, "replace", newline="")


def validate_text_size(path: Path) -> None:
    """Raise ``ValueError`` if the text of a file exceeds a limit, after decompression."""
    size, line_count = path.stat().st_size, 0
    if size <= MAX_BYTES and (size > MAX_ROWS or path.suffix.lower() == ".gz"):
        size = 0
        with _open_binary(path) as file:
            while size <= MAX_BYTES and (block := file.read(_BLOCK_BYTES)):
                size += len(block)
                line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                if line_count > MAX_ROWS + MAX_TITLE_LINES + 1:
                    raise ValueError(f"{path} has too many lines; the limit is {MAX_ROWS:,} rows")
                if len(block) == _BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
                    raise ValueError(f"{path} has a line that exceeds the limit of {_BLOCK_BYTES // 2**20} MiB")
    if size > MAX_BYTES:
        raise ValueError(f"{path} exceeds the limit of {MAX_BYTES / 2**30:g} GiB of uncompressed text")


@dataclass
class CsvFile:
    """A file whose header has been found. Its rows are the non-blank records below the header."""

    path: Path
    encoding: str
    header: list[str]
    header_line: int  # 0 if the file has none
    separator: str
    skip_invalid_rows: bool = False
    skipped_row_count: int = 0

    @classmethod
    def find_header(cls, path: Path, encoding: str, required: Sequence[str], has_header: bool) -> Self:
        """Find the first line that names all `required` columns. Without a header, the names are 1, 2, …"""
        with open_text(path, encoding) as file:
            lines = [file.readline(_MAX_CELL_LENGTH) for _ in range(MAX_TITLE_LINES + 1)]
        numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip(WHITESPACE)]
        if not numbered:
            raise ValueError(f"{path} is empty")

        def make_candidate(number: int, line: str, separator: str) -> Any:
            cells = next(csv.reader([line], delimiter=separator))
            names = cells if has_header else [str(position + 1) for position in range(len(cells))]
            return cls(path, encoding, names, number * has_header, separator)

        # A title is words between spaces, so a space is the separator only if no other one fits.
        trials = [*itertools.product(numbered, _SEPARATORS), *itertools.product(numbered, " ")]
        if not has_header:
            trials = list(itertools.product(numbered, _SEPARATORS + " "))
        candidates = [make_candidate(*line, separator) for line, separator in trials]
        best = min(candidates, key=lambda candidate: len(find_missing_columns(candidate.header, required)))
        if not find_missing_columns(best.header, required):
            if len(best.header) > MAX_COLUMNS:
                raise ValueError(f"{path} has {len(best.header):,} columns; the limit is {MAX_COLUMNS:,}")
            return best
        if UNDECODABLE in numbered[0][1] or "\0" in numbered[0][1]:
            raise ValueError(f"{path} is not {encoding} text: {ENCODING_HINT}")
        best = min(
            candidates[: len(numbered) * len(_SEPARATORS)],
            key=lambda candidate: (len(find_missing_columns(candidate.header, required)), len(candidate.header) < 2),
        )
        subject = f"{path}, line {best.header_line}: the header" if has_header else f"{path}, read with no header,"
        may_be_data = has_header and any(re.match(r"\s*\d", name) for name in best.header)
        hint = "; if the file has no header, set header to false (--no-header)" if may_be_data else ""
        raise ValueError(f"{subject} {describe_missing_columns(best.header, required)}{hint}")

    @functools.cached_property
    def width(self) -> int:
        """The number of cells in a row: the header's, unless only the header or only the rows end in a separator."""
        records = (cells for _, cells in itertools.islice(self._iter_records(), 1))
        if self.skip_invalid_rows:  # the first row may be an invalid one
            sample = sorted((cells for _, cells in itertools.islice(self._iter_records(), 25)), key=len)
            records = (cells for cells in sample[len(sample) // 2 :])
        row = next(records, self.header)
        shorter, longer = sorted([self.header, row], key=len)
        has_trailing_separator = len(longer) == len(shorter) + 1 and not longer[-1].strip(WHITESPACE)
        return len(row) if has_trailing_separator or not self.header_line else len(self.header)

    def read_columns(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        """Return the text of the columns at `positions`. Other columns need not be decodable."""
        columns: list[list[pa.Array]] = [[] for _ in positions]
        has_multiline_cell = False
        if max(positions) >= self.width:
            raise ValueError(f"{self.path}: column {self.header[max(positions)]!r} is missing from the rows")
        try:
            for batch in self._iter_batches():
                batch = batch.filter(is_filled) if not (is_filled := _mask_filled_rows(batch)).all() else batch
                if self.header_line and self.width > len(self.header):
                    is_too_long = _mask_filled_rows(batch.select([self.width - 1]))
                    if is_too_long.any() and not self.skip_invalid_rows:
                        self._raise_parse_error("a row has a cell beyond the header")
                    batch, self.skipped_row_count = (
                        batch.filter(~is_too_long),
                        self.skipped_row_count + is_too_long.sum(),
                    )
                has_multiline_cell = has_multiline_cell or any(map(_has_line_break, batch.columns))
                for chunks, position in zip(columns, positions, strict=True):
                    chunks.append(_copy_as_valid_text(batch.column(position)))
        except pa.ArrowInvalid as error:
            self._raise_parse_error(error)
        if has_multiline_cell:  # PyArrow accepts an unclosed quote, which consumes all rows below it
            self.find_line(MAX_ROWS, strict=True)
        return [pa.chunked_array(chunks, pa.string()) for chunks in columns]

    def find_line(self, row: int, strict: bool = False) -> int | None:
        """Return the line on which `row` begins, or None past the last. An earlier malformed row is an error."""
        return next(itertools.islice(self._iter_row_lines(strict), row, None), None)

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        names = [str(position) for position in range(self.width)]
        with _open_binary(self.path) as file:
            yield from arrow_csv.open_csv(
                file,
                arrow_csv.ReadOptions(
                    skip_rows=self.header_line, column_names=names, use_threads=False, encoding=self.encoding
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=self._handle_invalid_row
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )

    def _handle_invalid_row(self, row: arrow_csv.InvalidRow) -> str:
        if _DECORATION.fullmatch(row.text):
            return "skip"
        self.skipped_row_count += 1
        is_multiline = "\n" in row.text  # an unclosed quote: skipping it would drop valid rows uncounted
        return "skip" if self.skip_invalid_rows and not is_multiline else "error"

    def _raise_parse_error(self, error: object) -> NoReturn:
        self.find_line(MAX_ROWS, strict=self.skip_invalid_rows)
        if self.find_line(0) is None:
            raise ValueError(f"{self.path} has no rows below its header") from None
        raise ValueError(f"{self.path} cannot be read: {error}") from None

    def _iter_row_lines(self, strict: bool) -> Iterator[int]:
        has_extra_cell = self.header_line and self.width > len(self.header)
        for line, cells in self._iter_records(strict):
            text = self.separator.join(cells)
            if len(cells) == self.width and not (has_extra_cell and cells[-1].strip(WHITESPACE)):
                yield line
            elif not (self.skip_invalid_rows or _DECORATION.fullmatch(text)):
                is_like_header = len(cells) == len(self.header) or not self.header_line
                model, count = ("first row", self.width) if is_like_header else ("header", len(self.header))
                raise ValueError(
                    f"{self.path}, line {line}: the {model} has {count} cells, but this row has {len(cells)}: "
                    f"{text!r:.80}; {SKIP_HINT}"
                )

    def _iter_records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        with open_text(self.path, self.encoding) as file:
            reader = csv.reader(itertools.islice(file, self.header_line, None), delimiter=self.separator, strict=strict)
            line = self.header_line + 1
            try:
                for cells in reader:
                    if "".join(cells).strip(WHITESPACE):
                        yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error:
                raise ValueError(
                    f"{self.path}, line {line}: a quote is not closed or a cell exceeds {_MAX_CELL_LENGTH:,} characters"
                ) from None


def _open_binary(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _mask_filled_rows(batch: pa.RecordBatch) -> np.ndarray:
    """Return which rows have a cell that is not blank."""
    is_filled = np.zeros(len(batch), bool)
    for column in batch.columns:
        is_filled |= compute.binary_length(compute.ascii_trim(column, WHITESPACE)).to_numpy() > 0
        if is_filled.all():
            break
    return is_filled


def _copy_as_valid_text(column: pa.Array) -> pa.Array:
    """Return a copy without the parser's spare capacity, in which undecodable bytes are `UNDECODABLE`."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return pa.array([cell.decode(errors="replace") for cell in column.view(pa.binary()).to_pylist()], pa.string())
    return pa.concat_arrays([column])


def _has_line_break(column: pa.Array) -> bool:
    text = bytes(column.buffers()[2] or b"")
    return b"\n" in text or b"\r" in text
