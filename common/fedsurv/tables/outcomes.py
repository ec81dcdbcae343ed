"""A table's follow-up times, and the signs that they or the statuses do not mean what they say."""

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.study import Outcome
from fedsurv.study.columns import DAYS_PER_UNIT
from fedsurv.tables.cells import Cells
from fedsurv.tables.mapping import Mapping, setting
from fedsurv.tables.numbers import MISSING
from fedsurv.tables.table import listed_missing

# Neighbouring units of time differ by a factor of four or more.
UNIT_RATIO = 4
LONGEST_FOLLOW_UP_YEARS = 100
# How programs export an empty cell. The other two are typed by someone who did not know.
BLANKS = sorted(set(MISSING) - {"missing", "?"})


def follow_up(outcome: Outcome, cells: Cells, mapping: Mapping) -> tuple[Floats, dict[str, Bools]]:
    """The times in the study's unit, and for each of their columns the rows in which it is missing."""
    if outcome.time:
        time, is_duration = cells.times(outcome.time, outcome.unit)
        cells.flag(outcome.time, time < 0, "is a negative time")
        # In R, days divided by 365.25 are still called days.
        if (
            is_duration.any()
            and not mapping.of(outcome.time).has_factor
            and _far_short(outcome, np.nanmax(time))
        ):
            advice = f"Correct its unit with {setting(outcome.time, 'factor')}, or set that to 1"
            cells.flag(
                outcome.time,
                time == np.nanmax(time),
                f"is the longest follow-up, far short of {outcome.max_time:g} {outcome.unit}. {advice}",
            )
        return time, {outcome.time: np.isnan(time)}
    assert outcome.start
    assert outcome.end
    start, end = cells.dates([outcome.start, outcome.end])
    if not mapping.end_before_start:
        advice = 'Check `date_order`, or set `end_before_start = "missing"` in a mapping file'
        cells.flag(outcome.end, end < start, f"is before the patient's {outcome.start!r}. {advice}")
    time = np.where(end < start, np.nan, end - start) / DAYS_PER_UNIT[outcome.unit]
    return time, {outcome.start: np.isnan(start), outcome.end: np.isnan(end) | (end < start)}


def check_blank_status(
    outcome: Outcome, cells: Cells, mapping: Mapping, status: Floats, time: Floats
) -> None:
    """Some exports mark only the events. Leaving out the blanks would keep only the patients who died."""
    kinds = np.unique(status[~np.isnan(status)] < len(outcome.event_values))
    if len(kinds) != 1:
        return
    text = cells.text(outcome.event)
    blank = text.str.lower().isin(BLANKS).to_numpy(dtype=bool) & np.isnan(status) & ~np.isnan(time)
    blank &= ~listed_missing(text, mapping.of(outcome.event).missing, {})
    lacking = "censored" if kinds[0] else "an event"
    for spelling in text[blank].unique():
        advice = (
            f'Give "{spelling}" a code with {setting(outcome.event, "codes")}, or list it under `missing`'
        )
        rows = blank & (text == spelling).to_numpy(dtype=bool)
        cells.flag(outcome.event, rows, f"may mean {lacking}, since no other row does. {advice}")


def check_placeholder_times(outcome: Outcome, cells: Cells, time: Floats) -> None:
    """99999 or 1900-01-01 would pass as survival to the end. If many times are long, the unit is at fault."""
    longest = max(
        LONGEST_FOLLOW_UP_YEARS * DAYS_PER_UNIT["years"] / DAYS_PER_UNIT[outcome.unit], 2 * outcome.max_time
    )
    if (time > longest).any() and np.nanmedian(time) <= outcome.max_time:
        column = outcome.time or str(outcome.start)
        advice = f"If it stands for unknown, list it under {setting(column, 'missing')}; or set `time_unit`"
        cells.flag(
            column, time > longest, f"makes a follow-up of over {LONGEST_FOLLOW_UP_YEARS} years. {advice}"
        )


def unit_warnings(outcome: Outcome, time: Floats) -> list[str]:
    advice = f"The study counts in {outcome.unit}; if the table does not, set `time_unit` in a mapping file."
    # A simulation's report repeats these warnings, and the exact time is one patient's.
    longest = f"about {float(f'{time.max():.2g}'):g}"
    if _far_short(outcome, time.max()):
        return [f"Follow-up ends by {longest}, far short of the max_time of {outcome.max_time:g}. {advice}"]
    if np.quantile(time, 0.9) > outcome.max_time * UNIT_RATIO * 0.7:
        return [f"Follow-up runs to {longest}, far past the max_time of {outcome.max_time:g}. {advice}"]
    return []


def _far_short(outcome: Outcome, longest: float) -> bool:
    return longest < min(outcome.max_time / UNIT_RATIO, max(outcome.horizon, outcome.max_time / 10))
