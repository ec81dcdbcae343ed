"""Predicted survival of many patients, evaluated only at the times asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsurv.arrays import Floats, Ints, blocks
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

    @property
    def may_cross(self) -> bool:
        return len(self.cumulative_hazard) > 1

    def survival(self, times: Floats) -> Floats:
        """Return S(t), with shape (patients, times)."""
        baseline = _between_edges(self.cumulative_hazard, self.edges, times)
        return np.exp(self._hazard_ratio[:, None] * -baseline[self.stratum if self.may_cross else [0]])

    def failure_at(self, time: float) -> Floats:
        """Return 1 - S(time), with shape (patients,)."""
        return 1 - self.survival(np.array([time]))[:, 0]

    def risk_at(self, time: float) -> Floats:
        """Return a score per patient that ranks them as 1 - S(time) does."""
        # On the log scale, since survival probabilities could round to a tie.
        baseline = _between_edges(self.cumulative_hazard, self.edges, np.array([time]))[:, 0]
        return self.risk + np.log(baseline + 1e-12)[self.stratum] if self.may_cross else self.risk

    def __getitem__(self, rows: Ints | slice) -> "ProportionalCurves":
        return ProportionalCurves(self.risk[rows], self.edges, self.cumulative_hazard, self.stratum[rows])

    @cached_property
    def _hazard_ratio(self) -> Floats:
        return np.exp(np.minimum(self.risk, 500))


@dataclass(frozen=True)
class GridCurves:
    """A survival curve for each patient, known at the edges and linear between them."""

    edges: Floats
    at_edges: Floats  # (patients, edges)
    may_cross = True

    @cached_property
    def risk(self) -> Floats:
        """The share of follow-up that each patient is expected to lose: 1 - RMST / the last edge."""
        return np.asarray(1 - np.trapezoid(self.at_edges, self.edges, axis=1) / self.edges[-1])

    def survival(self, times: Floats) -> Floats:
        """Return S(t), with shape (patients, times)."""
        return _between_edges(self.at_edges, self.edges, times)

    def failure_at(self, time: float) -> Floats:
        """Return 1 - S(time), with shape (patients,)."""
        [start], [share] = place_in(np.array([time]), self.edges)
        first, last = self._by_edge[start : start + 2]
        failure = np.empty(len(self.at_edges))
        for rows in blocks(len(failure)):
            failure[rows] = 1 - (first[rows] + (last[rows] - first[rows]) * share)
        return failure

    risk_at = failure_at

    def __getitem__(self, rows: Ints | slice) -> "GridCurves":
        return GridCurves(self.edges, self.at_edges[rows])

    @cached_property
    def _by_edge(self) -> Floats:
        """A transposed copy, because metrics read all patients at one time, hundreds of times over."""
        return np.ascontiguousarray(self.at_edges.T)


Curves = ProportionalCurves | GridCurves


def _between_edges(at_edges: Floats, edges: Floats, times: Floats) -> Floats:
    """Interpolate each row linearly, from shape (rows, edges) to (rows, times)."""
    start, share = place_in(times, edges)
    return np.asarray(at_edges[:, start] + (at_edges[:, start + 1] - at_edges[:, start]) * share)
