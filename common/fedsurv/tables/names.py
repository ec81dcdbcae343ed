"""Matching names and codes that differ only in how they were typed."""

import difflib
import unicodedata
from collections.abc import Iterable


def plain(text: str) -> str:
    """Without letter case, stray spaces, or the quote that keeps a spreadsheet from running it."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removeprefix("'")


def closest(text: str, choices: Iterable[str]) -> str | None:
    by_plain = {plain(choice): choice for choice in choices}
    found = difflib.get_close_matches(plain(text)[:100], by_plain, n=1)
    return by_plain[found[0]] if found else None
