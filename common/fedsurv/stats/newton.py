"""Maximising the partial likelihood from its sums, wherever they are worked out."""

import functools
import math

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.cox import CoxSums
from fedsurv.stats.reproducible import Elimination, dot

MAX_EVALUATIONS = 40
# Stop when a step promises less gain than this. It is still taken, which squares the remaining error.
SMALLEST_GAIN = 1e-8
# A feature is aliased when earlier ones leave it less than this information per event.
SMALLEST_INFORMATION = 1e-9
# A pivot that is this small beside the largest is rounding error.
SMALLEST_PIVOT = 1e-15
SMALLEST_SHARE = 1e-8  # of the information, below which a difference of two sums is rounding error
LARGEST_STEP = 10.0  # see ``Newton._length``


class Newton:
    """Newton's method with step halving, for log_likelihood(coef) - penalty |coef|^2 / 2.

    Give ``advance`` the sums at ``coef`` until ``finished``. ``coef`` is then the maximum. The same sums
    lead to the same bits on every processor.
    """

    def __init__(self, terms: int, events: float, penalty: float) -> None:
        self.coef = np.zeros(terms)
        self.estimable: Bools = np.ones(terms, dtype=bool)
        self.null_log_likelihood = np.nan
        self.null_information = np.zeros((0, 0))
        self.evaluations = 0
        self.converged = False
        self.penalty = penalty
        self._events = events
        self._best_coef = self.coef
        self._best_objective = -np.inf
        self._step = self.coef

    @property
    def finished(self) -> bool:
        return self.converged or self.evaluations == MAX_EVALUATIONS

    def advance(self, sums: CoxSums) -> None:
        self.evaluations += 1
        if self.evaluations == 1:
            self.null_log_likelihood = sums.log_likelihood
            self.null_information = sums.information
            smallest = SMALLEST_INFORMATION * np.maximum(self._events, np.diag(sums.information))
            self.estimable = _elimination(self._penalised_information(sums), smallest).kept
        objective = sums.log_likelihood - self.penalty / 2 * dot(self.coef, self.coef)
        if objective >= self._best_objective - 1e-12 * abs(self._best_objective):
            self._best_coef = self.coef
            self._best_objective = objective
            self._step = self.step_from(sums)
            self.converged = dot(self._step, sums.gradient - self.penalty * self.coef) < SMALLEST_GAIN
            self._step *= LARGEST_STEP / max(LARGEST_STEP, self._length(self._step))
        else:
            self._step = self._step / 2
        gave_up = self.finished and not self.converged
        self.coef = self._best_coef if gave_up else self._best_coef + self._step

    def step_from(self, sums: CoxSums) -> Floats:
        """The full step, given the sums at ``coef``."""
        information = self._penalised_information(sums)
        return eliminate(information, self.estimable).solve(sums.gradient - self.penalty * self.coef)

    def step_without(self, others: CoxSums, whole: CoxSums) -> Floats:
        """The step for a part of the sums. A term that only the rest of ``whole`` tells of stays as it is."""
        smallest = np.where(self.estimable, SMALLEST_SHARE * np.diag(whole.information), np.inf)
        return Elimination(self._penalised_information(others), smallest).solve(
            others.gradient - self.penalty * self.coef
        )

    def _length(self, step: Floats) -> float:
        """Its largest part, or the spread that it gives the linear predictor if that is less.

        The features are standardised. The long steps of nearly collinear ones mostly cancel.
        """
        largest = float(abs(step).max(initial=0))
        variances = np.diag(self.null_information)
        if largest <= LARGEST_STEP or not (variances[step != 0] > 0).all():
            return largest
        scaled = step / np.sqrt(np.where(step != 0, variances, 1))
        spread = dot(scaled, (self.null_information * scaled[:, None]).sum(axis=0))
        return min(largest, math.sqrt(max(spread, 0)))

    def _penalised_information(self, sums: CoxSums) -> Floats:
        return sums.information + self.penalty * np.eye(len(self.coef))


def eliminate(information: Floats, among: Bools) -> Elimination:
    smallest = SMALLEST_PIVOT * np.diag(information).max(initial=0)
    return _elimination(information, np.where(among, smallest, np.inf))


def _elimination(matrix: Floats, smallest_pivots: Floats) -> Elimination:
    return _once(matrix.tobytes(), smallest_pivots.tobytes())


@functools.lru_cache(maxsize=2)
def _once(matrix: bytes, smallest_pivots: bytes) -> Elimination:
    """In a simulation every site takes the same step, which with many terms would take most of its time."""
    smallest = np.frombuffer(smallest_pivots)
    return Elimination(np.frombuffer(matrix).reshape(len(smallest), len(smallest)), smallest)
