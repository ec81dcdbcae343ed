"""Reading the named columns of a CSV file, as text."""

import csv
import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.files import spreadsheet_text

HEADER_ROW = 1


@dataclass(frozen=True)
class Table:
    """Cells, with where they came from. The frame's index holds the row numbers that messages give."""

    source: str
    frame: pd.DataFrame
    genes: Floats | None = None  # a column for each gene of the study, NaN where it is absent


def read_table(path: Path, columns: Sequence[str]) -> Table:
    """Read ``columns`` of a comma-separated UTF-8 file. Rows are numbered as a spreadsheet shows them."""
    header = read_header(path)
    positions = find_columns(f"{path}, row {HEADER_ROW}", header, columns)
    with _explained(path):
        return Table(str(path), _read_cells(path, len(header), positions))


def read_header(path: Path) -> list[str]:
    with _explained(path), path.open(encoding="utf-8-sig", newline="") as file:
        return [name.strip() for name in next(csv.reader(file), [])]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is not a CSV file in UTF-8; save it as 'CSV UTF-8' ({error})") from error


def find_columns(source: str, header: Sequence[str], columns: Sequence[str]) -> dict[str, int]:
    positions, problems = {}, []
    for column in dict.fromkeys(columns):
        spellings = (column, spreadsheet_text(column))
        found = [position for position, name in enumerate(header) if name in spellings]
        if len(found) == 1:
            positions[column] = found[0]
        elif found:
            problems.append(f"{source}, column {column!r}: the header has it {len(found)} times")
        else:
            others = {name.casefold(): name for name in header if name not in columns}
            close = difflib.get_close_matches(column.casefold(), others, n=1)
            hint = f"; is it {others[close[0]]!r}?" if close else ""
            problems.append(f"{source}, column {column!r}: missing from the header{hint}")
    if problems and not positions:
        problems.append(
            "The first row must name the columns, separated by commas and not semicolons or tabs."
        )
    if problems:
        raise InputError("\n".join(problems))
    return positions


def _read_cells(path: Path, width: int, positions: dict[str, int]) -> pd.DataFrame:
    ragged: list[arrow_csv.InvalidRow] = []

    def refuse(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    batches, filled = [], []
    try:
        for batch in arrow_csv.open_csv(
            pa.input_stream(path, compression=None),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            arrow_csv.ParseOptions(
                newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=refuse
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            filled.append(_filled_rows(batch))
            batches.append(
                batch.select(list(positions.values()) or [0]).rename_columns(list(positions) or [""])
            )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"{path}, row {ragged[0].number}: {ragged[0].actual_columns} cells, but the header has {width}. "
            "Look for an unquoted comma, an unclosed quote or a file that was cut short."
        ) from None

    frame: pd.DataFrame = pa.Table.from_batches(batches).to_pandas(types_mapper=pd.ArrowDtype)
    frame.index += HEADER_ROW
    frame = frame[np.concatenate(filled)].iloc[1:]
    if frame.empty:
        raise InputError(f"{path} has a header but no rows")
    return frame


def _filled_rows(batch: pa.RecordBatch) -> Bools:
    filled = np.zeros(len(batch), dtype=bool)
    for position in range(batch.num_columns):
        filled |= pc.binary_length(batch.column(position)).to_numpy() > 0
        if filled.all():
            break
    return filled
