"""Predicted survival of many patients, evaluated only at the times asked for."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.timegrid import interval_of


@dataclass(frozen=True)
class ProportionalCurves:
    """Curves that never cross: ``risk`` is the log hazard ratio against one baseline."""

    risk: Floats
    edges: Floats
    cumulative_hazard: Floats

    def survival(self, times: Floats) -> Floats:
        baseline = np.interp(times, self.edges, self.cumulative_hazard)
        return np.exp(-np.outer(np.exp(np.minimum(self.risk, 500)), baseline))

    def risk_at(self, time: float) -> Floats:
        # Exact, where survival probabilities could round to a tie.
        return self.risk


@dataclass(frozen=True)
class GridCurves:
    """Each patient's own curve, known at the edges and straight in between."""

    edges: Floats
    at_edges: Floats

    @property
    def risk(self) -> Floats:
        """The share of the whole follow-up that the patient is expected to lose."""
        return np.asarray(1 - np.trapezoid(self.at_edges, self.edges, axis=1) / self.edges[-1])

    def survival(self, times: Floats) -> Floats:
        start = interval_of(times, self.edges)
        share = (times - self.edges[start]) / np.diff(self.edges)[start]
        return np.asarray(self.at_edges[:, start] * (1 - share) + self.at_edges[:, start + 1] * share)

    def risk_at(self, time: float) -> Floats:
        return 1 - self.survival(np.array([time]))[:, 0]


Curves = ProportionalCurves | GridCurves
