"""Writing tables whose text stays text in a spreadsheet."""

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
    return safe.rename(columns=_spreadsheet_text).to_csv(index=False, sep=delimiter)


def _spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running ``text`` as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_START) and not _HARMLESS.fullmatch(text) else text


def _as_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    if cells.dtype.kind in "biuf":
        return cells
    return cells.map(lambda cell: _spreadsheet_text(str(cell)), na_action="ignore")
