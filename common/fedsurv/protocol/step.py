"""The queries of one round trip, and how their numbers lie in a share and in a total.

    share:  sums | tag | 0 | this site's own figures
    total:  sums | tag | 0 | the own figures of each contributor in turn

The first three parts are masked and added. The total's zero shows the adder that the masks cancelled.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.privacy import fixed_point
from fedsurv.privacy.fixed_point import DIGITS, Digits
from fedsurv.privacy.tags import TAG_NUMBERS
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.protocol.query import Query, require
from fedsurv.protocol.site import Site

ZERO = np.zeros((1, DIGITS), dtype=np.uint32)


@dataclass(frozen=True)
class Parts:
    """A total, taken apart."""

    sums: Digits
    tag: Digits
    own: dict[str, Digits]


class Step:
    def __init__(self, queries: Sequence[Query[Any]]) -> None:
        self.queries = queries
        self._blanks = [query.blank() for query in queries]
        self.sizes = [len(flatten(blank)) for blank in self._blanks]
        self._sum_size = sum(size for query, size in zip(queries, self.sizes, strict=True) if query.summed)
        self._own_size = sum(self.sizes) - self._sum_size
        self._added_size = self._sum_size + TAG_NUMBERS + len(ZERO)
        self.share_size = self._added_size + self._own_size

    @property
    def kinds(self) -> list[str]:
        return [query.kind for query in self.queries]

    def total_size(self, contributors: int) -> int:
        return self._added_size + contributors * self._own_size

    def fits(self, total: bytes, contributors: int) -> bool:
        return len(total) == self.total_size(contributors) * fixed_point.NUMBER_BYTES

    def compute(self, site: Site) -> tuple[Digits, Digits]:
        """The site's sums, and its own figures."""
        parts = {True: [np.zeros(0)], False: [np.zeros(0)]}
        for query, size in zip(self.queries, self.sizes, strict=True):
            values = flatten(query.compute(site))
            if len(values) != size:
                raise ValueError(f"the reply to {query.kind} does not have the shape of its blank")
            parts[query.summed].append(values)
        return fixed_point.encode(np.concatenate(parts[True])), fixed_point.encode(
            np.concatenate(parts[False])
        )

    def add(self, shares: Iterable[tuple[str, Digits]]) -> tuple[list[str], bytes]:
        """The contributors and their total. Shares are added as they come, to keep memory small."""
        added = np.zeros((self._added_size, DIGITS), dtype=np.int64)
        own = {}
        for name, share in shares:
            added += share[: self._added_size]
            own[name] = share[self._added_size :].tobytes()
        total = fixed_point.carry(added)
        if total[-1].any():
            raise ValueError("the masks did not cancel")
        return sorted(own), total.tobytes() + b"".join(own[name] for name in sorted(own))

    def take_apart(self, total: bytes, contributors: list[str]) -> Parts:
        digits = fixed_point.from_bytes(total, self.total_size(len(contributors)))
        if digits[self._added_size - 1].any():
            raise ValueError("its zero is not zero")
        own = digits[self._added_size :].reshape(len(contributors), self._own_size, DIGITS)
        tag = digits[self._sum_size : self._sum_size + TAG_NUMBERS]
        return Parts(digits[: self._sum_size], tag, dict(zip(contributors, own, strict=True)))

    def answers(self, parts: Parts) -> list[Any]:
        """For each query its total, or else the reply of each contributor."""
        sums = fixed_point.decode(parts.sums)
        require(abs(sums) <= len(parts.own) * fixed_point.LARGEST, "no share is that large")
        own = {name: fixed_point.decode(digits) for name, digits in parts.own.items() if len(digits)}
        answers: list[Any] = []
        starts = {True: 0, False: 0}
        for query, blank, size in zip(self.queries, self._blanks, self.sizes, strict=True):
            place = slice(starts[query.summed], starts[query.summed] + size)
            starts[query.summed] += size
            if query.summed:
                answers.append(unflatten(blank, sums[place]))
            else:
                answers.append({name: unflatten(blank, values[place]) for name, values in own.items()})
        return answers
