"""Matching names and codes that differ only in how they were typed."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

_SIMPLE_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]{1,2}|\.[0-9]*|,0+)?")


def plain(text: str) -> str:
    """Without letter case, stray spaces, or the quote that keeps a spreadsheet from running it."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removeprefix("'")


def closest(text: str, choices: Iterable[str]) -> str | None:
    by_plain = {plain(choice): choice for choice in choices}
    found = difflib.get_close_matches(plain(text)[:100], by_plain, n=1)
    return by_plain[found[0]] if found else None


def simple_number(spelling: str) -> float:
    """NaN unless it is a number as a code may be written, such as 1, 1.0 or 1,5."""
    return float(spelling.replace(",", ".")) if _SIMPLE_NUMBER.fullmatch(spelling) else math.nan


def find_level(spelling: str, levels: Sequence[object]) -> int | None:
    """Looser matches are tried only if stricter ones find nothing, and count only if they find one level."""
    names = [str(level) for level in levels]
    for form in (str, plain, simple_number):
        wanted = form(spelling)
        if found := [position for position, name in enumerate(names) if form(name) == wanted]:
            return found[0] if len(found) == 1 else None
    return None


def is_listed(spelling: str, listed: Iterable[object]) -> bool:
    return any(find_level(spelling, [each]) is not None for each in listed)
