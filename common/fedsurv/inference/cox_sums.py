"""The stratified Cox partial likelihood and its derivatives (Therneau and Grambsch 2000).

Risk sets never span strata, and each site is a stratum, so every quantity is a sum over sites. None is
indexed by time. Time is O(n log n + n p^2) and memory O(n p).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints, Shapes, Weights
from fedsurv.cohort import Cohort
from fedsurv.study import Ties


def newton_shapes(terms: int) -> Shapes:
    return {"log_likelihood": (1,), "score": (terms,), "information": (terms, terms)}


def final_shapes(terms: int) -> Shapes:
    square = dict.fromkeys(
        ("residual_squares", "time_information", "time_squared_information"), (terms, terms)
    )
    return newton_shapes(terms) | square | {"time_score": (terms,)}


@dataclass(frozen=True)
class CoxData:
    features: Floats
    cohort: Cohort
    stratum: Ints
    ties: Ties

    def newton_sums(self, coef: Floats) -> Weights:
        total = {name: np.zeros(shape) for name, shape in newton_shapes(len(coef)).items()}
        for sets in self._risk_sets(coef):
            total["log_likelihood"] += sets.log_likelihood
            total["score"] += sets.score(1.0)
            total["information"] += sets.information(1.0)
        return total

    def final_sums(self, coef: Floats, max_time: float) -> Weights:
        """With what robust errors and the proportional hazards test need."""
        total = {name: np.zeros(shape) for name, shape in final_shapes(len(coef)).items()} | self.newton_sums(
            coef
        )
        for sets in self._risk_sets(coef):
            residuals, when = sets.score_residuals(), sets.event_time / max_time
            total["residual_squares"] += residuals.T @ residuals
            total["time_score"] += sets.score(when)
            total["time_information"] += sets.information(when)
            total["time_squared_information"] += sets.information(when**2)
        return total

    def _risk_sets(self, coef: Floats) -> Iterator["_RiskSets"]:
        cohort = self.cohort
        order = np.lexsort((cohort.time, self.stratum))
        for rows in np.split(order, np.flatnonzero(np.diff(self.stratum[order])) + 1):
            if cohort.event[rows].any():
                yield _RiskSets(self.features[rows], cohort[rows], coef, self.ties)


class _RiskSets:
    """One stratum, sorted by time. Each event has its own risk set, which Efron's rule thins among ties."""

    def __init__(self, features: Floats, cohort: Cohort, coef: Floats, ties: Ties) -> None:
        # Shifting either changes no result, and keeps the sums far from cancelling or overflowing.
        self._x = x = features - features.mean(axis=0)
        log_risk = x @ coef
        log_risk = np.maximum(log_risk - log_risk.max(), -300)
        self._risk = np.exp(log_risk)

        self._cases = cases = np.flatnonzero(cohort.event)
        self.event_time = time = cohort.time[cases]
        _, self._first, self._tie, tied = np.unique(
            time, return_index=True, return_inverse=True, return_counts=True
        )
        self._gone = (np.arange(len(cases)) - self._first[self._tie]) / tied[self._tie] * (ties == "efron")
        self._tied = tied[self._tie]
        self._seen = np.searchsorted(time, cohort.time, side="right")
        self._spans = None if cohort.entry is None else cohort.spans(time)

        weighted = self._risk[:, None] * np.column_stack([np.ones(len(x)), x])
        sums = cohort.at_risk(weighted, time) - self._gone[:, None] * self._over_ties(weighted[cases])
        self._size, self._mean = sums[:, 0], sums[:, 1:] / sums[:, :1]
        self.log_likelihood = float(np.sum(log_risk[cases] - np.log(self._size)))

    def score(self, weight: Floats | float) -> Floats:
        return np.asarray(np.broadcast_to(weight, len(self._cases)) @ (self._x[self._cases] - self._mean))

    def information(self, weight: Floats | float) -> Floats:
        expected = self._risk * self._while_at_risk((weight / self._size)[:, None])[:, 0]
        return np.asarray((self._x.T * expected) @ self._x - (self._mean.T * weight) @ self._mean)

    def score_residuals(self) -> Floats:
        hazard = 1 / self._size[:, None]
        expected = self._x * self._while_at_risk(hazard) - self._while_at_risk(self._mean * hazard)
        residuals = -self._risk[:, None] * expected
        residuals[self._cases] += self._x[self._cases] - self._over_ties(self._mean) / self._tied[:, None]
        return np.asarray(residuals)

    def _over_ties(self, per_event: Floats) -> Floats:
        return np.asarray(np.add.reduceat(per_event, self._first)[self._tie])

    def _while_at_risk(self, per_event: Floats) -> Floats:
        """For each patient, the sum over the risk sets that hold them."""
        if self._spans:
            sums = self._spans.sum_within(per_event)
        else:
            sums = np.concatenate([np.zeros_like(per_event[:1]), per_event.cumsum(axis=0)])[self._seen]
        sums[self._cases] -= self._over_ties(self._gone[:, None] * per_event)
        return np.asarray(sums)
