"""Each kind of file as a grid of text. The names that a study asks for show where its header is."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.errors import InputError, some_of
from fedsurv.tables.delimited import read_delimited
from fedsurv.tables.grid import HEADER_SEARCH_ROWS, Grid, check_size, matches
from fedsurv.tables.names import plain

STATISTICS_FORMATS = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


def read_grid(path: Path, wanted: Iterable[str], sheet: str | None = None) -> Grid:
    names, suffix = {plain(name) for name in wanted}, path.suffix.lower()
    try:
        check_size(path, bytes_=path.stat().st_size)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, names, sheet)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix in STATISTICS_FORMATS:
            return _read_statistics_file(path, STATISTICS_FORMATS[suffix])
        return read_delimited(path, names)
    except InputError:
        raise
    except Exception as error:  # each library has its own kinds
        reason = (
            getattr(error, "strerror", None) or f"it cannot be read as a {suffix or 'text'} file ({error})"
        )
        raise InputError(f"{path}: {reason}") from error


def _read_workbook(path: Path, names: set[str], sheet: str | None) -> Grid:
    from python_calamine import CalamineWorkbook, CellError

    with zipfile.ZipFile(path) as archive:
        check_size(path, bytes_=sum(member.file_size for member in archive.infolist()))
        if _has_uncalculated_formulas(archive):
            raise InputError(
                f"{path} has formulas that were never calculated; open it in a spreadsheet and save it"
            )
    book = CalamineWorkbook.from_path(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet {sheet!r}, but {some_of(book.sheet_names)}")
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False)
        for name in ([sheet] if sheet else book.sheet_names)
    }
    fits = {
        name: [
            (matches(row, names), sum(cell != "" for cell in row))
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
    # By default the library gives an error such as #DIV/0! as an empty cell.
    cells = sheets[best[0]].to_python(False, preserve_errors=True)[at:]
    header, *rows = (
        [_cell_text(cell.value if isinstance(cell, CellError) else cell) for cell in row] for row in cells
    )
    columns = [pa.array([row[position] for row in rows], pa.string()) for position in range(len(header))]
    return Grid(header, at + 1, columns, at + 2 + np.arange(len(rows)))


def _has_uncalculated_formulas(archive: zipfile.ZipFile) -> bool:
    """A script stores nothing or a zero as a formula's value, and asks the spreadsheet to work it out."""
    sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    asks = any(
        b'fullCalcOnLoad="1"' in archive.read(name)
        for name in archive.namelist()
        if name == "xl/workbook.xml"
    )
    return asks and any(b"</f>" in archive.read(name) for name in sheets)


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else str(cell)


def _read_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        check_size(path, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        table = file.read()
    return Grid(table.column_names, 0, table.columns, 1 + np.arange(len(table)))


def _read_statistics_file(path: Path, kind: str) -> Grid:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    meta = read(str(path), metadataonly=True)[1]
    check_size(path, rows=meta.number_rows or 0, columns=meta.number_columns)
    frame, meta = read(str(path))
    columns = [pa.array(frame[name], from_pandas=True) for name in frame]
    # Single precision, or 0.7 would come back as 0.699999988.
    columns = [
        pc.cast(column, pa.float32()) if meta.readstat_variable_types[name] == "float" else column
        for name, column in zip(frame, columns, strict=True)
    ]
    labels = {position: meta.variable_value_labels.get(name, {}) for position, name in enumerate(frame)}
    return Grid(list(frame), 0, columns, 1 + np.arange(len(frame)), labels=labels)
