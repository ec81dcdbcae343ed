"""``fedsurv init``: a first study file, from pilot or public data.

A study is shared with everyone. So each number in the draft is rounded outward from a value that ten
patients back, and a level is named only if ten patients have it.
"""

import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.tables.cells import Cells
from fedsurv.tables.dates import read_dates
from fedsurv.tables.formats import read_grid
from fedsurv.tables.mapping import Mapping
from fedsurv.tables.names import plain
from fedsurv.tables.numbers import MISSING
from fedsurv.tables.table import read_table

BACKING = 10
MAX_LEVELS = 20
MAX_COLUMNS = 1000
IDENTIFIER_WORDS = {
    *("id", "pid", "patid", "patientid", "subjid", "usubjid", "mrn", "ssn", "nhs"),
    *("name", "surname", "initials", "dob", "birth", "address", "postcode", "zip", "phone", "email"),
}


def draft_study(path: Path, time: str, event: str, unit: str) -> str:
    header = [name.strip() for name in read_grid(path, [time, event]).header]
    others = [name for name in header if name and plain(name) not in (plain(time), plain(event))]
    if len(others) > MAX_COLUMNS:
        raise InputError(
            f"{path} has over {MAX_COLUMNS:,} columns; for genes, write an [expression] table by hand"
        )
    cells = Cells(read_table(path, [time, event, *others], Mapping())[0])
    follow_up = cells.numbers(time)
    cells.raise_problems()
    follow_up = np.sort(follow_up[follow_up > 0])
    if len(follow_up) < 2 * BACKING:
        raise InputError(f"{path} has fewer than {2 * BACKING} follow-up times, too few to draft bounds from")
    middle = float(np.median(follow_up))
    return "\n".join(
        [
            "# A draft. Fill in the empty values, and check every bound against your data dictionary.",
            f"name = {_toml(path.stem)}",
            "",
            "[outcome]",
            f"time = {_toml(time)}",
            f"unit = {_toml(unit)}  # hours, days, weeks, months or years",
            f"event = {_toml(event)}",
            "event_values = []  # the codes that mean the event; they are never guessed",
            "censored_values = []  # the codes that mean censored",
            f"max_time = {_outward(0, 1.2 * follow_up[-BACKING])[1]:g}  # later times are censored here",
            f"horizon = {_outward(middle / 2, middle)[0]:g}  # when risk is scored",
            "",
            "[covariates]",
            "# Remove any that is not known at time zero. Add rare levels; the first level is the reference.",
            "# A value outside `range` is an error. Private synthesis clips to `typical`.",
            *(_covariate(column, cells) for column in others),
            "",
            "[method]",
            'name = "cox"  # or syndsurv, fedavg, fedprox, fedadam or adfed',
            "",
        ]
    )


def _covariate(column: str, cells: Cells) -> str:
    text = cells.text(column)
    text = text[~text.str.lower().isin(MISSING)]
    words = set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", column).lower()))
    read = cells.parse_numbers(column)
    numbers = np.sort(read.values[~np.isnan(read.values)])
    is_numeric = len(numbers) >= 0.9 * len(text) > 0
    all_distinct = text.nunique() > 0.98 * len(text) and not (is_numeric and (numbers % 1).any())
    if words & IDENTIFIER_WORDS or all_distinct or (not is_numeric and _looks_like_dates(text)):
        return f"# Left out as an identifier or a date: {_toml(column)}"
    counts = pd.Series(numbers).value_counts() if is_numeric else text.value_counts()
    if is_numeric and len(counts) > 2 and len(numbers) >= 2 * BACKING:
        return f"{_toml(column)} = {_bounds(numbers)}"
    levels = sorted(counts.index[counts >= BACKING])
    if not 2 <= len(levels) <= MAX_LEVELS:
        return f"# {_toml(column)} = {{ levels = [] }}  # too few or too many common values to list"
    listed = ", ".join(f"{each:.10g}" if is_numeric else _toml(each) for each in levels)
    return f"{_toml(column)} = {{ levels = [{listed}] }}"


def _bounds(numbers: Floats) -> str:
    low, high = float(numbers[BACKING - 1]), float(numbers[-BACKING])
    span = high - low or abs(high) or 1.0
    floor = 0 if low >= 0 else -np.inf
    typical = _outward(max(low - span / 20, floor), high + span / 20)
    wide = _outward(max(low - span, floor), high + 2 * span)
    return "{{ range = [{:.10g}, {:.10g}], typical = [{:.10g}, {:.10g}] }}".format(*wide, *typical)


def _outward(low: float, high: float) -> tuple[float, float]:
    """To a round step of a fifth to a twentieth of the span."""
    step = 10.0 ** math.floor(math.log10((high - low) / 5))
    step *= 5 if (high - low) / step > 25 else 2 if (high - low) / step > 20 else 1
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _looks_like_dates(text: "pd.Series[str]") -> bool:
    read = read_dates(text.head(200), None)
    return bool(np.mean(~np.isnan(read.days) | read.ambiguous) > 0.5) if len(text) else False


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
