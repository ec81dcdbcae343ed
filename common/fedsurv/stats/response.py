"""The outcome of a survival analysis, in counting-process form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.spans import Prefixes, Spans

CENSORED, EVENT, COMPETING = 0, 1, 2
NEAR = float(np.sqrt(np.finfo(float).eps))


@dataclass(frozen=True, kw_only=True)
class Response:
    """Row i is at risk in (start[i], stop[i]], and then ends with cause[i] (Andersen and Gill 1982).

    Every array has shape (rows,). Without ``start`` a row is at risk from before zero, so that an event
    at zero counts. Without ``weight`` every row counts once. Without ``patient`` each row is its own.
    """

    start: Floats | None = None
    stop: Floats
    cause: NDArray[np.int8]
    weight: Floats | None = None
    patient: Ints | None = None

    @staticmethod
    def of(time: Floats, event: Bools, entry: Floats | None = None) -> "Response":
        """For one row per patient, and one kind of event."""
        return Response(start=entry, stop=time, cause=np.asarray(event, dtype=np.int8))

    @staticmethod
    def join(parts: Sequence["Response"]) -> "Response":
        """The rows of all parts, in order. Equal values of ``patient`` stay one patient."""

        def joined(name: str) -> Any:
            columns = [getattr(part, name) for part in parts if len(part)] or [getattr(parts[0], name)]
            return None if columns[0] is None else np.concatenate(columns)

        return Response(**{name: joined(name) for name in Response.__dataclass_fields__})

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Response":
        return Response(
            start=None if self.start is None else self.start[rows],
            stop=self.stop[rows],
            cause=self.cause[rows],
            weight=None if self.weight is None else self.weight[rows],
            patient=None if self.patient is None else self.patient[rows],
        )

    @cached_property
    def event(self) -> Bools:
        """Whether each row ends with the event of interest."""
        return np.asarray(self.cause == EVENT)

    @property
    def entered(self) -> Floats:
        """``start``, or a time before zero where there is none."""
        return np.full(len(self), -1.0) if self.start is None else self.start

    @property
    def has_competing(self) -> bool:
        return bool(np.any(self.cause == COMPETING))

    def of_cause(self, cause: int) -> "Response":
        """With ``cause`` as the event of interest, and the other one competing."""
        swapped = np.array([CENSORED, COMPETING, EVENT], dtype=np.int8)
        return self if cause == EVENT else replace(self, cause=swapped[self.cause])

    def of_any_cause(self) -> "Response":
        return replace(self, cause=np.minimum(self.cause, EVENT)) if self.has_competing else self

    def until(self, end: float) -> "Response":
        """Censored at ``end``, by when every row must have started."""
        late = self.stop > end
        return (
            replace(self, stop=np.minimum(self.stop, end), cause=self.cause * ~late) if late.any() else self
        )

    def count_patients(self, rows: Bools) -> int:
        """Those with any of these rows."""
        return int(rows.sum()) if self.patient is None else len(np.unique(self.patient[rows]))

    def first_of_each(self, among: Bools | None = None) -> Ints:
        """Each patient's earliest row, or earliest of ``among``, in the order of the patients."""
        rows = np.arange(len(self)) if among is None else np.flatnonzero(among)
        if self.patient is None:
            return rows
        rows = rows[np.argsort(self.stop[rows], kind="stable")]
        return np.asarray(rows[np.unique(self.patient[rows], return_index=True)[1]])

    def by_patient(self) -> "Response":
        """One row each, in that order: from the first entry to the first event, or else to the last exit."""
        if self.patient is None:
            return self
        ended = self.cause != CENSORED
        order = np.lexsort((np.where(ended, self.stop, -self.stop), ~ended, self.patient))
        last = order[np.unique(self.patient[order], return_index=True)[1]]
        return Response(
            start=self.entered[self.first_of_each()], stop=self.stop[last], cause=self.cause[last]
        )

    def with_ties_fixed(self, anchors: Floats | None = None) -> "Response":
        """Tie times that differ only by rounding, as R's ``coxph`` does under ``timefix``.

        Neighbouring times within ``NEAR`` of each other, absolutely or relative to the mean time, take the
        earliest's value, or that of one of ``anchors`` among them.
        """
        times = self.stop if self.start is None else np.concatenate([self.stop, self.start])
        distinct = np.unique(times)
        if not len(distinct):
            return self
        tolerance = NEAR * max(1.0, distinct.mean())
        anchors = np.zeros(0) if anchors is None else anchors
        points = np.union1d(distinct, anchors)
        begins = np.append(True, np.diff(points) > tolerance)
        if begins.all():
            return self
        tie = np.cumsum(begins) - 1
        values = points[begins]
        values[tie[np.searchsorted(points, anchors)]] = anchors
        fixed = values[tie[np.searchsorted(points, times)]]
        stop = fixed[: len(self)]
        if self.start is None:
            return replace(self, stop=stop)
        # A row keeps its own times rather than lose all its follow-up.
        empty = fixed[len(self) :] >= stop
        return replace(
            self, start=np.where(empty, self.start, fixed[len(self) :]), stop=np.where(empty, self.stop, stop)
        )

    def spans(self, times: Floats) -> Prefixes | Spans:
        """For each row, the range of the sorted ``times`` at which it is at risk."""
        stop = np.searchsorted(times, self.stop, "right")
        if self.start is None:
            return Prefixes(stop, len(times))
        return Spans(np.searchsorted(times, self.start, "right"), stop, len(times))

    def at_risk(self, per_row: Floats, times: Floats) -> Floats:
        """The sum of ``per_row`` (rows, ...) over the rows at risk at each sorted time: (times, ...)."""
        return self.spans(times).sum_covering(per_row)

    def folds(self, count: int, seed: int) -> Ints:
        """A fold for each row, with the events spread evenly."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), ~self.event))
        return np.argsort(order) % count

    def incidence(self, at: Floats) -> Floats:
        """Aalen and Johansen's estimate (1978): the sum over event times t of S(t-) events / at risk.

        S is free of any event. Without competing events it is one minus Kaplan and Meier's.
        """
        ended = self.cause != CENSORED
        times, place = np.unique(self.stop[ended], return_inverse=True)
        entered = len(self) if self.start is None else np.searchsorted(np.sort(self.start), times)
        at_risk = entered - np.searchsorted(np.sort(self.stop), times)
        free = np.append(1.0, np.cumprod(1 - np.bincount(place, minlength=len(times)) / at_risk))[:-1]
        rise = free * np.bincount(place, self.event[ended], len(times)) / at_risk
        return np.asarray(np.append(0.0, np.cumsum(rise))[np.searchsorted(times, at, side="right")])

    def kaplan_meier(self, at: Floats) -> Floats:
        return 1 - self.of_any_cause().incidence(at)

    def nelson_aalen(self) -> Floats:
        """For each row, the sum of 1 / (number at risk) over the events for which it is at risk."""
        spans = self.spans(np.sort(self.stop[self.event]))
        return spans.sum_within(1 / spans.sum_covering(np.ones(len(self))))
