"""The queries of one round trip, and how their numbers lie in a share and in a total.

    share:  sums | tag | 0 | this site's own figures
    total:  sums | tag | 0 | the own figures of each contributor in turn

Narrow sums follow the others, four to a number. The first three parts are masked and added.
The total's zero shows the adder that the masks cancelled.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.privacy import fixed_point
from fedsurv.privacy.fixed_point import DIGITS, Digits
from fedsurv.privacy.tags import TAG_NUMBERS
from fedsurv.protocol.layout import flatten, narrow_places, unflatten
from fedsurv.protocol.query import Query, require
from fedsurv.protocol.site import Site
from fedsurv.study.limits import NUMBER_BYTES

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
        narrow = [narrow_places(blank) for blank in self._blanks]
        self._lengths = list(map(len, narrow))
        self._narrow = np.concatenate(
            [
                np.zeros(0, dtype=bool),
                *(own for query, own in zip(queries, narrow, strict=True) if query.summed),
            ]
        )
        self._wide_size = int(np.sum(~self._narrow))
        self._sum_size = self._wide_size + math.ceil(int(self._narrow.sum()) / DIGITS)
        self._own_size = sum(self._lengths) - len(self._narrow)
        self.reply_bytes = [int(np.where(own, NUMBER_BYTES // DIGITS, NUMBER_BYTES).sum()) for own in narrow]
        self._added_size = self._sum_size + TAG_NUMBERS + len(ZERO)
        self.share_size = self._added_size + self._own_size

    @property
    def kinds(self) -> list[str]:
        return [query.kind for query in self.queries]

    def total_size(self, contributors: int) -> int:
        return self._added_size + contributors * self._own_size

    def fits(self, total: bytes, contributors: int) -> bool:
        return len(total) == self.total_size(contributors) * NUMBER_BYTES

    def compute(self, site: Site) -> tuple[Digits, Digits]:
        return self.encode(query.compute(site) for query in self.queries)

    def encode(self, replies: Iterable[Any]) -> tuple[Digits, Digits]:
        """One site's sums, and its own figures."""
        parts = {True: [np.zeros(0)], False: [np.zeros(0)]}
        for query, reply, length in zip(self.queries, replies, self._lengths, strict=True):
            values = flatten(reply)
            if len(values) != length:
                raise ValueError(f"the reply to {query.kind} does not have the shape of its blank")
            parts[query.summed].append(values)
        sums = np.concatenate(parts[True])
        digits = np.concatenate(
            [fixed_point.encode(sums[~self._narrow]), fixed_point.encode_narrow(sums[self._narrow])]
        )
        return digits, fixed_point.encode(np.concatenate(parts[False]))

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
        sums = self._decoded(parts.sums)
        require(abs(sums) <= len(parts.own) * fixed_point.LARGEST, "no share is that large")
        own = {name: fixed_point.decode(digits) for name, digits in parts.own.items() if len(digits)}
        answers: list[Any] = []
        starts = {True: 0, False: 0}
        for query, blank, size in zip(self.queries, self._blanks, self._lengths, strict=True):
            place = slice(starts[query.summed], starts[query.summed] + size)
            starts[query.summed] += size
            if query.summed:
                answers.append(unflatten(blank, sums[place]))
            else:
                answers.append({name: unflatten(blank, values[place]) for name, values in own.items()})
        return answers

    def _decoded(self, digits: Digits) -> Floats:
        sums = np.empty(len(self._narrow))
        sums[~self._narrow] = fixed_point.decode(digits[: self._wide_size])
        sums[self._narrow] = fixed_point.decode_narrow(digits[self._wide_size :])[
            : len(sums) - self._wide_size
        ]
        return sums
