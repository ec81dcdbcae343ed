"""Turning a table's cells into numbers, and collecting all that is wrong with them."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.study import Covariates, Level, Numeric
from fedsurv.tables.dates import read_dates
from fedsurv.tables.names import closest, plain
from fedsurv.tables.numbers import MISSING, Numbers, clear_marks, read_numbers
from fedsurv.tables.table import Table, setting

SHOWN_PER_PROBLEM = 10
TEXT = pd.ArrowDtype(pa.string())
AMBIGUOUS_DATES = 'is ambiguous. Set `date_order = "dmy"` or `"mdy"` in a mapping file'
CONFLICTING_DATES = (
    "is among dates of which some have the day first and some the month. Export them as 2020-04-03"
)
_SIMPLE_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]{1,2}|\.[0-9]*|,0+)?")


class Cells:
    """Each method returns one number per row, NaN where the cell is missing or wrong."""

    def __init__(self, table: Table) -> None:
        self._table, self._mapping, self._problems = table, table.mapping, list(table.problems)

    def numbers(self, column: str) -> Floats:
        text, own = self._spelt(column), self._mapping.of(column)
        # A code's value is a TOML number, which the table's decimal mark has no say in.
        coded = self._lookup(
            text, {plain(cell): _coded_number(column, value) for cell, value in own.codes.items()}
        )
        text = text.mask(~np.isnan(coded), "") if own.codes else text
        read = self._parse(text)
        advice = f"Give it a value with {setting(column, 'codes')}, or list it under `missing`"
        self.flag(column, read.wrong, f"is not a number. {advice}")
        self.flag(
            column, read.ambiguous, 'is ambiguous. Set the mark, `decimal = "."` or `","`, in a mapping file'
        )
        return np.where(np.isnan(coded), read.values, coded) * own.factor

    def parse_numbers(self, column: str) -> Numbers:
        """Without flagging anything."""
        return self._parse(self.text(column))

    def codes(self, column: str, levels: Sequence[Level], declared_as: str) -> Floats:
        """The position of each cell's value in ``levels``."""
        rows, spellings = pd.factorize(self._spelt(column))
        recoded = self._mapping.of(column).codes

        def look_up(spelling: str) -> float:
            own = _find_level(spelling, list(recoded))
            return _find_level(spelling if np.isnan(own) else str(list(recoded.values())[int(own)]), levels)

        # More distinct values than this are no codes, and looking each up would take long.
        codes = np.array(
            [look_up(each) if at < 10_000 else np.nan for at, each in enumerate(spellings)], dtype=np.float64
        )
        absent = spellings.str.lower().isin(MISSING)
        if labels := self._table.labels.get(column):
            by_label = np.array(
                [look_up(labels.get(_number(each), "")) for each in spellings], dtype=np.float64
            )
            codes = by_label if (~np.isnan(by_label) | absent).all() else codes

        def advice(cell: str) -> str:
            close = closest(cell, map(str, levels))
            hint = f"Is it {close!r}? " if close else ""
            return (
                f"is not among the study's {declared_as}. {hint}Translate it with {setting(column, 'codes')}"
            )

        self.flag(column, (np.isnan(codes) & ~absent)[rows], advice)
        return codes[rows]

    def dates(self, columns: Sequence[str]) -> list[Floats]:
        """In days. The columns are read together, since one can show the order of the other."""
        texts = [self._spelt(column) for column in columns]
        read, found = read_dates(pd.concat(texts), self._mapping.date_order), []
        in_order = f" in the order {self._mapping.date_order}," if self._mapping.date_order else ""
        for column, text, days, ambiguous in zip(
            columns, texts, np.split(read.days, len(texts)), np.split(read.ambiguous, len(texts)), strict=True
        ):
            wrong = np.isnan(days) & ~ambiguous & ~text.str.lower().isin(MISSING).to_numpy(dtype=bool)
            self.flag(
                column, wrong, f"is not a date{in_order} from 1678 to 2261, with all four digits of its year"
            )
            self.flag(column, ambiguous, CONFLICTING_DATES if read.conflicting else AMBIGUOUS_DATES)
            found.append(days)
        return found

    def covariates(self, covariates: Covariates) -> Floats:
        values = np.empty((len(self._table.frame), len(covariates)), order="F")
        for position, (column, covariate) in enumerate(covariates.items()):
            if isinstance(covariate, Numeric):
                (low, high), cells = covariate.range, self.numbers(column)
                outside = (
                    f"is outside the study's range, {low:.10g} to {high:.10g}. "
                    f"For another unit, set {setting(column, 'factor')}; for a code, `missing`"
                )
                self.flag(column, (cells < low) | (cells > high), outside)
                if covariate.integer:
                    self.flag(column, cells % 1 > 0, "is not a whole number")
            else:
                cells = self.codes(column, covariate.levels, f"levels {list(covariate.levels)}")
            values[:, position] = cells
        return np.ascontiguousarray(values)

    def text(self, column: str) -> "pd.Series[str]":
        cells = self._table.frame[column]
        if not isinstance(cells.dtype, pd.ArrowDtype):
            cells = cells.astype("string")
        return cells.astype(TEXT).fillna("").str.strip()

    def flag(self, column: str, wrong: Bools, reason: str | Callable[[str], str]) -> None:
        """One line for each distinct value, at its first row."""
        if not wrong.any():
            return
        cells = self._table.frame[column][wrong].astype(str)
        counts, name = cells.value_counts(), self._mapping.of(column).name or column
        for row, cell in cells.drop_duplicates().head(SHOWN_PER_PROBLEM).items():
            more = f" (and {counts[cell] - 1:,} more rows)" if counts[cell] > 1 else ""
            why = reason if isinstance(reason, str) else reason(cell)
            self._problems.append(
                f"{self._table.source}, row {row}, column {name!r}{more}: {cell[:60]!r} {why}"
            )
        if len(counts) > SHOWN_PER_PROBLEM:
            self._problems.append(f"  and {len(counts) - SHOWN_PER_PROBLEM:,} more such values in {name!r}")

    def raise_problems(self) -> None:
        if self._problems:
            raise InputError("\n".join(self._problems))

    def _parse(self, text: "pd.Series[str]") -> Numbers:
        return read_numbers(text, self._mapping.decimal, lambda: self._file_marks, self._table.delimiter)

    def _spelt(self, column: str) -> "pd.Series[str]":
        """Empty where the site's mapping says that a cell is missing."""
        text, missing = self.text(column), self._mapping.of(column).missing
        if not missing:
            return text
        rows, spellings = pd.factorize(text)
        return text.mask(np.array([not np.isnan(_find_level(each, missing)) for each in spellings])[rows], "")

    def _lookup(self, text: "pd.Series[str]", values: dict[str, float]) -> Floats:
        if not values:
            return np.full(len(text), np.nan)
        rows, spellings = pd.factorize(text)
        return np.array([values.get(plain(each), np.nan) for each in spellings])[rows]

    @functools.cached_property
    def _file_marks(self) -> set[str]:
        """From the first rows, which is enough to see a file's habit."""
        head = Cells(Table("", self._table.frame.head(2000)))
        return clear_marks(head.text(str(column)) for column in self._table.frame)


def _coded_number(column: str, value: Level) -> float:
    if isinstance(value, str | bool):
        raise InputError(f"{setting(column, 'codes')} must give numbers, not {value!r}")
    return value


def _number(spelling: str) -> float:
    return float(spelling.replace(",", ".")) if _SIMPLE_NUMBER.fullmatch(spelling) else np.nan


def _find_level(spelling: str, levels: Sequence[Level]) -> float:
    """Looser matches are tried only if stricter ones find nothing, and count only if they find one level."""
    names = [str(level) for level in levels]
    for form in (str, plain, _number):
        found = [code for code, name in enumerate(names) if form(name) == form(spelling)]
        if found:
            return found[0] if len(found) == 1 else np.nan
    return np.nan
