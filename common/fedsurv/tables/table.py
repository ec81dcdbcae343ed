"""The columns that a study names, as text or numbers, from any kind of file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.errors import InputError, some_of
from fedsurv.tables.formats import grid_of_frame, read_grid
from fedsurv.tables.grid import Grid, Labels
from fedsurv.tables.mapping import Mapping, setting
from fedsurv.tables.names import closest, is_listed, plain
from fedsurv.tables.numbers import MISSING_NUMBER
from fedsurv.tables.typed import as_text

TEXT = pd.ArrowDtype(pa.string())
FRAME = Path("data frame")  # its name in messages
_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)?(Z|[-+][0-9:]+)?$")


@dataclass(frozen=True)
class Table:
    """Cells under the study's names. The frame's index holds the row numbers that messages give."""

    source: str
    frame: pd.DataFrame
    genes: Floats | None = None  # a column for each gene of the study, NaN where it is absent
    mapping: Mapping = field(default_factory=Mapping)
    delimiter: str = ""
    labels: dict[str, Labels] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # with the header; reported together with the cells'
    filled: Bools | None = None  # for each row of the file, whether it has a value and so is in the frame
    typed: dict[str, Bools] = field(default_factory=dict)  # the cells that the file stores as numbers
    choices: dict[str, Ints] = field(default_factory=dict)  # under `first_of`, each cell's place in it
    folded_from: dict[str, Ints] = field(default_factory=dict)  # the row number that each cell came from
    merged: dict[str, Bools] = field(default_factory=dict)  # the cells that hold the value above them


def read_table(
    path: Path | pd.DataFrame,
    columns: Sequence[str],
    mapping: Mapping,
    genes: Sequence[str] = (),
    unmapped: Sequence[str] = (),
) -> tuple[Table, Grid]:
    """``genes`` only help to find the header. No mapping can rename the columns in ``unmapped``."""
    names = [name for column in columns for name in mapping.names(column)]
    if isinstance(path, pd.DataFrame):
        grid, path = grid_of_frame(FRAME, path), FRAME
    else:
        grid = read_grid(path, [*names, *genes], mapping.sheet)
    return table_of(path, grid, columns, mapping, unmapped), grid


def table_of(
    path: Path, grid: Grid, columns: Sequence[str], mapping: Mapping, unmapped: Sequence[str] = ()
) -> Table:
    place = f"{path}, row {grid.header_row}" if grid.header_row else str(path)
    positions, problems = _find_sources(place, grid.header, columns, mapping, unmapped)
    if problems and not positions:
        raise InputError(
            "\n".join([*problems, f"That header has none of the study's columns: {some_of(grid.header)}"])
        )
    filled = filled_rows(grid)
    if not filled.any():
        raise InputError(f"{path} has a header but no rows")
    cells = {}
    typed = {}
    labels = {}
    choices = {}
    merged: dict[str, Bools] = {}
    for column in columns:
        own = positions.get(column, [])
        labels[column] = {code: name for at in own for code, name in grid.labels.get(at, {}).items()}
        cells[column], is_typed, choice = _first_filled(grid, own, labels[column], mapping.of(column).missing)
        typed[column] = is_typed[filled]
        if len(own) > 1:
            choices[column] = choice[filled]
        for place_in_own, at in enumerate(own):
            if at in grid.merged_cells:
                taken = grid.merged_cells[at] & (choice == place_in_own)
                merged[column] = merged.get(column, False) | taken[filled]
    frame = pd.DataFrame(cells, index=grid.rows)
    if not filled.all():
        frame = frame[filled]
        if grid.header_row:  # spreadsheets leave empty rows below a table
            filled = np.trim_zeros(filled, "b")
    return Table(
        str(path),
        frame,
        None,
        mapping,
        grid.delimiter,
        labels,
        problems,
        filled,
        typed,
        choices,
        merged=merged,
    )


def find_columns(
    place: str, header: Sequence[str], columns: Sequence[str], mapping: Mapping
) -> tuple[dict[str, int], list[str]]:
    """Each column's position in the header, and a line for each that cannot be found."""
    positions, problems = _find_sources(place, header, columns, mapping)
    return {column: own[0] for column, own in positions.items()}, problems


