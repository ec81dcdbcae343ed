"""A file as a grid of cells, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedsurv.arrays import Ints
from fedsurv.errors import InputError
from fedsurv.tables.names import plain

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 4 * 2**30, 20_000_000, 120_000
HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Grid:
    header: list[str]
    header_row: int
    columns: list[Any]  # Arrow arrays of any type
    rows: Ints  # each row's number, as a spreadsheet shows it
    delimiter: str = ""
    labels: dict[int, dict[float, str]] = field(default_factory=dict)  # by column, what its codes stand for


def check_size(path: Path, *, bytes_: int = 0, rows: int = 0, columns: int = 0) -> None:
    for size, limit, unit in (
        (bytes_, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if size > limit:
            raise InputError(f"{path} has {size:,} {unit}, and the limit is {limit:,}")


def matches(row: Sequence[object], names: set[str]) -> int:
    return len(names.intersection(plain(str(cell)) for cell in row))
