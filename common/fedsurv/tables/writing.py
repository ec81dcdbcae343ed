"""Writing a table of text and numbers, in the format that the file's ending names."""

import io
import re
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from fedsurv.csv_files import csv_text
from fedsurv.errors import InputError
from fedsurv.files import write_atomically
from fedsurv.tables.unpacking import COMPRESSED, unpacked_name

SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
LONGEST_NAME = 32  # in Stata and SAS

# Text under one of these endings would not open in the program that the ending calls up.
_NOT_WRITTEN = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".sas7bdat", ".por", ".feather", ".arrow", ".json", ".jsonl"),
    *(".xml", ".html", ".htm", ".pdf", ".docx", ".h5", ".pkl", ".db", ".sqlite", ".7z", ".rar", ".tar"),
)


def check_ending(path: Path) -> None:
    ending = _format_ending(path)
    if ending in _NOT_WRITTEN or (ending in _WRITERS and path.suffix.lower() in COMPRESSED):
        raise InputError(
            f"{path}: that format cannot be written. End the name in .csv or .tsv, "
            f"which may be compressed, or in {', '.join(_WRITERS)}"
        )


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """An ending that names no format gives CSV."""
    check_ending(path)
    ending = _format_ending(path)
    if ending == ".xlsx" and (len(frame) >= SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS):
        raise InputError(f"{path}: a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns; use .csv")
    if ending in _WRITERS:
        content = _WRITERS[ending](frame)
    else:
        content = _compressed(path, csv_text(frame, "\t" if ending in (".tsv", ".tab") else ",").encode())
    write_atomically(path, content)


def _format_ending(path: Path) -> str:
    return unpacked_name(path).suffix.lower()


def _compressed(path: Path, content: bytes) -> bytes:
    from xopen import xopen

    ending = path.suffix.lower()
    if ending not in COMPRESSED:
        return content

    def write(scratch: Path) -> None:
        if ending == ".zip":
            with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(path.stem if _format_ending(path) else f"{path.stem}.csv", content)
        else:
            with xopen(scratch, "wb", threads=0) as file:
                file.write(content)

    return _written(write, ending)


def _written(write: Callable[[Path], object], ending: str) -> bytes:
    """For the libraries that write only to a path."""
    with tempfile.TemporaryDirectory() as folder:
        write(scratch := Path(folder, f"table{ending}"))
        return scratch.read_bytes()


def _workbook(frame: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return None if value != value else value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # or text that starts with = would be stored as a formula
        return text

    sheet.append(list(map(cell, frame.columns)))
    for row in frame.itertuples(index=False, name=None):
        sheet.append(list(map(cell, row)))
    book.save(content := io.BytesIO())
    return content.getvalue()


def _statistics_file(frame: pd.DataFrame, ending: str) -> bytes:
    """These formats restrict names, so each column's own name becomes its label."""
    import pyreadstat

    write = {
        ".dta": pyreadstat.write_dta,
        ".sav": pyreadstat.write_sav,
        ".zsav": partial(pyreadstat.write_sav, compress=True),
        ".xpt": pyreadstat.write_xport,
    }[ending]
    labels = [name.encode()[:80].decode(errors="ignore") for name in frame.columns]
    renamed = frame.set_axis(_variable_names(list(frame.columns)), axis=1)
    try:
        return _written(lambda scratch: write(renamed, str(scratch), column_labels=labels), ending)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"the table cannot be written as a {ending} file ({error}); use .csv") from error


def _variable_names(names: list[str]) -> list[str]:
    taken: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        variable = stem[:LONGEST_NAME].rstrip("_")
        number = 1
        while variable.lower() in taken:
            number += 1
            variable = f"{stem[: LONGEST_NAME - len(str(number)) - 1]}_{number}"
        taken[variable.lower()] = variable
    return list(taken.values())


def _r_file(frame: pd.DataFrame, ending: str) -> bytes:
    import rdata

    # As nullable columns, so that a gap is R's NA and not NaN. R counts rows from one.
    kinds = {name: "Float64" if kind.kind == "f" else "string" for name, kind in frame.dtypes.items()}
    table = frame.astype(kinds).set_axis(pd.RangeIndex(1, len(frame) + 1))
    if ending == ".rds":
        return _written(lambda scratch: rdata.write_rds(scratch, table), ending)
    return _written(lambda scratch: rdata.write_rda(scratch, {"predictions": table}), ending)


_WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".xlsx": _workbook,
    ".parquet": lambda frame: frame.to_parquet(index=False),
    **{ending: partial(_statistics_file, ending=ending) for ending in (".dta", ".sav", ".zsav", ".xpt")},
    **{ending: partial(_r_file, ending=ending) for ending in (".rds", ".rda", ".rdata")},
}
