"""The stratified Cox partial likelihood and its derivatives (Therneau and Grambsch 2000).

Risk sets never span strata, and each site is a stratum, so every quantity is a sum over sites. None is
indexed by time. Rows are sorted once; each evaluation then takes O(n p^2) time and O(n p) memory.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets, Ties, levelled
from fedsurv.stats.spans import by_group


@dataclass
class CoxSums:
    """At one value of the coefficients. With m and V the mean and covariance of x in a risk set:"""

    log_likelihood: float
    gradient: Floats  # (terms,): the sum over events of x - m, also called the score
    information: Floats  # (terms, terms): the sum over events of V, which is minus the hessian

    @staticmethod
    def zeros(terms: int) -> "CoxSums":
        return CoxSums(0.0, np.zeros(terms), np.zeros((terms, terms)))


@dataclass
class CoxDiagnostics:
    """At the maximum. g is each event's transformed time, as in Grambsch and Therneau (1994)."""

    sums: CoxSums
    residual_products: Floats  # (terms, terms): the sum over patients of u u', for their score residuals u
    time_gradient: Floats  # (terms,): the sum over events of g (x - m)
    time_information: Floats  # (terms, terms): of g V
    time_squared_information: Floats  # (terms, terms): of g^2 V

    @staticmethod
    def zeros(terms: int) -> "CoxDiagnostics":
        products, information, squared = np.zeros((3, terms, terms))
        return CoxDiagnostics(CoxSums.zeros(terms), products, np.zeros(terms), information, squared)


class CoxData:
    """``features`` has shape (rows, terms), and ``stratum`` (rows,)."""

    def __init__(self, features: Floats, response: Response, stratum: Ints, ties: Ties) -> None:
        order = np.lexsort((response.stop, stratum))
        self._patient = response.patient
        self._strata: list[tuple[Ints, Floats, RiskSets]] = []
        for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
            if response.event[rows].any():
                centred = features[rows]
                centred -= centred.mean(axis=0)  # changes no result, and keeps the sums from cancelling
                self._strata.append((rows, centred, RiskSets(response[rows], ties)))

    def sums(self, coef: Floats) -> CoxSums:
        total = CoxSums.zeros(len(coef))
        for _, features, sets in self._strata:
            _Stratum(features, sets, coef).add_to(total)
        return total

    def diagnostics(self, coef: Floats, transform: Callable[[Floats], Floats]) -> CoxDiagnostics:
        total = CoxDiagnostics.zeros(len(coef))
        residuals = []
        for _, features, sets in self._strata:
            stratum = _Stratum(features, sets, coef)
            stratum.add_to(total.sums)
            when = transform(sets.time)
            total.time_gradient += stratum.gradient(when)
            total.time_information += stratum.information(when)
            total.time_squared_information += stratum.information(when**2)
            residuals.append(stratum.score_residuals())
        for by_patient in self._by_patient(residuals):
            total.residual_products += by_patient.T @ by_patient
        return total

    def _by_patient(self, by_stratum: list[Floats]) -> list[Floats]:
        """A patient's rows can lie in several strata."""
        if self._patient is None or not by_stratum:
            return by_stratum
        rows = np.concatenate([rows for rows, _, _ in self._strata])
        patients, patient = np.unique(self._patient[rows], return_inverse=True)
        return [by_group(patient, len(patients)) @ np.concatenate(by_stratum)]


class _Stratum:
    """At one value of the coefficients. ``factor`` multiplies each event's term."""

    def __init__(self, x: Floats, sets: RiskSets, coef: Floats) -> None:
        self._x = x
        self._sets = sets
        self._log_risk = levelled(x @ coef)
        self._risk = np.exp(self._log_risk)
        self._at_risk = sets.sum_at_risk(self._risk)
        self._mean = sets.sum_at_risk(self._risk[:, None] * x)
        self._mean /= self._at_risk[:, None]

    def add_to(self, total: CoxSums) -> None:
        sets = self._sets
        ones = np.ones(len(sets.cases))
        terms = sets.case_weight * self._log_risk[sets.cases] - sets.event_weight * np.log(self._at_risk)
        total.log_likelihood += float(terms.sum())
        total.gradient += self.gradient(ones)
        total.information += self.information(ones)

    def gradient(self, factor: Floats) -> Floats:
        sets = self._sets
        observed = (factor * sets.case_weight) @ self._x[sets.cases]
        return np.asarray(observed - (factor * sets.event_weight) @ self._mean)

    def information(self, factor: Floats) -> Floats:
        sets = self._sets
        expected = sets.weighted(self._risk * sets.sum_while_at_risk(factor / self._at_risk))
        of_means = (self._mean.T * (factor * sets.event_weight)) @ self._mean
        return np.asarray((self._x.T * expected) @ self._x - of_means)

    def score_residuals(self) -> Floats:
        """Each row's weighted part in the gradient: (rows, terms) (Lin and Wei 1989)."""
        sets = self._sets
        hazard = 1 / self._at_risk[:, None]
        residuals = sets.sum_while_at_risk(self._mean * hazard) - self._x * sets.sum_while_at_risk(hazard)
        residuals *= self._risk[:, None]
        residuals[sets.cases] += self._x[sets.cases] - sets.mean_tied(self._mean)
        return sets.weighted(residuals)
