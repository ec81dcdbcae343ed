"""The stratified Cox partial likelihood and its derivatives (Therneau and Grambsch 2000).

Risk sets never span strata, and each site is a stratum, so every quantity is a sum over sites. None is
indexed by time. Rows are sorted once; each evaluation then takes O(n p^2) time and O(n p) memory.
"""

from collections.abc import Iterator

import numpy as np

from fedsurv.arrays import Floats, Ints, Shapes, Weights
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets, Ties, levelled


def newton_shapes(terms: int) -> Shapes:
    return {"log_likelihood": (1,), "score": (terms,), "information": (terms, terms)}


def final_shapes(terms: int) -> Shapes:
    squares = ("residual_squares", "time_information", "time_squared_information")
    return newton_shapes(terms) | dict.fromkeys(squares, (terms, terms)) | {"time_score": (terms,)}


class CoxData:
    def __init__(self, features: Floats, response: Response, stratum: Ints, ties: Ties) -> None:
        order = np.lexsort((response.stop, stratum))
        self._strata: list[tuple[Floats, RiskSets]] = []
        for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
            if response.event[rows].any():
                centred = features[rows]
                centred -= centred.mean(axis=0)  # changes no result, and keeps the sums from cancelling
                self._strata.append((centred, RiskSets(response[rows], ties)))

    def newton_sums(self, coef: Floats) -> Weights:
        return _total(newton_shapes(len(coef)), (each.newton_sums() for each in self._at(coef)))

    def final_sums(self, coef: Floats, max_time: float) -> Weights:
        """With what robust errors and the proportional hazards test need."""
        return _total(final_shapes(len(coef)), (each.final_sums(max_time) for each in self._at(coef)))

    def _at(self, coef: Floats) -> Iterator["_Stratum"]:
        return (_Stratum(features, sets, coef) for features, sets in self._strata)


def _total(shapes: Shapes, strata: Iterator[Weights]) -> Weights:
    total = {name: np.zeros(shape) for name, shape in shapes.items()}
    for sums in strata:
        for name in total:
            total[name] += sums[name]
    return total


class _Stratum:
    """At one value of the coefficients."""

    def __init__(self, x: Floats, sets: RiskSets, coef: Floats) -> None:
        self._x, self._sets, self._log_risk = x, sets, levelled(x @ coef)
        self._risk = np.exp(self._log_risk)
        self._size = sets.sum_at_risk(self._risk)
        self._mean = sets.sum_at_risk(self._risk[:, None] * x)
        self._mean /= self._size[:, None]

    def newton_sums(self) -> Weights:
        everywhere = np.ones(len(self._size))
        return {
            "log_likelihood": np.sum(self._log_risk[self._sets.cases] - np.log(self._size), keepdims=True),
            "score": self._score(everywhere),
            "information": self._information(everywhere),
        }

    def final_sums(self, max_time: float) -> Weights:
        residuals, when = self._score_residuals(), self._sets.time / max_time
        return self.newton_sums() | {
            "residual_squares": residuals.T @ residuals,
            "time_score": self._score(when),
            "time_information": self._information(when),
            "time_squared_information": self._information(when**2),
        }

    def _score(self, weight: Floats) -> Floats:
        return np.asarray(weight @ (self._x[self._sets.cases] - self._mean))

    def _information(self, weight: Floats) -> Floats:
        expected = self._risk * self._sets.sum_while_at_risk(weight / self._size)
        return np.asarray((self._x.T * expected) @ self._x - (self._mean.T * weight) @ self._mean)

    def _score_residuals(self) -> Floats:
        sets, hazard = self._sets, 1 / self._size[:, None]
        residuals = sets.sum_while_at_risk(self._mean * hazard) - self._x * sets.sum_while_at_risk(hazard)
        residuals *= self._risk[:, None]
        residuals[sets.cases] += self._x[sets.cases] - sets.mean_tied(self._mean)
        return np.asarray(residuals)
