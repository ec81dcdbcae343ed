"""What a query is computed from."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Floats, pack, unpack
from fedsurv.design.design import Design
from fedsurv.privacy.small_numbers import Limits
from fedsurv.protocol.history import History, Key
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
    _cache: dict[tuple[str, int], Any] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.training) + len(self.held_out)

    def cached(self, name: str, source: object, work_out: Callable[[], Cached]) -> Cached:
        """A result is kept under its name for as long as ``source`` exists, or for good if that is None."""
        key = name, id(source)
        if key not in self._cache:
            self._cache[key] = work_out()
            if source is not None:
                weakref.finalize(source, _forget, weakref.ref(self), key)
        return cast(Cached, self._cache[key])

    def each(self, change: Callable[[Cohort], Cohort]) -> "Rows":
        return Rows(change(self.training), change(self.held_out), self.tally)

    def by_patient(self) -> "Rows":
        """One row each. ``identities`` stay."""
        if self.training.response.patient is None:
            return self

        def fold() -> Rows:
            assert self.identities is None or not len(self.held_out)
            identities = None
            if self.identities is not None:
                identities = self.identities[self.training.response.first_of_each()]
                identities[:, Key.FOLLOW_UP] = 0
                np.add.at(
                    identities[:, Key.FOLLOW_UP],
                    self.training.place_of_patient,
                    self.identities[:, Key.FOLLOW_UP],
                )
            return Rows(self.training.by_patient(), self.held_out.by_patient(), self.tally, identities)

        return self.cached("patients", None, fold)

    @property
    def cohort(self) -> Cohort:
        """The training rows, and then the others."""
        if not len(self.held_out):
            return self.training
        return self.cached("all", None, lambda: Cohort.join([self.training, self.held_out]))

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
        for name, cohort in (("training", self.training), ("held_out", self.held_out)):
            if cohort.response.patient is not None:
                arrays[f"{name}.patient"] = cohort.response.patient
        return pack(arrays | parts | {"tally": self.tally.counts})

    @staticmethod
    def from_bytes(content: bytes) -> "Rows":
        arrays: dict[str, Any] = unpack(content)
        training = Cohort.from_matrix(arrays["training"], arrays.get("training.patient"))
        held_out = Cohort.from_matrix(arrays["held_out"], arrays.get("held_out.patient"))
        return Rows(training, held_out, Tally(arrays["tally"]), arrays.get("identities"))


def _forget(rows: "weakref.ref[Rows]", key: tuple[str, int]) -> None:
    if (still_there := rows()) is not None:
        del still_there._cache[key]


@dataclass(frozen=True)
class Site:
    name: str
    frozen: Rows  # an analysis selects from them
    limits: Limits
    min_cell: int  # from its policy, for figures about this site alone
    history: History = field(default_factory=History)
    neighbours: Neighbours | None = None
