"""Numbers with either decimal mark, and perhaps with thousands set apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.arrays import Bools, Floats

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing", ".", "?"),
    "'--",  # as the Genomic Data Commons writes it
)
# Among levels a dash can mean negative, so only among numbers is it missing.
MISSING_NUMBER = (*MISSING, "-", "--")

_EITHER_WAY = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_SPACE = "[ \u00a0\u202f'\u2019]"  # or an apostrophe, between thousands
_MARKS = {".": (r"\.", ","), ",": (",", r"\.")}  # as patterns: the decimal mark, and the other one
_DURATION = (
    r"^(?:(?P<days>-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?) days?,? ?)?"
    r"(?:\+?(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?$"
)


@dataclass(frozen=True)
class Numbers:
    values: Floats  # NaN where the cell is missing, wrong or ambiguous
    wrong: Bools
    ambiguous: Bools


@dataclass(frozen=True)
class Notation:
    """What is known of how a file writes its numbers."""

    decimal: str | None = None
    delimiter: str = ""
    file_marks: Callable[[], set[str]] = set
    independent: bool = False  # whether other cells may only cast doubt on a cell, and never settle it


def read_numbers(text: "pd.Series[str]", typed: Bools, notation: Notation) -> Numbers:
    """``typed`` cells were numbers in the file, and have a decimal point however its text is written."""
    if not typed.any():
        return _read_text(text, notation)
    if typed.all():
        return _read_text(text, Notation("."))
    stored = _read_text(text.where(typed, ""), Notation("."))
    written = _read_text(text.mask(typed, ""), notation)
    values = np.where(typed, stored.values, written.values)
    return Numbers(values, stored.wrong | written.wrong, written.ambiguous)


def read_durations(text: "pd.Series[str]", typed: Bools) -> Floats:
    """In days, from cells such as ``416 days``, ``3 days 12:00:00`` or ``36:00:00``. NaN for any other."""
    parts = pc.extract_regex(pa.array(text), _DURATION)
    days, hours, minutes, seconds = (pc.struct_field(parts, at) for at in range(4))
    total = np.zeros(len(text))
    for part, per_day in ((days, 1), (hours, 24), (minutes, 1440), (seconds, 86_400)):
        total += np.asarray(pc.cast(pc.if_else(pc.equal(part, ""), "0", part), pa.float64())) / per_day
    doubtful = _fullmatch(text, f"{_EITHER_WAY} .*") & ~typed
    return np.where(doubtful | _fullmatch(text, ""), np.nan, total)


def _read_text(text: "pd.Series[str]", notation: Notation) -> Numbers:
    """A cell such as 1,234 is read as its column's other cells show, or else the file's."""
    decimal = notation.decimal
    point_is_usual = notation.delimiter != ";"
    values = _read_uniform(text, notation)
    if values is not None and not np.isinf(values).any():
        none = np.zeros(len(text), dtype=bool)
        return Numbers(values, none, none)

    text = text.str.replace("\u2212", "-")
    if (spaced := _fullmatch(text, f"[-+]?[1-9][0-9]{{0,2}}({_SPACE}[0-9]{{3}})+([.,][0-9]+)?")).any():
        text = text.mask(spaced, text.str.replace(_SPACE, "", regex=True))
    either_way = _fullmatch(text, _EITHER_WAY)
    has_comma = text.str.contains(",", regex=False).to_numpy(dtype=bool)
    marks = {decimal} if decimal else clear_marks([text]) or notation.file_marks()
    if not marks and point_is_usual and not has_comma.any():
        marks = {"."}
    ambiguous = either_way & (len(marks) != 1)
    if notation.independent and not decimal:
        # Only the reading that needs no other cell stands: a point, in a file where that is usual.
        ambiguous |= either_way & (has_comma | (marks != {"."}) | (not point_is_usual))
    point, group = _MARKS["," if marks == {","} else "."]
    plain_number = f"([0-9]+({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?"
    grouped_number = f"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+({point}[0-9]*)?"
    valid = _fullmatch(text, f"[-+]?({plain_number}|{grouped_number})") & ~ambiguous
    values = _cast(text.where(valid).str.replace(group, "", regex=True).str.replace(",", "."))
    assert values is not None
    # Among decimals that are all below a hundred, 1,234 is as likely a slip of the mark.
    grouped = either_way & (abs(values) >= 1000)
    others = values[~grouped & np.isfinite(values)]
    if not decimal and grouped.any() and not (abs(others) >= 100).any() and (others % 1 > 0).any():
        ambiguous |= grouped
    wrong = ~(np.isfinite(values) | ambiguous | text.str.lower().isin(MISSING_NUMBER).to_numpy(dtype=bool))
    return Numbers(np.where(wrong | ambiguous, np.nan, values), wrong, ambiguous)


def _read_uniform(text: "pd.Series[str]", notation: Notation) -> Floats | None:
    """The quick way, for a column that has the file's one decimal mark and no thousands marks."""
    marks = {notation.decimal} if notation.decimal else notation.file_marks()
    if (blank := text.isin(("", "NA"))).any():
        text = text.mask(blank)
    if "," not in marks and (notation.decimal or notation.delimiter != ";"):
        return _cast(text)
    if marks != {","} or text.str.contains(".", regex=False).any():
        return None
    if notation.independent and not notation.decimal and _fullmatch(text.fillna(""), _EITHER_WAY).any():
        return None
    return _cast(text.str.replace(",", "."))


def clear_marks(columns: "Iterable[pd.Series[str]]") -> set[str]:
    """The marks that some cell can be using only as a decimal mark."""
    marks = set()
    for text in columns:
        for mark, (point, group) in _MARKS.items():
            holding = (
                text[text.str.contains(mark, regex=False).to_numpy(dtype=bool)]
                if mark not in marks
                else text[:0]
            )
            shown = _fullmatch(holding, f"[-+]?[0-9]*({group}[0-9]{{3}})*{point}[0-9]+([eE][-+]?[0-9]+)?")
            if (shown & ~_fullmatch(holding, _EITHER_WAY)).any():
                marks.add(mark)
    return marks


def _fullmatch(text: "pd.Series[str]", pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$"), dtype=bool)


def _cast(text: "pd.Series[str]") -> Floats | None:
    try:
        return np.asarray(
            pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64
        )
    except pa.ArrowInvalid:
        return None
