"""Each kind of file as a grid of text. The names that a study asks for show where its header is."""

import csv
import io
import itertools
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fedsurv.arrays import Ints
from fedsurv.errors import InputError, some_of
from fedsurv.reading.names import plain

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 4 * 2**30, 20_000_000, 120_000
HEADER_SEARCH_ROWS = 100
DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
STATISTICS_FORMATS = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    header_row: int
    columns: list[Any]  # Arrow arrays of any type
    rows: Ints  # each row's number, as a spreadsheet shows it
    delimiter: str = ""
    labels: dict[int, dict[float, str]] = field(default_factory=dict)  # by column, what its codes stand for


def read_grid(path: Path, wanted: Iterable[str], sheet: str | None = None) -> Grid:
    names, suffix = {plain(name) for name in wanted}, path.suffix.lower()
    try:
        _check_size(path, bytes_=path.stat().st_size)
        if suffix == ".xlsx":
            return _read_workbook(path, names, sheet)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix in STATISTICS_FORMATS:
            return _read_statistics_file(path, STATISTICS_FORMATS[suffix])
        return _read_text(path, names)
    except InputError:
        raise
    except Exception as error:  # each library has its own kinds
        reason = (
            getattr(error, "strerror", None) or f"it cannot be read as a {suffix or 'text'} file ({error})"
        )
        raise InputError(f"{path}: {reason}") from error


def _check_size(path: Path, *, bytes_: int = 0, rows: int = 0, columns: int = 0) -> None:
    for size, limit, unit in (
        (bytes_, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if size > limit:
            raise InputError(f"{path} has {size:,} {unit}, and the limit is {limit:,}")


def _matches(row: Sequence[object], names: set[str]) -> int:
    return len(names.intersection(plain(str(cell)) for cell in row))


def _read_text(path: Path, names: set[str]) -> Grid:
    from charset_normalizer import from_path

    # The first encoding that fits wins. The library's own ranking can take good UTF-8 for Windows-1252.
    fitting = from_path(path, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False)
    text = str(min(fitting, key=lambda match: ENCODINGS.index(match.encoding), default=""))
    if not text.strip() or "\0" in text[:1000]:
        raise InputError(f"{path} is empty, or is not text in UTF-8, UTF-16 or Windows-1252")
    _check_size(path, rows=text.count("\n") - HEADER_SEARCH_ROWS)
    delimiter, header_row, header, offset = _find_header(text, names)
    _check_size(path, columns=len(header))
    body = text[offset:].encode()
    blank: list[arrow_csv.InvalidRow] = []
    ragged: list[arrow_csv.InvalidRow] = []
    del fitting, text

    def odd_row(row: arrow_csv.InvalidRow) -> str:
        (ragged if row.text.strip(f' \t"\x1a{delimiter}') else blank).append(row)
        return "skip"

    positions = [str(position) for position in range(len(header))]
    table = arrow_csv.read_csv(
        pa.BufferReader(body or b"\n"),
        arrow_csv.ReadOptions(column_names=positions, use_threads=False, block_size=1 << 26),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=odd_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    if ragged and _matches(header, names):
        others = f", as do {len(ragged) - 1:,} later rows" if len(ragged) > 1 else ""
        raise InputError(
            f"{path}, row {header_row + ragged[0].number}: it has {ragged[0].actual_columns} cells"
            f"{others}, but the header has {len(header)}. "
            f"Look for an unquoted {delimiter!r}, an unclosed quote or a footer."
        )
    skipped = [row.number - 1 for row in blank + ragged]
    rows = header_row + 1 + np.delete(np.arange(len(table) + len(skipped)), skipped)
    if b'"' in body and body.count(b"\n") > len(table) + len(skipped) - 1 and len(header) > 2:
        # An unclosed quote swallows the rows after it, and can leave every row its right width.
        a_whole_row = f"\\n([^\\n{delimiter}]*[{delimiter}]){{{min(len(header) - 1, 1000)}}}"
        for column in table.columns:
            for row in np.flatnonzero(pc.match_substring_regex(column, a_whole_row))[:1]:
                raise InputError(
                    f"{path}, row {rows[row]}: a quote is not closed, so later rows ran into one cell"
                )
    return Grid(header, header_row, table.columns, rows, delimiter)


def _find_header(text: str, names: set[str]) -> tuple[str, int, list[str], int]:
    """The delimiter and row that give most of the names, the row's cells, and where the next starts."""
    lines = list(itertools.islice(io.StringIO(text[: 1 << 23], newline=""), HEADER_SEARCH_ROWS))
    candidates = []
    for delimiter in (each for each in DELIMITERS if each == "," or any(each in line for line in lines)):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for number, row in enumerate(reader, start=1):
                # Without names to look for, the header is the first of the widest rows.
                fit = _matches(row, names), sum(bool(cell.strip()) for cell in row)
                candidates.append((fit, (delimiter, number, row, sum(map(len, lines[: reader.line_num])))))
                if len(row) > MAX_COLUMNS // 100 and fit[0]:
                    break
        except csv.Error:  # under a wrong delimiter, a wide row is one overlong cell
            continue
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _read_workbook(path: Path, names: set[str], sheet: str | None) -> Grid:
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(path) as archive:
        _check_size(path, bytes_=sum(member.file_size for member in archive.infolist()))
    book = CalamineWorkbook.from_path(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet {sheet!r}, but {some_of(book.sheet_names)}")
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False)
        for name in ([sheet] if sheet else book.sheet_names)
    }
    fits = {
        name: [
            (_matches(row, names), sum(cell != "" for cell in row))
            for row in each.to_python(False, HEADER_SEARCH_ROWS)
        ]
        for name, each in sheets.items()
    }
    most = max(fit[0] for own in fits.values() for fit in own or [(0, 0)])
    best = [name for name, own in fits.items() if own and max(own)[0] == most]
    if not best:
        raise InputError(f"{path} is empty")
    if len(best) > 1 and most:
        raise InputError(
            f"{path}: the sheets {some_of(best)} all fit the study; set `sheet` in a mapping file"
        )
    at = fits[best[0]].index(max(fits[best[0]]))
    header, *rows = ([_cell_text(cell) for cell in row] for row in sheets[best[0]].to_python(False)[at:])
    columns = [pa.array([row[position] for row in rows], pa.string()) for position in range(len(header))]
    return Grid(header, at + 1, columns, at + 2 + np.arange(len(rows)))


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else str(cell)


def _read_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        _check_size(path, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        table = file.read()
    return Grid(table.column_names, 0, table.columns, 1 + np.arange(len(table)))


def _read_statistics_file(path: Path, kind: str) -> Grid:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    meta = read(str(path), metadataonly=True)[1]
    _check_size(path, rows=meta.number_rows or 0, columns=meta.number_columns)
    frame, meta = read(str(path))
    columns = [pa.array(frame[name], from_pandas=True) for name in frame]
    # Single precision, or 0.7 would come back as 0.699999988.
    columns = [
        pc.cast(column, pa.float32()) if meta.readstat_variable_types[name] == "float" else column
        for name, column in zip(frame, columns, strict=True)
    ]
    labels = {position: meta.variable_value_labels.get(name, {}) for position, name in enumerate(frame)}
    return Grid(list(frame), 0, columns, 1 + np.arange(len(frame)), labels=labels)