def listed_missing(text: "pd.Series[str]", missing: Sequence[str], labels: Labels) -> Bools:
    """The cells that a mapping lists as missing, by value or by label. A date is also its midnight."""
    if not missing:
        return np.zeros(len(text), dtype=bool)
    rows, spellings = pd.factorize(text)
    listed = [
        is_listed(each, missing)
        or ("00:00" in each and is_listed(_MIDNIGHT.sub("", each), missing))
        or (each in labels and is_listed(labels[each], missing))
        for each in spellings
    ]
    return np.array(listed, dtype=bool)[rows]


def filled_rows(grid: Grid) -> Bools:
    filled = np.zeros(len(grid.rows), dtype=bool)
    for column in grid.columns:
        filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(as_text(column)), "").fill_null(False))
        if filled.all():
            break
    return filled


def _find_sources(
    place: str, header: Sequence[str], columns: Sequence[str], mapping: Mapping, unmapped: Sequence[str] = ()
) -> tuple[dict[str, list[int]], list[str]]:
    positions: dict[str, list[int]] = {}
    problems = []
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        alike.setdefault(plain(name), []).append(position)
    asked = [(column, name) for column in dict.fromkeys(columns) for name in mapping.names(column)]
    names = {name for _, name in asked}
    spellings = Counter(map(plain, names))
    for column, name in asked:
        own = mapping.of(column)
        found = alike.get(plain(name), [])
        # Where the study itself has both spellings, each takes only its own.
        if spellings[plain(name)] > 1:
            found = [position for position in found if header[position].strip() == name]
        if own.occurrence:
            found = found[own.occurrence - 1 : own.occurrence]
        if len(found) == 1:
            positions.setdefault(column, []).append(found[0])
        elif found:
            advice = (
                "Rename one"
                if own.first_of or column in unmapped
                else f"Choose with {setting(column, 'occurrence')}"
            )
            problems.append(f"{place}, column {name!r}: the header has it {len(found)} times. {advice}")
        else:
            close = closest(name, (other for other in header if other not in names))
            if column in unmapped:
                advice = f"Is it {close!r}?" if close else f"It has {some_of(header)}"
            else:
                hint = f"Is it {close!r}? Then" if close else "If it has another name,"
                advice = f"{hint} set {setting(column, 'first_of' if own.first_of else 'name')}"
            problems.append(f"{place}, column {name!r}: missing from the header. {advice}")
    return positions, problems


def _first_filled(
    grid: Grid, positions: list[int], labels: Labels, missing: Sequence[str]
) -> tuple[pd.arrays.ArrowExtensionArray, Bools, Ints]:
    """Each row's first cell that has a value, or else its last; whether it is typed; and which it is."""
    choice = np.full(len(grid.rows), len(positions) - 1)
    if not positions:
        nothing = pa.nulls(len(grid.rows), pa.string())
        return pd.arrays.ArrowExtensionArray(nothing), np.zeros(len(grid.rows), dtype=bool), choice
    cells = grid.columns[positions[-1]]
    typed = grid.typed(positions[-1])
    # Spelling numbers out only to read them again would take most of the time.
    if len(positions) > 1 or not (pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)):
        cells = as_text(cells)
    for place, position in reversed(list(enumerate(positions[:-1]))):
        earlier = as_text(grid.columns[position])
        text = pd.Series(pd.arrays.ArrowExtensionArray(earlier), dtype=TEXT).fillna("").str.strip()
        blank = text.str.lower().isin(MISSING_NUMBER).to_numpy(dtype=bool) | listed_missing(
            text, missing, labels
        )
        cells = pc.if_else(blank, cells, earlier)
        typed = np.where(blank, typed, grid.typed(position))
        choice[~blank] = place
    return pd.arrays.ArrowExtensionArray(cells), typed, choice
