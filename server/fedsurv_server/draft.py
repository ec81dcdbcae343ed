"""``fedsurv init``: a first study file, from pilot or public data.

A study is shared with everyone. So each number in the draft is rounded outward from a value that ten
patients back, and a level is named only if ten patients have it.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import tomlkit
from tomlkit.items import InlineTable, Item
from tomlkit.items import Table as TomlTable

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.command import argument_text
from fedsurv.errors import InputError
from fedsurv.study.columns import Unit
from fedsurv.tables.cells import Cells
from fedsurv.tables.dates import read_dates
from fedsurv.tables.formats import read_grid
from fedsurv.tables.grid import Labels
from fedsurv.tables.mapping import ColumnMapping, Mapping
from fedsurv.tables.names import plain
from fedsurv.tables.numbers import MISSING, MISSING_NUMBER
from fedsurv.tables.table import Table, table_of
from fedsurv.tables.unpacking import unpacked_name

BACKING = 10
MAX_LEVELS = 20
MAX_COLUMNS = 1000
IDENTIFIER_WORDS = {
    *("id", "pid", "patid", "patientid", "subjid", "usubjid", "mrn", "ssn", "nhs"),
    *("name", "surname", "initials", "dob", "birth", "address", "postcode", "zip", "phone", "email"),
}
PATIENT_ID = re.compile(
    r"(bcr)?(patient|pat|pt|p|subject|u?subj|participant|person|case|record|study|sample)?(submitter)?"
    r"(id|identifier|barcode)|(patient|pat|subject|subj|participant|case|record)(no|nr|num|number)"
    r"|patient|subject|participant|mrn"
)
UNITS: dict[str, Unit] = {unit: unit for unit in get_args(Unit)}


@dataclass(frozen=True)
class Pilot:
    """The table that a draft is made from."""

    cells: Cells
    labels: dict[str, Labels]
    patient: Ints  # a number for each row, shared by the rows of one id

    def once_each(self, filled: Bools) -> Ints:
        """Each patient's first filled row, so that ten rows of one patient back nothing."""
        rows = np.flatnonzero(filled)
        return rows[np.unique(self.patient[rows], return_index=True)[1]]


def draft_study(path: Path, time: str, event: str, unit: str) -> str:
    grid = read_grid(path, [time, event])
    header = [name.strip() for name in grid.header]
    others = [name for name in header if name and plain(name) not in (plain(time), plain(event))]
    if len(others) > MAX_COLUMNS:
        raise InputError(
            f"{path} has over {MAX_COLUMNS:,} columns; for genes, write an [expression] table by hand"
        )
    table = table_of(path, grid, [time, event, *others], Mapping(), unmapped=[time, event, *others])
    codes = _codes_among_times(table, time)
    cells = Cells(replace(table, mapping=Mapping(columns={time: ColumnMapping(missing=codes)})))
    follow_up, is_duration = cells.times(time, UNITS.get(unit, "days"))
    cells.raise_problems()
    identifier = _find_id(others, cells, follow_up)
    patient = np.arange(len(follow_up))
    if identifier:
        ids = cells.text(identifier).str.lower()
        patient = np.where(ids.isin(MISSING), -1 - patient, pd.factorize(ids)[0])
    pilot = Pilot(cells, table.labels, patient)
    follow_up = np.sort(pd.Series(follow_up).groupby(patient).max().loc[lambda longest: longest > 0])
    if len(follow_up) < 2 * BACKING:
        raise InputError(f"{path} has fewer than {2 * BACKING} follow-up times, too few to draft bounds from")

    outcome = _outcome(time, event, unit or ("days" if is_duration.any() else ""), follow_up)
    if codes:
        note = "some cells are words or have labels: list them under `missing` in a mapping file"
        outcome["time"] = _noted(time, note)
    if identifier:
        repeats = len(np.unique(patient)) < len(patient)
        note = (
            "it repeats here: set `repeated_ids` in a mapping file" if repeats else "it never leaves a site"
        )
        outcome.add("id", _noted(identifier, f"finds a patient who is there twice; {note}"))
    covariates = tomlkit.table()
    covariates.add(
        tomlkit.comment(
            "Remove any that is not known at time zero. Add rare levels; the first level is the reference."
        )
    )
    covariates.add(
        tomlkit.comment("A value outside `range` is an error. Private synthesis clips to `typical`.")
    )
    for column in others:
        if column != identifier:
            _add_covariate(covariates, column, pilot)
    draft = tomlkit.document()
    draft.add(
        tomlkit.comment(
            "A draft. Fill in the empty values, and check every bound against your data dictionary."
        )
    )
    draft["name"] = argument_text(unpacked_name(path).stem)
    draft["outcome"] = outcome
    draft["covariates"] = covariates
    draft["method"] = tomlkit.table().add(
        "name", _noted("cox", "or syndsurv, syndsurv-joint, fedavg, fedprox, fedadam or adfed")
    )
    return draft.as_string()


def _outcome(time: str, event: str, unit: str, follow_up: Floats) -> TomlTable:
    """``follow_up`` is sorted."""
    median = float(np.median(follow_up))
    outcome = tomlkit.table()
    outcome.add("time", time)
    outcome.add("unit", _noted(unit, "hours, days, weeks, months or years"))
    outcome.add("event", event)
    outcome.add("event_values", _noted([], "the codes that mean the event; they are never guessed"))
    outcome.add("censored_values", _noted([], "the codes that mean censored"))
    outcome.add(
        "max_time", _noted(_outward(0, 1.2 * follow_up[-BACKING])[1], "later times are censored here")
    )
    outcome.add("horizon", _noted(_outward(median / 2, median)[0], "when risk is scored"))
    return outcome


