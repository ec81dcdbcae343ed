"""Writing tables whose text stays text in a spreadsheet."""

import csv
import re
from pathlib import Path
from typing import Any

import pandas as pd

from fedsurv.files import write_atomically

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[-+/]+|[-+]?[\d.]+")  # grades such as "++", and signed numbers


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    write_atomically(path, csv_text(frame))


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


def _as_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "biuf":
        return cells
    return cells.map(lambda cell: _spreadsheet_text(str(cell)), na_action="ignore")
