"""Prediction from Cox models whose effects change with time, or that compete, and its standard error."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.design.design import Design
from fedsurv.models.base import BASELINE
from fedsurv.models.linear import linear_predictor
from fedsurv.stats.curves import GridCurves, between_edges
from fedsurv.stats.incidence import from_hazards, incidence_slopes
from fedsurv.stats.timegrid import interval_of, running_totals

OF_COMPETING = "competing."  # before the name of each weight of the competing event's model
COVARIANCE = "covariance"
RISE, MEAN = "baseline_rise", "risk_set_mean"  # see ``Baseline.risk_sets``
LARGEST_LOG_RISK = 300


@dataclass(frozen=True)
class Hazards:
    """Of some patients, in each interval of ``edges``. Those include the model's own."""

    weights: Weights
    model_edges: Floats
    edges: Floats
    features: list[Floats]  # by period
    period: Ints  # of each interval
    stratum: Ints
    subdistribution: bool

    @staticmethod
    def of(
        design: Design,
        weights: Weights,
        model_edges: Floats,
        values: Floats,
        stratum: Ints,
        times: Floats,
        *,
        subdistribution: bool,
    ) -> "Hazards":
        edges = np.union1d(model_edges, np.append(design.splits, times[times > model_edges[1]]))
        period = np.searchsorted(design.splits, edges[1:])
        return Hazards(
            weights, model_edges, edges, design.by_period(values), period, stratum, subdistribution
        )

    @property
    def causes(self) -> list[str]:
        return [cause for cause in ("", OF_COMPETING) if cause + BASELINE in self.weights]

    def curves(self) -> GridCurves:
        own, *other = (self.hazard(cause) for cause in self.causes)
        if not other:
            return GridCurves(self.edges, np.exp(-running_totals(own)))
        event_free, incidence = from_hazards(own, other[0], subdistribution=self.subdistribution)
        is_proportional = self.subdistribution and len(self.features) == len(self.weights[BASELINE]) == 1
        return GridCurves(self.edges, 1 - incidence, event_free, may_cross=not is_proportional)

    def errors(self, time: float, given: float | None) -> tuple[Floats, Floats]:
        """Of the chance of no event, and of the incidence: (patients,) each. NaN where there is none.

        By the delta method over the coefficients and the baseline's steps (Tsiatis 1981; Benichou and Gail
        1990). Two subdistribution models are not independent, so what needs both has no error.
        """
        passed = between_edges(np.tri(len(self.edges))[:, 1:].T, self.edges, np.array([time, given or 0.0]))
        share = passed[:, 0] - (given is not None) * passed[:, 1]
        hazards = {cause: self.hazard(cause) * share for cause in self.causes}
        own, *other = hazards.values()
        falls = -np.exp(-sum(hazards.values(), 0 * own).sum(axis=1, keepdims=True))
        of_survival = np.sqrt(sum(self._variance(cause, each, falls) for cause, each in hazards.items()))
        if not other:
            return of_survival, of_survival
        slopes = incidence_slopes(own, other[0], subdistribution=self.subdistribution)
        of_incidence = np.sqrt(sum(map(self._variance, hazards, hazards.values(), slopes)))
        if not self.subdistribution:
            return of_survival, of_incidence
        return np.nan * of_survival, np.where(given is None, of_incidence, np.nan)

    def _ratio(self, cause: str) -> Floats:
        log_risk = np.column_stack(
            [linear_predictor(own, self.weights[cause + "coef"]) for own in self.features]
        )
        return np.asarray(np.exp(np.minimum(log_risk, LARGEST_LOG_RISK))[:, self.period])

    def hazard(self, cause: str) -> Floats:
        baseline = np.array(
            [np.interp(self.edges, self.model_edges, own) for own in self.weights[cause + BASELINE]]
        )
        return np.asarray(np.diff(baseline)[self.stratum] * self._ratio(cause))

    def _variance(self, cause: str, hazard: Floats, slope: Floats) -> Floats:
        """That which one cause's model adds, given the derivatives by its hazards (patients, intervals)."""
        interval = interval_of(self.edges[1:], self.model_edges)
        rise = self.weights[cause + RISE][:, interval][self.stratum]
        part = slope * hazard
        gradient = sum(
            part[:, self.period == at].sum(axis=1)[:, None] * own for at, own in enumerate(self.features)
        )
        assert isinstance(gradient, np.ndarray)
        for stratum in np.unique(self.stratum):
            rows = self.stratum == stratum
            gradient[rows] -= part[rows] @ self.weights[cause + MEAN][stratum, interval]
        of_coefficients = np.sum(gradient @ self.weights[cause + COVARIANCE] * gradient, axis=1)
        return np.asarray(np.sum(slope * part * self._ratio(cause) * rise, axis=1) + of_coefficients)