def _codes_among_times(table: Table, time: str) -> list[str]:
    """Words and labelled values, which bound nothing. None if there is little else, as in a wrong column."""
    text = Cells(table).text(time)
    text = text[~text.str.lower().isin(MISSING_NUMBER)]
    is_code = ~text.str.contains("[0-9]") | text.isin(list(table.labels[time]))
    return list(text[is_code].unique()[:MAX_LEVELS]) if (~is_code).sum() >= 2 * BACKING else []


def _find_id(columns: list[str], cells: Cells, follow_up: Floats) -> str | None:
    """A column that is named as a patient's id is, or else any id that differs on every row."""
    candidates = []
    for position, column in enumerate(columns):
        named = PATIENT_ID.fullmatch(re.sub(r"[\W_]", "", column.lower()))
        if named or "id" in _words(column):
            text = cells.text(column)
            ids = text[~text.str.lower().isin(MISSING)]
            distinct = ids.nunique()
            if distinct >= 2 * BACKING and 2 * len(ids) > len(text) and (named or distinct == len(ids)):
                # A patient may have several samples, so the coarsest id is the patient's. But the id
                # of a study may be that of a trial, among several that were pooled.
                doubtful = not named or "study" in column.lower()
                # And that of a case may be shared with its matched controls, who have other times.
                if "case" in column.lower():
                    times = pd.Series(follow_up, text.index)[ids.index].groupby(ids).nunique()
                    doubtful |= bool((times > 1).any())
                candidates.append((doubtful, distinct, position, column))
    return min(candidates)[-1] if candidates else None


def _add_covariate(covariates: TomlTable, column: str, pilot: Pilot) -> None:
    text = pilot.cells.text(column)
    lower = text.str.lower()
    # None is the one spelling of missing that is also a usual level, as of a treatment.
    nones = text.iloc[pilot.once_each((lower == "none").to_numpy(dtype=bool))]
    none_levels = _common(nones)
    rows = pilot.once_each(~lower.isin(MISSING).to_numpy(dtype=bool))
    values = pilot.cells.parse_numbers(column).values[rows]
    text = text.iloc[rows]
    labels = pilot.labels[column]
    labelled = text.isin(list(labels)).to_numpy(dtype=bool)
    dashes = text.isin(MISSING_NUMBER).sum()
    is_numeric = np.sum(~np.isnan(values)) >= 0.9 * (len(text) - dashes) > 0
    numbers = np.sort(values[~np.isnan(values) & ~labelled])
    all_distinct = text.nunique() > 0.98 * len(text) and not (is_numeric and (numbers % 1).any())
    key = tomlkit.key(column).as_string()
    if (
        _words(column) & IDENTIFIER_WORDS
        or (all_distinct and len(text))
        or (not is_numeric and _looks_like_dates(text))
    ):
        covariates.add(
            tomlkit.comment(f"Left out as an identifier or a date: {tomlkit.string(column).as_string()}")
        )
        return
    if is_numeric and len(np.unique(numbers)) > 2 and len(numbers) >= 2 * BACKING:
        bounds = _bounds(numbers)
        if labelled.any():
            bounds.comment("some values have labels: list them under `missing` in a mapping file")
        elif none_levels:
            bounds.comment("None is read as missing; if it means zero, set `codes` in a mapping file")
        covariates.add(column, bounds)
        return
    levels: list[Any]
    if len(text) and labelled.all():
        levels = [labels[code] for code in sorted(_common(text), key=list(labels).index) if labels[code]]
        levels = list(dict.fromkeys(levels))
    elif is_numeric:
        counts = pd.Series(values).value_counts()
        levels = [_tidy(each) for each in sorted(counts.index[counts >= BACKING])]
    else:
        levels = _common(text)
    entry = tomlkit.inline_table().add("levels", [*none_levels, *levels])
    if not 2 <= len(none_levels) + len(levels) <= MAX_LEVELS:
        covariates.add(
            tomlkit.comment(f"{key} = {{ levels = [] }}  # too few or too many common values to list")
        )
        return
    if none_levels:
        entry.comment("remove None if it means missing")
    covariates.add(column, entry)


def _common(text: "pd.Series[str]") -> list[str]:
    """The values that enough patients have, each in its most usual spelling."""
    usual: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling, count in text.value_counts().items():
        counts[usual.setdefault(plain(str(spelling)), str(spelling))] += count
    return sorted(spelling for spelling, count in counts.items() if count >= BACKING)


def _bounds(numbers: Floats) -> InlineTable:
    low = float(numbers[BACKING - 1])
    high = float(numbers[-BACKING])
    span = high - low or abs(high) or 1.0
    floor = 0 if low >= 0 else -np.inf
    bounds = tomlkit.inline_table()
    bounds.add("range", list(_outward(max(low - span, floor), high + 2 * span)))
    bounds.add("typical", list(_outward(max(low - span / 20, floor), high + span / 20)))
    return bounds


def _outward(low: float, high: float) -> tuple[float, float]:
    """To a round step of a fifth to a twentieth of the span."""
    step = 10.0 ** math.floor(math.log10((high - low) / 5))
    step *= 5 if (high - low) / step > 25 else 2 if (high - low) / step > 20 else 1
    return _tidy(math.floor(low / step) * step), _tidy(math.ceil(high / step) * step)


def _tidy(number: float) -> float:
    """Without the last bits of rounding, and as an integer if it is whole."""
    rounded = float(f"{number:.10g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded


def _words(column: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", column).lower()))


def _looks_like_dates(text: "pd.Series[str]") -> bool:
    read = read_dates(text.head(200), None)
    return bool(np.mean(~np.isnan(read.days) | read.ambiguous) > 0.5) if len(text) else False


def _noted(value: Any, note: str) -> Item:
    item: Item = tomlkit.item(value)
    return item.comment(note)
