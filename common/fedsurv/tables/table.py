"""The columns that a study names, as text, from any kind of file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError, some_of
from fedsurv.tables.formats import read_grid
from fedsurv.tables.grid import Grid
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.names import closest, plain


@dataclass(frozen=True)
class Table:
    """Cells under the study's names. The frame's index holds the row numbers that messages give."""

    source: str
    frame: pd.DataFrame
    genes: Floats | None = None  # a column for each gene of the study, NaN where it is absent
    mapping: Mapping = field(default_factory=Mapping)
    delimiter: str = ""
    labels: dict[str, dict[float, str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # with the header; reported together with the cells'
    filled: Bools | None = None  # for each row of the file, whether it has a value and so is in the frame


def read_table(
    path: Path, columns: Sequence[str], mapping: Mapping, genes: Sequence[str] = ()
) -> tuple[Table, Grid]:
    """``genes`` only help to find the header."""
    grid = read_grid(
        path, [*(mapping.of(column).name or column for column in columns), *genes], mapping.sheet
    )
    place = f"{path}, row {grid.header_row}" if grid.header_row else str(path)
    positions, problems = find_columns(place, grid.header, columns, mapping)
    if problems and not positions:
        raise InputError(
            "\n".join([*problems, f"That header has none of the study's columns: {some_of(grid.header)}"])
        )
    filled = filled_rows(grid)
    if not filled.any():
        raise InputError(f"{path} has a header but no rows")
    nothing = pa.nulls(len(grid.rows), pa.string())
    cells = {
        column: as_text(grid.columns[positions[column]]) if column in positions else nothing
        for column in columns
    }
    frame = pd.DataFrame(
        {name: pd.arrays.ArrowExtensionArray(each) for name, each in cells.items()}, index=grid.rows
    )
    labels = {column: grid.labels.get(position, {}) for column, position in positions.items()}
    if not filled.all():
        frame = frame[filled]
        if grid.header_row:  # spreadsheets leave empty rows below a table
            filled = np.trim_zeros(filled, "b")
    return Table(str(path), frame, None, mapping, grid.delimiter, labels, problems, filled), grid


def find_columns(
    place: str, header: Sequence[str], columns: Sequence[str], mapping: Mapping
) -> tuple[dict[str, int], list[str]]:
    positions, problems = {}, []
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        alike.setdefault(plain(name), []).append(position)
    asked = {column: mapping.of(column).name or column for column in columns}
    for column, name in asked.items():
        found = alike.get(plain(name), [])
        # Where the study itself has both spellings, each takes only its own.
        if sum(plain(other) == plain(name) for other in set(asked.values())) > 1:
            found = [position for position in found if header[position].strip() == name]
        if occurrence := mapping.of(column).occurrence:
            found = found[occurrence - 1 : occurrence]
        if len(found) == 1:
            positions[column] = found[0]
        elif found:
            problems.append(
                f"{place}, column {name!r}: the header has it {len(found)} times. "
                f"Choose with {setting(column, 'occurrence')}"
            )
        else:
            close = closest(name, (other for other in header if other not in asked.values()))
            hint = f"Is it {close!r}? Then" if close else "If it has another name,"
            problems.append(
                f"{place}, column {name!r}: missing from the header. {hint} set {setting(column, 'name')}"
            )
    return positions, problems


def setting(column: str, key: str) -> str:
    quoted = column if column.isascii() and column.isidentifier() else f'"{column}"'
    return f"`columns.{quoted}.{key}` in a mapping file"


def as_text(column: Any) -> Any:
    try:
        return pc.cast(column, pa.string())
    except pa.ArrowException:
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())


def filled_rows(grid: Grid) -> Bools:
    filled = np.zeros(len(grid.rows), dtype=bool)
    for column in grid.columns:
        filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(as_text(column)), "").fill_null(False))
        if filled.all():
            break
    return filled
