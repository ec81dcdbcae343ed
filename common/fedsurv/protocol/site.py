"""What a query is computed from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Floats, pack, unpack
from fedsurv.design.design import Design
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.history import History
from fedsurv.stats.response import Response
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import Tally

Cached = TypeVar("Cached")
# Publishes this site's latest sums within a step, and gives the latest that each other peer has published.
Neighbours = Callable[[Floats], list[Floats]]


@dataclass(frozen=True)
class Rows:
    training: Cohort
    held_out: Cohort
    tally: Tally
    # Keyed hashes by which the site knows each row again: (rows, keys).
    identities: NDArray[np.uint64] | None = None
    _cache: dict[str, tuple[object, Any]] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.training) + len(self.held_out)

    def cached(self, name: str, source: object, work_out: Callable[[], Cached]) -> Cached:
        """The last result under each name is kept while ``source`` is the same object."""
        if name not in self._cache or self._cache[name][0] is not source:
            self._cache[name] = source, work_out()
        return cast(Cached, self._cache[name][1])

    def features(self, design: Design) -> Floats:
        """Of the training rows."""
        return self.cached("features", design, lambda: design.matrix(self.training.values))

    def by_time(self, covariate: int) -> tuple[Response, Floats]:
        """The training response and one covariate, sorted by time, which makes searching a grid quick."""
        order = self.cached("order", None, self.training.time.argsort)
        return self.training.response[order], self.training.values[order, covariate]

    def scored(self, held_out: bool) -> Cohort:
        return self.held_out if held_out else self.training

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {} if self.identities is None else {"identities": self.identities}
        parts = {"training": self.training.matrix, "held_out": self.held_out.matrix}
        return pack(arrays | parts | {"tally": self.tally.counts})

    @staticmethod
    def from_bytes(content: bytes) -> "Rows":
        arrays: dict[str, Any] = unpack(content)
        training = Cohort.from_matrix(arrays["training"])
        held_out = Cohort.from_matrix(arrays["held_out"])
        return Rows(training, held_out, Tally(arrays["tally"]), arrays.get("identities"))


@dataclass(frozen=True)
class Site:
    name: str
    frozen: Rows  # an analysis selects from them
    limits: Limits
    min_cell: int  # from its policy, for figures about this site alone
    history: History = field(default_factory=History)
    neighbours: Neighbours | None = None
