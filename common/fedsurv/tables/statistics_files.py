"""Files of SPSS, Stata and SAS, in which a date is a number with a display format."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedsurv.arrays import Floats
from fedsurv.tables.grid import Grid, check_size
from fedsurv.tables.typed import SECONDS_PER_DAY, calendar_days, durations, labels_by_text, moments

KINDS = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
TRANSPORT_RECORD = 80  # bytes

# In days before 1970: SAS and Stata count from 1960, and SPSS from 14 October 1582.
_SINCE_1960 = 3653
_SINCE_1582 = 141_428


def _days_since_1960(days: Floats) -> Any:
    return calendar_days(days - _SINCE_1960)


def _seconds_since_1960(seconds: Floats) -> Any:
    return moments(seconds - _SINCE_1960 * SECONDS_PER_DAY)


def _months_since_1960(months: Floats, later_days: Floats | float = 0.0) -> Any:
    month = np.datetime64("1960-01") + np.nan_to_num(months).clip(-1e5, 1e5).astype("timedelta64[M]")
    first_day = month.astype("datetime64[D]").astype(np.float64)
    return calendar_days(np.where(np.isnan(months), np.nan, first_day + later_days))


# The first pattern that matches a column's format says what its numbers count. The library's own
# conversion knows only a few exact formats, and wraps a duration round at 24 hours.
Conversions = dict[str, Callable[[Floats], Any]]
_STATA: Conversions = {
    r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|\.s+|[:_])+": lambda milliseconds: durations(milliseconds / 1000),
    r"%-?t[cC].*": lambda milliseconds: _seconds_since_1960(milliseconds / 1000),
    r"%-?t?d.*": _days_since_1960,
    r"%-?tw.*": lambda weeks: _months_since_1960(weeks // 52 * 12, weeks % 52 * 7),  # always 52 to a year
    r"%-?tm.*": _months_since_1960,
    r"%-?tq.*": lambda quarters: _months_since_1960(3 * quarters),
    r"%-?th.*": lambda halves: _months_since_1960(6 * halves),
}
_SAS: Conversions = {
    r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
    r"|(E|B|IS)8601(D[NTXZ]|LX))[\d.]*": _seconds_since_1960,
    r"(?i)(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601TM)[\d.]*": durations,
    r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(E|B|IS)8601DA|(WEEK|WORD)DAT[EX]|MONYY|YYMON"
    r"|JULIAN|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|YEAR|QTRR?|MONTH|MONNAME|WEEKDAY|DOWNAME|DAY)[\d.]*": (
        _days_since_1960
    ),
}
_SPSS: Conversions = {
    r"(DATETIME|YMDHMS)[\d.]*": lambda seconds: moments(seconds - _SINCE_1582 * SECONDS_PER_DAY),
    r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": lambda seconds: calendar_days(
        seconds / SECONDS_PER_DAY - _SINCE_1582
    ),
    r"[DM]?TIME[\d.]*": durations,
}
_CONVERSIONS = {"sav": _SPSS, "dta": _STATA, "sas7bdat": _SAS, "xport": _SAS}


def read_statistics_file(path: Path, kind: str) -> Grid:
    # A transport file does not count its rows, so the library would give as many as are left.
    if kind == "xport" and path.stat().st_size % TRANSPORT_RECORD:
        raise ValueError(f"its length is no multiple of {TRANSPORT_RECORD} bytes")
    try:
        return _read(path, kind, None)
    except UnicodeDecodeError:  # a transport file names no encoding, and SAS on Windows writes this one
        return _read(path, kind, "WINDOWS-1252")


def _read(path: Path, kind: str, encoding: str | None) -> Grid:
    import pyreadstat

    read = partial(getattr(pyreadstat, f"read_{kind}"), encoding=encoding)
    meta = read(str(path), metadataonly=True)[1]
    check_size(path, rows=meta.number_rows or 0, columns=meta.number_columns)
    frame, meta = read(str(path), disable_datetime_conversion=True)
    columns = []
    labels = {}
    for position, name in enumerate(frame):
        storage = meta.readstat_variable_types[name]
        display = meta.original_variable_types.get(name) or ""
        columns.append(_column(frame[name], storage, display, kind))
        # Stata also labels its missing values .a to .z, which the library gives as letters.
        named = {
            code: label
            for code, label in meta.variable_value_labels.get(name, {}).items()
            if isinstance(code, str) == (storage == "string")
        }
        if named:
            codes = _column(list(named), storage, display, kind)
            labels[position] = labels_by_text(codes, list(named.values()))
    return Grid(list(frame), 0, columns, 1 + np.arange(len(frame)), labels=labels)


def _column(cells: Any, storage: str, display: str, kind: str) -> Any:
    if storage == "string":
        return pa.array(cells, pa.string(), from_pandas=True)
    numbers = np.asarray(cells, dtype=np.float64)
    for pattern, convert in _CONVERSIONS[kind].items():
        if re.fullmatch(pattern, display):
            return convert(numbers)
    # Single precision is kept, or 0.7 would come back as 0.699999988.
    return pa.array(numbers.astype(np.float32) if storage == "float" else numbers, from_pandas=True)
