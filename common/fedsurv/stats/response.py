"""The outcome of a survival analysis, in counting-process form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.spans import Prefixes, Spans

CENSORED, EVENT = 0, 1  # a higher cause is a competing event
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

    def nelson_aalen(self) -> Floats:
        """H(stop[i]) for each row, with H(t) the sum of 1 / (number at risk) over the events up to t."""
        times = np.sort(self.stop[self.event])
        hazard = np.cumsum(1 / self.at_risk(np.ones(len(self)), times))
        return np.append(0.0, hazard)[np.searchsorted(times, self.stop, side="right")]
