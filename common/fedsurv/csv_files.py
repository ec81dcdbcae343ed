"""Tables whose text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedsurv.files import write_atomically

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[-+/]+|[-+]?[\d.]+")  # grades such as "++", and signed numbers


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    write_atomically(path, csv_text(frame))


def read_csv(content: bytes, text_columns: Sequence[str] | None) -> pd.DataFrame:
    """One that ``write_csv`` wrote. Without ``text_columns`` all are text, in which a blank stays one."""
    frame = pd.read_csv(
        io.BytesIO(content),
        dtype=str if text_columns is None else dict.fromkeys(text_columns, str),
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
    )
    for column in frame.columns if text_columns is None else frame.columns.intersection(list(text_columns)):
        frame[column] = frame[column].fillna("")
    for column in frame.select_dtypes(exclude=["number", "bool"]).columns:
        frame[column] = frame[column].map(_own_text, na_action="ignore")
    return frame.rename(columns=_own_text)


def csv_text(frame: pd.DataFrame, delimiter: str = ",") -> str:
    safe = frame.apply(_as_text) if len(frame) else frame
    safe = safe.rename(columns=_spreadsheet_text)
    text = safe.to_csv(index=False, sep=delimiter)
    # Python leaves a lone carriage return unquoted. It would start a row, and what follows it could run.
    if re.search("\r(?!\n)", text):
        return safe.to_csv(index=False, sep=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    return text


def _spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running ``text`` as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_START) and not _HARMLESS.fullmatch(text) else text


def _own_text(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and _spreadsheet_text(cell[1:]) == cell != "" else cell


def _as_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "biuf":
        return cells
    return cells.map(lambda cell: _spreadsheet_text(str(cell)), na_action="ignore")
