"""A file as a grid of cells, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedsurv.arrays import Bools, Ints
from fedsurv.errors import InputError, some_of
from fedsurv.tables.names import plain

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 120_000
HEADER_SEARCH_ROWS = 100
ROW_NAMES = "row.names"  # R's own name for that column

Labels = dict[str, str]  # what a column's codes stand for, by each code's text


@dataclass(frozen=True)
class Grid:
    header: list[str]
    header_row: int
    columns: list[Any]  # Arrow arrays of any type
    rows: Ints  # each row's number, as a spreadsheet shows it
    delimiter: str = ""
    labels: dict[int, Labels] = field(default_factory=dict)
    typed_cells: dict[int, Bools] = field(default_factory=dict)  # in a workbook, each cell has its own type
    merged_cells: dict[int, Bools] = field(default_factory=dict)  # those that hold the value above them

    def typed(self, position: int) -> Bools:
        """The cells that the file stores as numbers or durations, in which no decimal mark has a say."""
        if position in self.typed_cells:
            return self.typed_cells[position]
        kind = self.columns[position].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
        return np.full(len(self.rows), any(test(kind) for test in tests))


def check_size(path: Path, *, bytes_: int = 0, rows: int = 0, columns: int = 0) -> None:
    for size, limit, unit in (
        (bytes_, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if size > limit:
            raise InputError(f"{path} has at least {size:,} {unit}, and the limit is {limit:,}")


def matches(row: Sequence[object], names: set[str]) -> int:
    return len(names.intersection(plain(str(cell)) for cell in row))


def header_fit(row: Sequence[object], names: set[str]) -> tuple[int, int]:
    """The header is the first row with the best fit: the most names, and then the most cells.

    Rows that have every name tie, so that no later row can displace a whole header.
    """
    found = matches(row, names)
    return found, 0 if found == len(names) > 1 else sum(bool(str(cell).strip()) for cell in row)


def best_fitting(path: Path, part: str, fits: dict[str, int], chosen: str | None) -> str:
    """Which of a file's sheets or data frames to read. ``fits`` counts the study's names in each."""
    if chosen is not None:
        if chosen not in fits:
            raise InputError(f"{path} has no {part} {chosen!r}, but {some_of(list(fits))}")
        return chosen
    most = max(fits.values())
    best = [name for name, fit in fits.items() if fit == most]
    if len(best) > 1 and most:
        raise InputError(
            f"{path}: the {part}s {some_of(best)} all fit the study; set `sheet` in a mapping file"
        )
    return best[0]
