"""Dates, in any spelling whose meaning is certain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedsurv.arrays import Bools, Floats

_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].*)?|(19|20)[0-9]{6}"
_ZONED = r".{10}[T ].*[-+Z].*"
_OFFSET = r"(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?$"
_CERTAIN = ("%Y-%m-%d", "%d-%b-%Y", "%d%b%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
_ORDERS = {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"}
# The date must have a digit, since pandas reads "now" and "today" under any format.
_WITH_TIME_OF_DAY = (
    r"^(?P<date>.*?[0-9].*?)(?:(?:,? +|[:T])(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?(?: ?(?P<half>[AaPp])[Mm])?)?$"
)


@dataclass(frozen=True)
class Dates:
    days: Floats  # NaN where the cell is no date, or is ambiguous
    ambiguous: Bools
    conflicting: bool  # no one order fits all cells
    offsets: Floats  # in days ahead of UTC, and NaN where the cell names no zone


def read_dates(cells: "pd.Series[str]", order: str | None, *, independent: bool = False) -> Dates:
    """Day or month first is settled by ``order``, or else by the cells that allow only one of them.

    With ``independent``, other cells settle nothing.
    """
    position, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype=object)
    is_iso = text.str.fullmatch(_ISO).to_numpy(dtype=bool)
    zoned = text.str.fullmatch(_ZONED).to_numpy(dtype=bool)
    days = np.full(len(text), np.nan)
    # Apart, or pandas gives a time without a zone that of an earlier cell.
    for part in (is_iso & zoned, is_iso & ~zoned):
        days[part] = _days(text[part], "ISO8601")

    rest = np.isnan(days)
    parts = text[rest].str.extract(_WITH_TIME_OF_DAY)
    date = parts["date"].fillna("").str.replace(r"[-./, ]+", "-", regex=True)
    clock = _time_of_day(parts)
    certain = np.full(len(date), np.nan)
    for spelling in _CERTAIN:
        certain = np.where(np.isnan(certain), _days(date, spelling), certain)
    readings = {name: _days(date, spelling) for name, spelling in _ORDERS.items()}
    either = ~np.isnan(np.fmax(*readings.values()))
    fitting = (
        [order] if order else [name for name, read in readings.items() if not np.isnan(read[either]).any()]
    )
    unsettled = either & (len(fitting) != 1) & (readings["dmy"] != readings["mdy"])
    if independent and not order:
        unsettled |= abs(readings["dmy"] - readings["mdy"]) > 0
    days[rest] = np.where(either & ~unsettled, readings[(fitting or ["dmy"])[0]], certain) + clock
    ambiguous = np.zeros(len(text), dtype=bool)
    ambiguous[rest] = unsettled
    offsets = np.full(len(text), np.nan)
    offsets[is_iso & zoned] = _offsets(text[is_iso & zoned])
    return Dates(days[position], ambiguous[position], not fitting, offsets[position])


def _offsets(text: "pd.Series[str]") -> Floats:
    parts = text.str.extract(_OFFSET)
    hours, minutes = np.nan_to_num(parts[["hours", "minutes"]].to_numpy(dtype=np.float64)).T
    return np.asarray(np.where(parts["sign"] == "-", -1, 1) * (60 * hours + minutes) / 1440)


def _time_of_day(parts: pd.DataFrame) -> Floats:
    """In days, or NaN for an hour that the clock does not have."""
    hour, minute, second = np.nan_to_num(parts[["hour", "minute", "second"]].to_numpy(dtype=np.float64)).T
    twelve_hour = parts["half"].notna().to_numpy()
    possible = hour <= np.where(twelve_hour, 12, 24)
    hour = np.where(twelve_hour, hour % 12 + 12 * parts["half"].isin(["P", "p"]), hour)
    return np.where(possible, (3600 * hour + 60 * minute + second) / 86_400, np.nan)


def _days(text: "pd.Series[str]", spelling: str) -> Floats:
    since = pd.to_datetime(text, format=spelling, errors="coerce", utc=True) - pd.Timestamp(0, tz="UTC")
    return np.asarray(since / pd.Timedelta(days=1), dtype=np.float64)
