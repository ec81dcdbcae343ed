"""Text files, with whichever encoding and delimiter they were saved in."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fedsurv.errors import InputError
from fedsurv.tables.grid import (
    HEADER_SEARCH_ROWS,
    MAX_COLUMNS,
    ROW_NAMES,
    Grid,
    check_size,
    header_fit,
    matches,
)

DELIMITERS = ",;\t| "
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@dataclass(frozen=True)
class _Header:
    delimiter: str
    row: int
    cells: list[str]
    quoted: bool
    end: int  # the position in the text at which the next row starts


def decode(path: Path, content: bytes) -> str:
    from charset_normalizer import from_bytes

    # The first encoding that fits wins. The library's own ranking can take good UTF-8 for Windows-1252.
    fitting = from_bytes(content, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False)
    text = str(min(fitting, key=lambda match: ENCODINGS.index(match.encoding), default=""))
    if not text or text.isspace():
        raise InputError(f"{path} is empty, or is not text in UTF-8, UTF-16 or Windows-1252")
    if "\0" in text[:1000]:
        raise InputError(f"{path} holds NUL bytes: it is no text, or is UTF-16 without a byte order mark")
    return text


def read_delimited(path: Path, text: str, names: set[str]) -> Grid:
    check_size(path, rows=text.count("\n") - HEADER_SEARCH_ROWS)
    rows_above = 0
    if text.startswith(("!Series_", "!Sample_")):
        text, rows_above = _series_matrix(path, text, names)
    # A blank line is no row. Arrow would read it as a row of empty cells, unless it holds a space.
    text = re.sub("\n(?=[\r\n])", "\n ", text)
    if "\r" in text:
        text = re.sub("\r(?=\r)", "\r ", text)
    header = _find_header(text, names)
    check_size(path, columns=len(header.cells))
    header_row = rows_above + header.row
    text = text[header.end :]
    if header.delimiter == " ":
        # R's write.table does not quote a date with a time of day.
        text = re.sub(r" (?<=\d{4}-\d\d-\d\d )(?=\d\d:\d\d)", "T", text)
    row_names = _may_have_row_names(text, header)
    if row_names or header.delimiter == " ":
        text = text.replace('\\"', '""')  # write.table's way to escape a quote
    body = text.encode()
    del text

    table, blank, ragged = _parse(body, header.delimiter, len(header.cells) + row_names)
    if row_names and (len(ragged) >= len(table) or not _has_row_names(table, header)):
        row_names = False
        table, blank, ragged = _parse(body, header.delimiter, len(header.cells))
    if ragged and matches(header.cells, names):
        others = f", as do {len(ragged) - 1:,} later rows" if len(ragged) > 1 else ""
        raise InputError(
            f"{path}, row {header_row + ragged[0].number}: it has {ragged[0].actual_columns} cells"
            f"{others}, but the header has {len(header.cells)}{' and each row a name' * row_names}. "
            f"Look for an unquoted {header.delimiter!r}, an unclosed quote or a footer."
        )
    skipped = [row.number - 1 for row in blank + ragged]
    rows = header_row + 1 + np.delete(np.arange(len(table) + len(skipped)), skipped)
    grid = Grid([ROW_NAMES] * row_names + header.cells, header_row, table.columns, rows, header.delimiter)
    if b'"' in body:
        _refuse_unclosed_quotes(path, grid, body)
    return grid


def _series_matrix(path: Path, text: str, names: set[str]) -> tuple[str, int]:
    """The table within a GEO series matrix, and the number of lines above it."""
    description, begins, rest = text.partition("!series_matrix_table_begin")
    table, ends, _ = rest.partition("!series_matrix_table_end")
    if not (begins and ends):
        raise InputError(f"{path} is a GEO series matrix that is cut short: its table does not end")
    header, _, rows = table.strip().partition("\n")
    if not rows:
        raise InputError(f"{path} is a GEO series matrix without values; see the series' supplementary files")
    if not matches(header.replace('"', "").split("\t"), names):
        raise InputError(
            f"{path} is a GEO series matrix. Give it as --matrix, "
            "beside a table whose ids are its GSM accessions"
        )
    return table, description.count("\n")


def _find_header(text: str, names: set[str]) -> _Header:
    """The delimiter and row that give most of the names."""
    lines = list(itertools.islice(io.StringIO(text[: 1 << 23], newline=""), HEADER_SEARCH_ROWS))
    candidates = []
    for delimiter in (each for each in DELIMITERS if each == "," or any(each in line for line in lines)):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        start = 0
        try:
            for number, row in enumerate(reader, start=1):
                found, width = header_fit(row, names)
                end = sum(map(len, lines[: reader.line_num]))
                quoted = text.startswith('"', start)
                start = end
                # Any sentence has spaces, so they separate cells only where nothing else does as well.
                if delimiter != " " or found > 1 or (found and quoted):
                    fit = found, delimiter != " ", width, -number
                    candidates.append((fit, _Header(delimiter, number, row, quoted, end)))
                if len(row) > MAX_COLUMNS // 100 and found:
                    break
        except csv.Error:  # under a wrong delimiter, a wide row is one overlong cell
            continue
    if not candidates:
        raise ValueError("its first row has a cell that is too long, or a quote that is not closed")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _may_have_row_names(body: str, header: _Header) -> bool:
    """R's write.table starts each row with a name, for which the header has no cell."""
    start = body[: 1 << 22].lstrip(" \r\n")
    for cells in (start, start.replace('\\"', '""')):
        try:
            first = next(csv.reader(io.StringIO(cells, newline=""), delimiter=header.delimiter), [])
        except csv.Error:
            continue
        if len(first) == len(header.cells) + 1:
            # Without R's quotes, one cell more may as well come from a decimal comma or a remark.
            as_r_quotes = header.quoted and start.startswith('"')
            return as_r_quotes or header.delimiter == "\t" or (header.delimiter == " " and first[0] == "1")
    return False


