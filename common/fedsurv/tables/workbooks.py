"""Excel's workbooks: the sheet and the row that fit a study, with merged cells filled in."""

import datetime
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedsurv.errors import InputError
from fedsurv.tables.grid import HEADER_SEARCH_ROWS, Grid, best_fitting, check_size, header_fit, matches

Merged = list[tuple[tuple[int, int], tuple[int, int]]]  # the first and last cell of each range, from zero
_TYPED = (int, float, datetime.timedelta)


def read_workbook(path: Path, names: set[str], chosen: str | None) -> Grid:
    from python_calamine import CalamineWorkbook, PasswordError

    may_merge = _inspect_archive(path) if zipfile.is_zipfile(path) else True
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
    except PasswordError:
        raise InputError(f"{path} is protected by a password; save a copy without one") from None
    if chosen is not None:
        best_fitting(path, "sheet", dict.fromkeys(book.sheet_names, 0), chosen)
    found = {}
    fits = {}
    for name in [chosen] if chosen else book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=may_merge)
        if top := sheet.to_python(False, HEADER_SEARCH_ROWS):
            merged = sheet.merged_cell_ranges if may_merge else []
            _fill_merged(top, merged)
            at = _header_position(top, merged, names)
            found[name] = sheet, merged, at, top[at]
            fits[name] = matches(top[at], names)
    if not found:
        raise InputError(f"{path} is empty")
    sheet, merged, at, header = found[best_fitting(path, "sheet", fits, chosen)]
    # By default the library gives an error such as #DIV/0! as an empty cell.
    rows = sheet.to_python(False, preserve_errors=True)
    merged = [(first, last) for first, last in merged if first[0] > at]
    _fill_merged(rows, merged)
    del rows[: at + 1]
    continued = {left: np.zeros(len(rows), dtype=bool) for left in {left for (_, left), _ in merged}}
    for (first, left), (last, _) in merged:
        continued[left][first - at : last - at] = True
    columns = []
    typed = {}
    for position in range(len(header)):
        cells = [row[position] for row in rows]
        columns.append(pa.array(list(map(_cell_text, cells)), pa.string()))
        typed[position] = np.array([type(cell) in _TYPED for cell in cells], dtype=bool)
    row_numbers = at + 2 + np.arange(len(rows))
    texts = list(map(_cell_text, header))
    return Grid(texts, at + 1, columns, row_numbers, typed_cells=typed, merged_cells=continued)


def _inspect_archive(path: Path) -> bool:
    """Refuses one that is too large or was never calculated, and says whether it may have merged cells."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, bytes_=sum(member.file_size for member in archive.infolist()))
        members = archive.namelist()
        if "xl/workbook.xml" not in members:
            return True
        # A script stores nothing or a zero as a formula's value, and asks the spreadsheet to work it out.
        uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        may_merge = False
        for sheet in (archive.read(name) for name in members if name.startswith("xl/worksheets/")):
            if uncalculated and b"</f>" in sheet:
                raise InputError(
                    f"{path} has formulas that were never calculated; open it in a spreadsheet and save it"
                )
            # Asking the library for them would have it parse every sheet twice.
            may_merge |= b"mergeCell" in sheet
        return may_merge


def _fill_merged(rows: list[list[Any]], merged: Merged) -> None:
    """Downwards only: a cell that spans columns is a title or a remark, and no value of each."""
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]


def _header_position(rows: list[list[Any]], merged: Merged, names: set[str]) -> int:
    """A header that is merged over several rows stands in the last of them."""
    fits = [header_fit(row, names) for row in rows]
    at = fits.index(max(fits))
    ends = [bottom for (top, _), (bottom, _) in merged if top <= at < bottom < len(rows)]
    return max((end for end in ends if fits[end] == fits[at]), default=at)


def _cell_text(cell: Any) -> str:
    kind = type(cell)
    if kind is str:
        return str(cell)
    if kind is float:
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else str(cell)
    if kind is datetime.timedelta:
        return f"{_cell_text(cell / datetime.timedelta(days=1))} days"
    return str(getattr(cell, "value", cell))  # an error has its text there
