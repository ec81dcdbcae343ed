"""Turning a table's cells into numbers, and collecting all that is wrong with them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsurv.arrays import Bools, Floats
from fedsurv.errors import InputError
from fedsurv.study import Covariates, Level, Numeric
from fedsurv.study.columns import DAYS_PER_UNIT, Unit
from fedsurv.tables.dates import read_dates
from fedsurv.tables.mapping import setting
from fedsurv.tables.names import closest, find_level, plain, simple_number
from fedsurv.tables.numbers import (
    MISSING,
    MISSING_NUMBER,
    Notation,
    Numbers,
    clear_marks,
    read_durations,
    read_numbers,
)
from fedsurv.tables.table import TEXT, Table, listed_missing
from fedsurv.tables.typed import SECONDS_PER_DAY, as_text

DOUBLE = pd.ArrowDtype(pa.float64())
SHOWN_PER_PROBLEM = 10
MOST_CODES = 10_000  # more distinct values are no codes, and looking each up would take long
ROWS_THAT_SHOW_A_HABIT = 2000
AMBIGUOUS_NUMBER = 'is ambiguous. Set the mark, `decimal = "."` or `","`, in a mapping file'
AMBIGUOUS_DATES = 'is ambiguous. Set `date_order = "dmy"` or `"mdy"` in a mapping file'
CONFLICTING_DATES = (
    "is among dates of which some have the day first and some the month. Export them as 2020-04-03"
)
WHY_INDEPENDENT = "; under private synthesis, other rows may not settle it"


class Cells:
    """Each method returns one number per row, NaN where the cell is missing or wrong.

    With ``independent``, a cell that is accepted has the same value whatever the other rows hold.
    Differential privacy needs that, since it bounds what one row can change.
    """

    def __init__(self, table: Table, *, independent: bool = False) -> None:
        self._table = table
        self._mapping = table.mapping
        self._problems = list(table.problems)
        self._independent = independent
        self._why = WHY_INDEPENDENT if independent else ""

    def numbers(self, column: str) -> Floats:
        own = self._mapping.of(column)
        numbers, days = self._quantities(column)
        if not own.has_factor:
            advice = f"Give the study's units per day with {setting(column, 'factor')}"
            self.flag(column, ~np.isnan(days), f"is a duration, and the study names no unit. {advice}")
        return np.where(np.isnan(days), numbers, days) * own.factor

    def times(self, column: str, unit: Unit) -> tuple[Floats, Bools]:
        """In ``unit``, and which of them were durations. Those have a unit of their own."""
        numbers, days = self._quantities(column)
        factor = self._mapping.of(column).factor
        is_duration = ~np.isnan(days)
        times = numbers * factor * self._mapping.time_factor(unit)
        times[is_duration] = days[is_duration] * factor / DAYS_PER_UNIT[unit]
        return times, is_duration

    def parse_numbers(self, column: str) -> Numbers:
        """Without flagging anything."""
        return self._parse(self.text(column), self._typed(column))

    def codes(self, column: str, levels: Sequence[Level], declared_as: str) -> Floats:
        """The position of each cell's value in ``levels``."""
        rows, spellings = pd.factorize(self._spelt(column))
        own = self._mapping.of(column)
        labels = self._table.labels.get(column, {}) if own.labels is not False else {}

        def look_up(spelling: str) -> float:
            recoded = find_level(spelling, list(own.codes))
            found = find_level(
                spelling if recoded is None else str(list(own.codes.values())[recoded]), levels
            )
            return np.nan if found is None else found

        codes = np.full(len(spellings), np.nan)
        codes[:MOST_CODES] = [look_up(each) for each in spellings[:MOST_CODES]]
        absent = spellings.str.lower().isin(MISSING)
        if labels:
            by_label = np.array([look_up(labels[each]) if labels.get(each) else np.nan for each in spellings])
            if self._independent and own.labels is None:
                advice = f"Choose with {setting(column, 'labels')}, true or false{self._why}"
                two_ways = abs(by_label - codes) > 0
                self.flag(
                    column, two_ways[rows], f"is one level by its code and another by its label. {advice}"
                )
            unread_labels = np.sum(np.isnan(by_label) & ~absent)
            unread_codes = np.sum(np.isnan(codes) & ~absent)
            # Where neither way reads every cell, the message is about the way that reads more.
            if own.labels or not unread_labels or unread_labels < unread_codes:
                codes = np.where(absent, codes, by_label)

        def reason(cell: str) -> str:
            label = labels.get(cell.strip())
            close = closest(label or cell, map(str, levels))
            hint = f"Is it {close!r}? " if close else ""
            return (
                f"{f'(labelled {label!r}) ' if label else ''}is not among the study's {declared_as}. "
                f"{hint}Translate it with {setting(column, 'codes')}"
            )

        self.flag(column, (np.isnan(codes) & ~absent)[rows], reason)
        return codes[rows]

    def dates(self, columns: Sequence[str]) -> list[Floats]:
        """In days. The columns are read together, since one can show the order of the other."""
        order = self._mapping.date_order
        texts = [self._unlabelled(column, self._spelt(column))[0] for column in columns]
        read = read_dates(pd.concat(texts), order, independent=self._independent)
        in_order = f" in the order {order}," if order else ""
        moments = read.days.reshape(len(texts), -1)
        # Beside a date without a time of day, a moment counts as its own clock showed it.
        if not np.isnan(read.offsets).all():
            offsets = read.offsets.reshape(len(texts), -1)
            timed = np.array([text.str.contains(":", regex=False) for text in texts], dtype=bool)
            shifted = (np.isnan(offsets) & ~timed).any(axis=0) & ~np.isnan(offsets)
            on_clock = np.round((moments + offsets) * SECONDS_PER_DAY, 3) / SECONDS_PER_DAY
            moments = np.where(shifted, on_clock, moments)
        found = []
        for column, text, days, ambiguous in zip(
            columns, texts, moments, np.split(read.ambiguous, len(texts)), strict=True
        ):
            wrong = np.isnan(days) & ~ambiguous & ~text.str.lower().isin(MISSING_NUMBER).to_numpy(dtype=bool)
            self.flag(
                column, wrong, f"is not a date{in_order} from 1678 to 2261, with all four digits of its year"
            )
            self.flag(
                column, ambiguous, CONFLICTING_DATES if read.conflicting else AMBIGUOUS_DATES + self._why
            )
            # A placeholder is the same date however it is spelt, with or without its midnight.
            if missing := self._mapping.of(column).missing:
                days = np.where(
                    np.isin(days, read_dates(pd.Series(missing), order, independent=True).days), np.nan, days
                )
            found.append(days)
        return found

    def covariates(self, covariates: Covariates) -> Floats:
        values = np.empty((len(self._table.frame), len(covariates)), order="F")
        for position, (column, covariate) in enumerate(covariates.items()):
            if isinstance(covariate, Numeric):
                low, high = covariate.range
                cells = self.numbers(column)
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
        if cells.dtype.kind == "m" or _holds_stored_numbers(cells):
            cells = pd.Series(pd.arrays.ArrowExtensionArray(as_text(pa.array(cells))), index=cells.index)
        elif not isinstance(cells.dtype, pd.ArrowDtype):
            cells = cells.astype("string")
        return cells.astype(TEXT).fillna("").str.strip()

    def name(self, column: str) -> str:
        """As the table has it, for a message."""
        return " or ".join(map(repr, self._mapping.names(column)))

    def flag(self, column: str, wrong: Bools, reason: str | Callable[[str], str]) -> None:
        """One line for each distinct value, at its first row."""
        if not wrong.any():
            return
        cells = self._table.frame[column]
        cells = (self.text(column) if _holds_stored_numbers(cells) else cells)[wrong].astype(str)
        if column in self._table.folded_from:
            cells.index = pd.Index(self._table.folded_from[column][wrong])
            cells = cells[~cells.index.duplicated()]
        counts = cells.value_counts()
        name = self.name(column)
        for row, cell in cells.drop_duplicates().head(SHOWN_PER_PROBLEM).items():
            more = f" (and {counts[cell] - 1:,} more rows)" if counts[cell] > 1 else ""
            why = reason if isinstance(reason, str) else reason(cell)
            self._problems.append(
                f"{self._table.source}, row {row}, column {name}{more}: {cell[:60]!r} {why}"
            )
        if len(counts) > SHOWN_PER_PROBLEM:
            self._problems.append(f"  and {len(counts) - SHOWN_PER_PROBLEM:,} more such values in {name}")

    def raise_problems(self) -> None:
        if self._problems:
            raise InputError("\n".join(self._problems))

    def _quantities(self, column: str) -> tuple[Floats, Floats]:
        """The cells that are numbers, and in days those that are durations."""
        cells = self._table.frame[column]
        own = self._mapping.of(column)
        days = np.full(len(cells), np.nan)
        if _holds_stored_numbers(cells) and not (own.missing or own.codes or self._table.labels.get(column)):
            numbers = cells.to_numpy(dtype=np.float64, na_value=np.nan)
            if not np.isinf(numbers).any():
                return numbers, days
        text = self._spelt(column)
        # A code's value is a TOML number, which the table's decimal mark has no say in.
        coded = self._coded_numbers(column, text)
        is_coded = ~np.isnan(coded)
        text, relabelled = self._unlabelled(column, text.mask(is_coded, "") if is_coded.any() else text)
        typed = self._typed(column) & ~relabelled
        read = self._parse(text, typed)
        if read.wrong.any():
            days[read.wrong] = read_durations(text[read.wrong], typed[read.wrong])
        advice = f"Give it a value with {setting(column, 'codes')}, or list it under `missing`"
        self.flag(column, read.wrong & np.isnan(days), f"is not a number. {advice}")
        self.flag(column, read.ambiguous, AMBIGUOUS_NUMBER + self._why)
        return np.where(is_coded, coded, read.values), days

    def _unlabelled(self, column: str, text: "pd.Series[str]") -> tuple["pd.Series[str]", Bools]:
        """Among numbers or dates, a value with a label is a code. Also gives the cells that have one."""
        labels = {
            code: label
            for code, label in self._table.labels.get(column, {}).items()
            if label and simple_number(label) != simple_number(code)
        }
        choice = self._mapping.of(column).labels
        if not labels or choice is False:
            return text, np.zeros(len(text), dtype=bool)
        labelled = text.isin(list(labels)).to_numpy(dtype=bool)
        if choice:
            return text.mask(labelled, text.map(labels).astype(TEXT)), labelled
        advice = (
            f"List it under {setting(column, 'missing')}, give it a value with `codes`, "
            "or set `labels = false` if the numbers mean what they say"
        )
        self.flag(
            column, labelled, lambda cell: f"is labelled {labels[cell.strip()]!r}, as a code is. {advice}"
        )
        return text.mask(labelled, ""), labelled

    def _parse(self, text: "pd.Series[str]", typed: Bools) -> Numbers:
        notation = Notation(
            self._mapping.decimal, self._table.delimiter, lambda: self._file_marks, self._independent
        )
        return read_numbers(text, typed, notation)

    def _typed(self, column: str) -> Bools:
        if column in self._table.typed:
            return self._table.typed[column]
        return np.full(len(self._table.frame), self._table.frame[column].dtype.kind in "iufm")

    def _spelt(self, column: str) -> "pd.Series[str]":
        """Empty where the site's mapping says that a cell is missing."""
        text = self.text(column)
        if missing := self._mapping.of(column).missing:
            return text.mask(listed_missing(text, missing, self._table.labels.get(column, {})), "")
        return text

    def _coded_numbers(self, column: str, text: "pd.Series[str]") -> Floats:
        values = {}
        for cell, value in self._mapping.of(column).codes.items():
            if isinstance(value, str | bool):
                raise InputError(f"{setting(column, 'codes')} must give numbers, not {value!r}")
            values[plain(cell)] = value
        if not values:
            return np.full(len(text), np.nan)
        rows, spellings = pd.factorize(text)
        return np.array([values.get(plain(each), np.nan) for each in spellings], dtype=np.float64)[rows]

    @functools.cached_property
    def _file_marks(self) -> set[str]:
        head = Cells(Table("", self._table.frame.head(ROWS_THAT_SHOW_A_HABIT)))
        return clear_marks(
            head.text(column)[~self._typed(column)[:ROWS_THAT_SHOW_A_HABIT]]
            for column in map(str, self._table.frame)
        )


def _holds_stored_numbers(cells: "pd.Series[Any]") -> bool:
    return isinstance(cells.dtype, pd.ArrowDtype) and (cells.dtype.kind in "iu" or cells.dtype == DOUBLE)
