"""Predicted survival of many patients, evaluated only at the times asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsurv.arrays import Floats, Ints, blocks
from fedsurv.stats.censoring import within_reach
from fedsurv.stats.fine_grid import INSTANT
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import place_in


@dataclass(frozen=True)
class ProportionalCurves:
    """Curves under proportional hazards: S_i(t) = exp(-exp(risk_i) H(t)) (Cox 1972).

    ``risk`` and ``stratum`` have shape (patients,). H is the baseline cumulative hazard of the patient's
    stratum, and is linear between the edges.
    """

    risk: Floats
    edges: Floats
    cumulative_hazard: Floats  # (strata, edges)
    stratum: Ints
    start: Floats | None = None  # if given, each curve is conditional on being event-free then

    @property
    def may_cross(self) -> bool:
        return len(self.cumulative_hazard) > 1 or self.start is not None

    @property
    def event_free(self) -> "ProportionalCurves":
        return self

    def given(self, start: Floats) -> "ProportionalCurves":
        """S(t) / S(start), for a start per patient. It is 1 until then."""
        return replace(self, start=start)

    def survival(self, times: Floats) -> Floats:
        """Return S(t), with shape (patients, times)."""
        return np.exp(self._hazard_ratio[:, None] * -self._baseline(times))

    def survival_given(self, times: Floats, start: float) -> Floats:
        """Return S(t) / S(start), with shape (patients, times)."""
        return self.given(np.full(len(self.risk), start)).survival(times)

    def failure_at(self, time: float) -> Floats:
        """Return 1 - S(time), with shape (patients,)."""
        return 1 - self.survival(np.array([time]))[:, 0]

    def risk_at(self, time: float) -> Floats:
        """Return a score per patient that ranks them as 1 - S(time) does."""
        # On the log scale, since survival probabilities could round to a tie.
        return (
            self.risk + np.log(self._baseline(np.array([time]))[:, 0] + 1e-12)
            if self.may_cross
            else self.risk
        )

    def __getitem__(self, rows: Ints | slice) -> "ProportionalCurves":
        start = None if self.start is None else self.start[rows]
        return replace(self, risk=self.risk[rows], stratum=self.stratum[rows], start=start)

    def _baseline(self, times: Floats) -> Floats:
        """H(t), with shape (patients, times), or (1, times) if all share it."""
        baseline = between_edges(self.cumulative_hazard, self.edges, times)
        if not self.may_cross:
            return baseline
        return np.asarray(np.maximum(baseline[self.stratum] - self._hazard_at_start[:, None], 0))

    @cached_property
    def _hazard_at_start(self) -> Floats:
        if self.start is None:
            return np.zeros(1)
        interval, share = _place(self.start, self.edges)
        first = self.cumulative_hazard[self.stratum, interval]
        return np.asarray(first + (self.cumulative_hazard[self.stratum, interval + 1] - first) * share)

    @cached_property
    def _hazard_ratio(self) -> Floats:
        return np.exp(np.minimum(self.risk, 500))


@dataclass(frozen=True)
class GridCurves:
    """A survival curve for each patient, known at the edges and linear between them.

    Under competing risks it is one minus the incidence of the event of interest.
    """

    edges: Floats
    at_edges: Floats  # (patients, edges)
    free_of_any: Floats | None = None  # the same shape, under competing risks
    may_cross: bool = True

    @property
    def event_free(self) -> "GridCurves":
        return self if self.free_of_any is None else GridCurves(self.edges, self.free_of_any)

    def given(self, start: Floats) -> "GridCurves":
        """For those who are free of any event at their own ``start``. It is NaN where nobody would be."""
        interval, share = _place(start, self.edges)

        def at_start(at_edges: Floats) -> Floats:
            first, last = np.take_along_axis(at_edges, interval[:, None] + np.arange(2), axis=1).T
            return np.asarray(first + (last - first) * share)[:, None]

        free = at_start(self.event_free.at_edges)
        fall = np.maximum(at_start(self.at_edges) - self.at_edges, 0)
        return GridCurves(self.edges, 1 - fall / np.where(free > 0, free, np.nan))

    @cached_property
    def risk(self) -> Floats:
        """The share of follow-up that each patient is expected to lose: 1 - RMST / the last edge."""
        return np.asarray(1 - np.trapezoid(self.at_edges, self.edges, axis=1) / self.edges[-1])

    def survival(self, times: Floats) -> Floats:
        """Return S(t), with shape (patients, times)."""
        return between_edges(self.at_edges, self.edges, times)

    def survival_given(self, times: Floats, start: float) -> Floats:
        """Return S(t) / S(start), with shape (patients, times). It is NaN where S(start) is zero."""
        at_start = self.survival(np.array([start]))
        return self.survival(times) / np.where(at_start > 0, at_start, np.nan)

    def failure_at(self, time: float) -> Floats:
        """Return 1 - S(time), with shape (patients,)."""
        [start], [share] = _place(np.array([time]), self.edges)
        first, last = self._by_edge[start : start + 2]
        failure = np.empty(len(self.at_edges))
        for rows in blocks(len(failure)):
            failure[rows] = 1 - (first[rows] + (last[rows] - first[rows]) * share)
        return failure

    def risk_at(self, time: float) -> Floats:
        """Return a score per patient that ranks them as 1 - S(time) does. At zero all would tie."""
        return self.failure_at(time or self.edges[1])

    def __getitem__(self, rows: Ints | slice) -> "GridCurves":
        free_of_any = None if self.free_of_any is None else self.free_of_any[rows]
        return GridCurves(self.edges, self.at_edges[rows], free_of_any, self.may_cross)

    @cached_property
    def _by_edge(self) -> Floats:
        """A transposed copy, because metrics read all patients at one time, hundreds of times over."""
        return np.ascontiguousarray(self.at_edges.T)


Curves = ProportionalCurves | GridCurves


def since_entry(response: Response, curves: Curves, time: float) -> tuple[Response, Curves]:
    """Those who can be scored at ``time``, with their curves given that they were event-free at entry."""
    if response.start is None:
        return response, curves
    rows = within_reach(response, time)
    return response[rows], curves[rows].given(response.start[rows])


def _place(times: Floats, edges: Floats) -> tuple[Ints, Floats]:
    """A first interval of an instant holds the events at time zero, which have happened by time zero."""
    return place_in(np.maximum(times, edges[1]) if edges[1] <= INSTANT * edges[-1] else times, edges)


def between_edges(at_edges: Floats, edges: Floats, times: Floats) -> Floats:
    """Interpolate each row linearly, from shape (rows, edges) to (rows, times)."""
    start, share = _place(times, edges)
    return np.asarray(at_edges[:, start] + (at_edges[:, start + 1] - at_edges[:, start]) * share)