def _has_row_names(table: Any, header: _Header) -> bool:
    """Names differ. And empty cells at the end show that it is the last column that the header lacks."""
    distinct = pc.count_distinct(table.columns[0]).as_py() == len(table)
    filled = np.asarray(pc.not_equal(pc.utf8_trim_whitespace(table.columns[-1]), ""))
    return bool(distinct and (filled.any() if header.quoted else filled.all()))


def _parse(body: bytes, delimiter: str, width: int) -> tuple[Any, list[Any], list[Any]]:
    """The rows of the right width as an Arrow table, then the blank rows and the others."""
    blank: list[arrow_csv.InvalidRow] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def odd_row(row: arrow_csv.InvalidRow) -> str:
        (ragged if row.text.strip(f' \t"\x1a{delimiter}') else blank).append(row)
        return "skip"

    positions = [str(position) for position in range(width)]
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
    return table, blank, ragged


def _refuse_unclosed_quotes(path: Path, grid: Grid, body: bytes) -> None:
    """An unclosed quote swallows the rows after it, and can leave every row its right width."""
    if not len(grid.rows) or len(grid.header) <= 2:
        return
    lines = (body.count(b"\n") or body.count(b"\r")) + (not body.endswith((b"\n", b"\r")))
    if lines <= grid.rows[-1] - grid.header_row:
        return
    mark = grid.delimiter
    cells = f"([^\\r\\n{mark}]*[{mark}]){{{min(len(grid.header) - 1, 1000)}}}"
    for column in grid.columns:
        holds_a_row = np.asarray(pc.match_substring_regex(column, f"[\\r\\n]{cells}"))
        if mark == " ":  # any remark has as many spaces as a row, but few have quotes
            holds_a_row = holds_a_row & np.asarray(pc.match_substring_regex(column, '"|[\\r\\n]$'))
        # Or it ran on to a quoted cell of the next row, whose closing quote it then keeps.
        ends_in_a_quote = np.asarray(pc.match_substring_regex(column, '^[^"]*[\\r\\n][^"]*"$'))
        as_wide_as_a_row = np.asarray(pc.count_substring(column, mark)) >= len(grid.header) - 1
        ran_on = holds_a_row | (ends_in_a_quote & as_wide_as_a_row)
        for row in np.flatnonzero(ran_on)[:1]:
            raise InputError(
                f"{path}, row {grid.rows[row]}: a quote is not closed, so later rows ran into one cell"
            )
