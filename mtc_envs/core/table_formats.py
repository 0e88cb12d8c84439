"""Reading the requested columns, as text, from each type of source. A file's type is given by its extension."""

import contextlib
import itertools
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from mtc_envs.core.csv_file import (
    ENCODING_HINT,
    MAX_BYTES,
    MAX_ROWS,
    MAX_TITLE_LINES,
    SKIP_HINT,
    UNDECODABLE,
    CsvFile,
    describe_missing_columns,
    find_missing_columns,
    normalize_name,
    open_text,
    validate_text_size,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_WORKBOOK_BYTES = 2**30

_MAX_SHEET_ROWS = 2**20  # Excel's limit
_SAMPLED_RECORDS = 1000  # the names of a JSON Lines file's fields come from these


class ReadRequest(NamedTuple):
    """What to read from a source."""

    required: Sequence[str]
    optional: Sequence[str]
    encoding: str
    skip_invalid_rows: bool
    has_header: bool


class RawTable(NamedTuple):
    """The requested columns that one source has."""

    name: str
    columns: dict[str, pa.ChunkedArray]
    locate_row: Callable[[int], str]  # a row's index → its location in the source, such as "line 3"
    skipped_row_count: int = 0


def read_file(path: Path, request: ReadRequest) -> RawTable:
    """Read a file, or raise a ``ValueError`` that names it."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    readers = {".parquet": _read_parquet, ".xlsx": _read_workbook}
    readers |= dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json_lines)
    try:
        if not path.is_file():
            raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        if suffix in (".xls", ".ods", ".zip", ".xz", ".bz2", ".zst"):
            raise ValueError(f"{path}: {suffix} is not supported; use CSV, JSON Lines, .gz, .parquet or .xlsx")
        return readers.get(suffix, _read_csv)(path, request)
    except UnicodeError:
        raise ValueError(f"{path} is not {request.encoding} text: {ENCODING_HINT}") from None
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_frame(frame: pd.DataFrame, request: ReadRequest) -> RawTable:
    """Read a DataFrame. A named index counts as a column."""
    name = "the DataFrame"
    _validate_row_count(name, len(frame))
    if find_missing_columns(list(frame), request.required) and any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.dropna(how="all")
    positions = _find_positions(name, list(frame), request)
    columns = {column: _convert_series(frame.iloc[:, position]) for column, position in positions.items()}
    return RawTable(name, columns, lambda row: f"row {frame.index[row]}")


def _read_csv(path: Path, request: ReadRequest) -> RawTable:
    validate_text_size(path)
    file = CsvFile.find_header(path, request.encoding, request.required, request.has_header)
    file.skip_invalid_rows = request.skip_invalid_rows
    positions = _find_positions(f"{path}, line {file.header_line}: the header", file.header, request)
    columns = dict(zip(positions, file.read_columns(list(positions.values())), strict=True))
    return RawTable(str(path), columns, lambda row: f"line {file.find_line(row)}", int(file.skipped_row_count))


def _read_parquet(path: Path, request: ReadRequest) -> RawTable:
    from pyarrow import parquet

    with path.open("rb") as stream:
        file = parquet.ParquetFile(stream)
        _validate_row_count(str(path), file.metadata.num_rows)
        header = _flatten_structs(file.schema_arrow.empty_table()).column_names
        fields = {column: header[index] for column, index in _find_positions(str(path), header, request).items()}
        chunks: dict[str, list[pa.Array]] = {column: [] for column in fields}
        size = 0
        for batch in file.iter_batches(2**12, columns=list(fields.values()), use_threads=False):
            table = _flatten_structs(pa.table(batch))
            for column, field in fields.items():
                chunks[column] += _convert_array(table[field]).chunks
                size += chunks[column][-1].nbytes
            if size > MAX_BYTES:
                raise ValueError(f"{path} exceeds the limit of {MAX_BYTES / 2**30:g} GiB of uncompressed text")
    columns = {column: pa.chunked_array(arrays, pa.string()) for column, arrays in chunks.items()}
    return RawTable(str(path), columns, lambda row: f"row {row + 1}")


def _read_json_lines(path: Path, request: ReadRequest) -> RawTable:
    import duckdb

    validate_text_size(path)
    pointers: dict[str, str] = {}
    with open_text(path, request.encoding) as file:
        for line in itertools.islice(file, _SAMPLED_RECORDS):
            with contextlib.suppress(ValueError, RecursionError):
                pointers |= _list_json_fields(record) if isinstance(record := json.loads(line), dict) else ()
            if not pointers and (UNDECODABLE in line or "\0" in line):
                raise UnicodeError
    if not pointers:
        raise ValueError(f"{path} is not JSON Lines: each line must be one JSON object")
    header = list(pointers)
    fields = {column: pointers[header[index]] for column, index in _find_positions(str(path), header, request).items()}
    query = """SELECT number, try(json_extract_string(line, ?)) AS cells FROM lines WHERE regexp_matches(line, '\\S')"""
    parts, first_line = [], 1
    with open_text(path, request.encoding) as file, duckdb.connect(config={"threads": 1}) as connection:
        while lines := file.readlines(2**24):
            numbers = pa.arange(first_line, first_line + len(lines))
            connection.register("lines", pa.table({"number": numbers, "line": pa.array(lines, pa.string())}))
            parts.append(connection.sql(query, params=[list(fields.values())]).to_arrow_table())
            first_line += len(lines)
    records = pa.concat_tables(parts)
    valid_records = records.drop_null() if (skipped_count := records["cells"].null_count) else records
    if skipped_count and not request.skip_invalid_rows:
        number = records["number"][compute.index(records["cells"].is_null(), True).as_py()]
        raise ValueError(f"{path}, line {number}: the line is not valid JSON; {SKIP_HINT}")
    cells, line_numbers = valid_records["cells"], valid_records["number"]
    columns = {column: _convert_array(compute.list_element(cells, index)) for index, column in enumerate(fields)}
    return RawTable(str(path), columns, lambda row: f"line {line_numbers[row]}", skipped_count)


def _read_workbook(path: Path, request: ReadRequest) -> RawTable:
    """Read the sheet that has the required columns. Raise a ``ValueError`` if several have them and data."""

    def get_names(cells: Sequence[object]) -> Sequence[object]:
        return cells if request.has_header else range(1, len(cells) + 1)

    def is_header(number: int, cells: Sequence[object]) -> bool:
        return number <= MAX_TITLE_LINES + 1 and not find_missing_columns(get_names(cells), request.required)

    header: Sequence[object] = ()
    with contextlib.closing(_iter_workbook_rows(path)) as rows:
        for sheet, number, cells in rows:  # noqa: B007 (the header's sheet is used below)
            if is_header(number, cells):
                header = get_names(cells)
                break
            header = header if len(header) > 1 else get_names(cells)
        positions = _find_positions(str(path), header, request)
        texts: dict[str, list[str]] = {column: [] for column in positions}
        numbers, other_sheet = [], None
        body = rows if request.has_header else itertools.chain([(sheet, number, cells)], rows)
        for row_sheet, row_number, row in body:
            if row_sheet == sheet:
                numbers.append(row_number)
                for column, position in positions.items():
                    texts[column].append("" if position >= len(row) or row[position] is None else str(row[position]))
            elif row_sheet == other_sheet or (is_header(row_number, row) and not request.has_header):
                cause = "the required columns" if request.has_header else "no header, and enough columns"
                raise ValueError(
                    f"{path} has {cause} in both sheets {sheet!r} and {row_sheet!r}: "
                    "save each sheet that should be read as a file of its own"
                )
            elif is_header(row_number, row):
                other_sheet = row_sheet
    columns = {column: pa.chunked_array([values], pa.string()) for column, values in texts.items()}
    return RawTable(str(path), columns, lambda row: f"row {numbers[row]}")


def _iter_workbook_rows(path: Path) -> Any:
    """Yield the sheet's name, the row number and the cells of each row that is not blank."""
    import openpyxl

    try:
        with path.open("rb") as file:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"it exceeds the limit of {MAX_WORKBOOK_BYTES / 2**30:g} GiB after decompression")
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers record wrong ones
                for number, cells in enumerate(itertools.islice(sheet.values, _MAX_SHEET_ROWS), 1):
                    if any(cell is not None and str(cell).strip() for cell in cells):
                        yield sheet.title, number, cells
    except Exception as error:  # a damaged workbook raises the errors of zipfile, zlib, the XML parser or openpyxl
        raise ValueError(f"{path} cannot be read as an Excel workbook: {error}") from None


