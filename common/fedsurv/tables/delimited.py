"""Text files, with whichever encoding and delimiter they were saved in."""

import csv
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fedsurv.errors import InputError
from fedsurv.tables.grid import HEADER_SEARCH_ROWS, MAX_COLUMNS, Grid, check_size, matches

DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_delimited(path: Path, names: set[str]) -> Grid:
    from charset_normalizer import from_path

    # The first encoding that fits wins. The library's own ranking can take good UTF-8 for Windows-1252.
    fitting = from_path(path, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False)
    text = str(min(fitting, key=lambda match: ENCODINGS.index(match.encoding), default=""))
    if not text.strip() or "\0" in text[:1000]:
        raise InputError(f"{path} is empty, or is not text in UTF-8, UTF-16 or Windows-1252")
    check_size(path, rows=text.count("\n") - HEADER_SEARCH_ROWS)
    # A blank line is no row. Arrow would read it as a row of empty cells, unless it holds a space.
    for before_blank_line in ("\n(?=[\r\n])", "\r(?=\r)"):
        text = re.sub(before_blank_line, r"\g<0> ", text)
    delimiter, header_row, header, offset = _find_header(text, names)
    check_size(path, columns=len(header))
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
    if ragged and matches(header, names):
        others = f", as do {len(ragged) - 1:,} later rows" if len(ragged) > 1 else ""
        raise InputError(
            f"{path}, row {header_row + ragged[0].number}: it has {ragged[0].actual_columns} cells"
            f"{others}, but the header has {len(header)}. "
            f"Look for an unquoted {delimiter!r}, an unclosed quote or a footer. "
            "From R's write.table, save with col.names = NA."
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
                fit = matches(row, names), sum(bool(cell.strip()) for cell in row)
                candidates.append((fit, (delimiter, number, row, sum(map(len, lines[: reader.line_num])))))
                if len(row) > MAX_COLUMNS // 100 and fit[0]:
                    break
        except csv.Error:  # under a wrong delimiter, a wide row is one overlong cell
            continue
    return max(candidates, key=lambda candidate: candidate[0])[1]
