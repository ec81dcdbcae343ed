"""Turning a table's cells into numbers, and collecting all that is wrong with them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.files import spreadsheet_text
from fedsurv.study import Covariates, Level, Numeric
from fedsurv.table import Table

MISSING = ("", "NA", "N/A", "NaN", "nan", "NULL", ".")
SHOWN_PER_PROBLEM = 3
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class Cells:
    """Each method returns one number per row, NaN where the cell is missing or wrong."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._problems: list[str] = []

    def numbers(self, column: str) -> Floats:
        text = self.text(column)
        values = text.where(text.str.fullmatch(_NUMBER)).astype(pd.ArrowDtype(pa.float64()))
        numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
        wrong = ~np.isfinite(numbers) & ~text.isin(MISSING).to_numpy(dtype=bool)
        self.flag(column, wrong, "is not a number such as 1234.5")
        return np.where(wrong, np.nan, numbers)

    def codes(self, column: str, levels: Sequence[Level], declared_as: str) -> Floats:
        """The position of each cell's value in ``levels``."""
        rows, spellings = pd.factorize(self.text(column))
        codes = np.array([_find_level(spelling, levels) for spelling in spellings], dtype=np.float64)
        wrong = np.isnan(codes) & ~spellings.isin(MISSING)
        self.flag(column, wrong[rows], f"is not among the study's {declared_as}")
        return codes[rows]

    def covariates(self, covariates: Covariates) -> Floats:
        values = np.empty((len(self._table.frame), len(covariates)))
        for position, (column, covariate) in enumerate(covariates.items()):
            if isinstance(covariate, Numeric):
                low, high = covariate.range
                cells = self.numbers(column)
                outside = (cells < low) | (cells > high)
                self.flag(column, outside, f"is outside the study's range, {low:.10g} to {high:.10g}")
                if covariate.integer:
                    self.flag(column, cells % 1 > 0, "is not a whole number")
            else:
                cells = self.codes(column, covariate.levels, f"levels {list(covariate.levels)}")
            values[:, position] = cells
        return values

    def text(self, column: str) -> "pd.Series[str]":
        cells = self._table.frame[column]
        if not isinstance(cells.dtype, pd.ArrowDtype):
            cells = cells.astype("string")
        return cells.astype(pd.ArrowDtype(pa.string())).fillna("").str.strip()

    def flag(self, column: str, wrong: Bools, reason: str) -> None:
        cells = self._table.frame[column][wrong]
        for row, cell in cells.head(SHOWN_PER_PROBLEM).items():
            shown = str(cell)[:60]
            self._problems.append(f"{self._table.source}, row {row}, column {column!r}: {shown!r} {reason}")
        if len(cells) > SHOWN_PER_PROBLEM:
            self._problems.append(f"  and {len(cells) - SHOWN_PER_PROBLEM:,} more like it in {column!r}")

    def raise_problems(self) -> None:
        if self._problems:
            raise InputError("\n".join(self._problems))


def _find_level(spelling: str, levels: Sequence[Level]) -> float:
    number = float(spelling) if re.fullmatch(_NUMBER, spelling) else None
    for code, level in enumerate(levels):
        if isinstance(level, str):
            matches = spelling in (level, spreadsheet_text(level))
        elif isinstance(level, bool):
            matches = spelling.casefold() == str(level).casefold()
        else:
            matches = number == level
        if matches:
            return code
    return np.nan
