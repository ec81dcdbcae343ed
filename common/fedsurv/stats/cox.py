"""The stratified Cox partial likelihood and its derivatives (Therneau and Grambsch 2000).

Risk sets never span strata, and each site is a stratum, so every quantity is a sum over sites. None is
indexed by time. Rows are sorted once; each evaluation then takes O(n p^2) time and O(n p) memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import SYMMETRIC, Floats, Ints
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets, Ties, events_within, levelled, periods_between
from fedsurv.stats.spans import by_group


@dataclass
class CoxSums:
    """At one value of the coefficients. With m and V the mean and covariance of x in a risk set:"""

    log_likelihood: float
    gradient: Floats  # (terms,): the sum over events of x - m, also called the score
    information: Floats = field(metadata=SYMMETRIC)  # (terms, terms): of V, which is minus the hessian

    @staticmethod
    def zeros(terms: int) -> "CoxSums":
        return CoxSums(0.0, np.zeros(terms), np.zeros((terms, terms)))


@dataclass
class CoxDiagnostics:
    """At the maximum. g is each event's transformed time, as in Grambsch and Therneau (1994)."""

    sums: CoxSums
    # (terms, terms): the sum over patients of u u', for their score residuals u
    residual_products: Floats = field(metadata=SYMMETRIC)
    time_gradient: Floats  # (terms,): the sum over events of g (x - m)
    time_information: Floats = field(metadata=SYMMETRIC)  # (terms, terms): of g V
    time_squared_information: Floats = field(metadata=SYMMETRIC)  # (terms, terms): of g^2 V

    @staticmethod
    def zeros(terms: int) -> "CoxDiagnostics":
        products, information, squared = np.zeros((3, terms, terms))
        return CoxDiagnostics(CoxSums.zeros(terms), products, np.zeros(terms), information, squared)


@dataclass(frozen=True)
class Block:
    """The risk sets of one stratum in one period."""

    rows: Ints
    period: int
    sets: RiskSets


def blocks_of(
    response: Response,
    stratum: Ints,
    ties: Ties,
    splits: Sequence[float] = (),
    *,
    subdistribution: bool = False,
) -> list[Block]:
    """``stratum`` has shape (rows,). Effects may change at the times ``splits``."""
    order = np.lexsort((response.stop, stratum))
    blocks = []
    for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        own = response[rows]
        for number, period in enumerate(periods_between(splits)):
            if events_within(own, period).any():
                blocks.append(
                    Block(rows, number, RiskSets(own, ties, period, subdistribution=subdistribution))
                )
    return blocks


class CoxData:
    """``features`` has a matrix (rows, terms) for each period. Residuals are added up by ``patient``."""

    def __init__(self, features: Sequence[Floats], blocks: list[Block], patient: Ints | None = None) -> None:
        self._shape = features[0].shape
        self._patient = patient
        self._blocks: list[tuple[Block, Floats]] = []
        for block in blocks:
            centred = features[block.period][block.rows]
            centred -= centred.mean(axis=0)  # changes no result, and keeps the sums from cancelling
            self._blocks.append((block, centred))

    def sums(self, coef: Floats) -> CoxSums:
        total = CoxSums.zeros(len(coef))
        for block, features in self._blocks:
            _Stratum(features, block.sets, coef).add_to(total)
        return total

    def diagnostics(self, coef: Floats, transform: Callable[[Floats], Floats]) -> CoxDiagnostics:
        total = CoxDiagnostics.zeros(len(coef))
        residuals = np.zeros(self._shape)
        for block, features in self._blocks:
            stratum = _Stratum(features, block.sets, coef)
            stratum.add_to(total.sums)
            when = transform(block.sets.time)
            total.time_gradient += stratum.gradient(when)
            total.time_information += stratum.information(when)
            total.time_squared_information += stratum.information(when**2)
            residuals[block.rows] += stratum.score_residuals()
        total.residual_products = products_by_patient(residuals, self._patient)
        return total


def products_by_patient(residuals: Floats, patient: Ints | None) -> Floats:
    """From (rows, terms) to the sum over patients of u u', where u is the sum over a patient's rows."""
    if patient is not None:
        patients, place = np.unique(patient, return_inverse=True)
        residuals = by_group(place, len(patients)) @ residuals
    return residuals.T @ residuals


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
        return _products(self._x, expected) - _products(self._mean, factor * sets.event_weight)

    def score_residuals(self) -> Floats:
        """Each row's weighted part in the gradient: (rows, terms) (Lin and Wei 1989)."""
        sets = self._sets
        hazard = 1 / self._at_risk[:, None]
        residuals = sets.sum_while_at_risk(self._mean * hazard) - self._x * sets.sum_while_at_risk(hazard)
        residuals *= self._risk[:, None]
        residuals[sets.cases] += self._x[sets.cases] - sets.mean_tied(self._mean)
        return sets.weighted(residuals)


def _products(x: Floats, weight: Floats) -> Floats:
    """x' diag(weight) x, for weights of zero or more. BLAS halves its work for a matrix times itself."""
    scaled = x * np.sqrt(np.maximum(weight, 0))[:, None]
    return np.asarray(scaled.T @ scaled)
