"""Numbers with either decimal mark, and perhaps with thousands set apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedsurv.arrays import Bools, Floats

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing", ".", "?")
# Among levels a dash can mean negative, so only among numbers is it missing.
MISSING_NUMBER = (*MISSING, "-", "--")

_EITHER_WAY = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_SPACE = "[ \u00a0\u202f'\u2019]"  # or an apostrophe, between thousands
_MARKS = {".": (r"\.", ","), ",": (",", r"\.")}  # as patterns: the decimal mark, and the other one


@dataclass(frozen=True)
class Numbers:
    values: Floats  # NaN where the cell is missing, wrong or ambiguous
    wrong: Bools
    ambiguous: Bools


def read_numbers(
    text: "pd.Series[str]", decimal: str | None, file_marks: Callable[[], set[str]], delimiter: str
) -> Numbers:
    """A cell such as 1,234 is read as its column's other cells show, or else the file's."""
    none = np.zeros(len(text), dtype=bool)
    if decimal != "," and delimiter != ";" and not (decimal is None and "," in file_marks()):
        values = _cast(text.mask(text.isin(("", "NA"))))
        if values is not None and not np.isinf(values).any():
            return Numbers(values, none, none)

    text = text.str.replace("\u2212", "-")
    if (spaced := _fullmatch(text, f"[-+]?[1-9][0-9]{{0,2}}({_SPACE}[0-9]{{3}})+([.,][0-9]+)?")).any():
        text = text.mask(spaced, text.str.replace(_SPACE, "", regex=True))
    either_way = _fullmatch(text, _EITHER_WAY)
    marks = {decimal} if decimal else clear_marks([text]) or file_marks()
    if not marks and delimiter != ";" and not text.str.contains(",", regex=False).any():
        marks = {"."}
    mark = "," if marks == {","} else "."
    point, group = _MARKS[mark]
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    ambiguous = either_way & (len(marks) != 1)
    valid = _fullmatch(text, f"[-+]?({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?") & ~ambiguous
    values = _cast(text.where(valid).str.replace(group, "", regex=True).str.replace(",", "."))
    assert values is not None
    # Among decimals that are all below a hundred, 1,234 is as likely a slip of the mark.
    grouped = either_way & (abs(values) >= 1000)
    if not decimal and grouped.any() and not (abs(values[~grouped]) >= 100).any() and (values % 1 > 0).any():
        ambiguous, values = ambiguous | grouped, np.where(grouped, np.nan, values)
    wrong = ~(np.isfinite(values) | ambiguous | text.str.lower().isin(MISSING_NUMBER).to_numpy(dtype=bool))
    return Numbers(np.where(wrong, np.nan, values), wrong, ambiguous)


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
