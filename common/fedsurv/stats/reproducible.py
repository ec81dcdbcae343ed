"""Linear algebra that gives the same bits on every processor.

Each party decides for itself whether a fit has converged, so all must reach the same answer. BLAS kernels
add in different orders. IEEE 754 fixes the result of each elementwise operation, and only those are used.
"""

import math

import numpy as np

from fedsurv.arrays import Floats


def dot(first: Floats, second: Floats) -> float:
    return math.fsum(first * second)


class Elimination:
    """Gaussian elimination of a positive semi-definite matrix (n, n), in the order of its rows.

    A row whose pivot is not above ``smallest_pivots`` (n,) is left out, so of collinear rows the earliest
    is kept, as in R.
    """

    def __init__(self, matrix: Floats, smallest_pivots: Floats) -> None:
        self._factors = factors = matrix.copy()
        self.kept = np.zeros(len(matrix), dtype=bool)
        for row in range(len(matrix)):
            if factors[row, row] > smallest_pivots[row]:
                self.kept[row] = True
                later = slice(row + 1, None)
                factors[later, row] /= factors[row, row]
                factors[later, later] -= np.multiply.outer(factors[later, row], factors[row, later])

    def solve(self, right: Floats) -> Floats:
        """The x with matrix @ x = right among the kept rows, and zero elsewhere: (n,) or (n, columns)."""
        factors = self._factors
        solution = right.copy()
        rows = np.flatnonzero(self.kept)
        for row in rows:
            solution[row + 1 :] -= np.multiply.outer(factors[row + 1 :, row], solution[row])
        for row in rows[::-1]:
            solution[row] /= factors[row, row]
            solution[:row] -= np.multiply.outer(factors[:row, row], solution[row])
        solution[~self.kept] = 0
        return solution


def log(values: Floats) -> Floats:
    """Of positive values, by the series of 2 artanh((m - 1) / (m + 1)) for the mantissa m."""
    mantissa, exponent = np.frexp(values)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = np.zeros(len(values))
    for odd in range(35, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return np.asarray(2 * ratio * series + exponent * 0.6931471805599453)
