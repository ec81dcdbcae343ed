"""Dates, in any spelling whose meaning is certain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats

_CERTAIN = ("%Y-%m-%d", "%d-%b-%Y", "%d%b%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
_ORDERS = {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"}
_TIME_OF_DAY = r"^(.*?)(?:[ :T]([0-9]{1,2}:[0-9]{2})(:[0-9]{2})?)?$"


@dataclass(frozen=True)
class Dates:
    days: Floats  # NaN where the cell is no date, or is ambiguous
    ambiguous: Bools
    conflicting: bool  # no one order fits all cells


def read_dates(cells: "pd.Series[str]", order: str | None) -> Dates:
    """Day or month first is settled by ``order``, or else by the cells that allow only one of them."""
    position, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype=object)
    is_iso = text.str.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].*)?|(19|20)[0-9]{6}")
    days = _days(text.where(is_iso), "ISO8601")

    parts = text.mask(is_iso).str.extract(_TIME_OF_DAY)
    date = parts[0].str.replace(r"[-./, ]+", "-", regex=True)
    clock = pd.to_timedelta(parts[1].fillna("0:00") + parts[2].fillna(":00"), errors="coerce") / pd.Timedelta(
        days=1
    )
    for spelling in _CERTAIN:
        days = np.where(np.isnan(days), _days(date, spelling) + clock, days)
    readings = {name: _days(date, spelling) + clock.to_numpy() for name, spelling in _ORDERS.items()}
    either = ~np.isnan(np.fmax(*readings.values()))
    fitting = (
        [order] if order else [name for name, read in readings.items() if not np.isnan(read[either]).any()]
    )
    ambiguous = either & (len(fitting) != 1) & (readings["dmy"] != readings["mdy"])
    days = np.where(either & ~ambiguous, readings[(fitting or ["dmy"])[0]], days)
    return Dates(days[position], ambiguous[position], not fitting)


def _days(text: "pd.Series[str]", spelling: str) -> Floats:
    since = pd.to_datetime(text, format=spelling, errors="coerce", utc=True) - pd.Timestamp(0, tz="UTC")
    return np.asarray(since / pd.Timedelta(days=1), dtype=np.float64)