def _find_positions(subject: str, header: Sequence[object], request: ReadRequest) -> dict[str, int]:
    """Return the position of each requested column that is present. Among several matches, the exact name wins."""
    if find_missing_columns(header, request.required):
        raise ValueError(f"{subject} {describe_missing_columns(header, request.required)}")
    positions = {}
    for column in [*request.required, *request.optional]:
        matches = [index for index, name in enumerate(header) if normalize_name(name) == normalize_name(column)]
        matches = [index for index in matches if header[index] == column] or matches
        if len(matches) > 1:
            raise ValueError(f"{subject} has {len(matches)} columns named {column!r}")
        if matches:
            positions[column] = matches[0]
    return positions


def _validate_row_count(name: str, row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise ValueError(f"{name} has {row_count:,} rows; the limit is {MAX_ROWS:,}")


def _list_json_fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the JSON pointer of each scalar in `value`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _list_json_fields(item, (*path, str(key)))
    else:
        yield ".".join(path), "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def _flatten_structs(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _convert_series(series: pd.Series) -> pa.ChunkedArray:
    array = pa.array(series if series.dtype.kind in "iufmM" else series.astype("string"))
    batches = pa.table([array], names=["cell"]).to_batches(2**18)
    return pa.chunked_array([_convert_array(batch["cell"]) for batch in batches], pa.string())


def _convert_array(array: Any) -> Any:
    """Return a typed column as the text that a CSV file would contain, so that all sources are validated alike."""
    if pa.types.is_duration(array.type):
        array = compute.divide(array.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False), 1e9)
    elif pa.types.is_timestamp(array.type) and array.type.tz:
        naive = array.cast(pa.timestamp(array.type.unit)).cast(pa.string())
        array = compute.binary_join_element_wise(naive, "Z", "")
    return array.cast(pa.string()).fill_null("")
