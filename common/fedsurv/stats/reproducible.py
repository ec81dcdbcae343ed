"""Linear algebra that gives the same bits on every processor.

Each party decides for itself whether a fit has converged, so all must reach the same answer. BLAS kernels
add in different orders. IEEE 754 fixes the result of each elementwise operation, and only those are used.
"""

import math

import numpy as np

from fedsurv.arrays import Bools, Floats


def dot(first: Floats, second: Floats) -> float:
    return math.fsum(first * second)


class Elimination:
    """A positive semi-definite matrix (n, n) as U' D U, with U unit upper triangular, from its upper half.

    A row whose pivot is not above ``smallest_pivots`` (n,) is left out, so of collinear rows the earliest
    is kept, as in R.
    """

    def __init__(self, matrix: Floats, smallest_pivots: Floats) -> None:
        self._upper = upper = np.eye(len(matrix))
        self._pivots = pivots = np.zeros(len(matrix))
        for row in range(len(matrix)):
            # A sum down the columns adds whole rows in turn, so it is elementwise too.
            explained = (upper[:row, row:] * (pivots[:row] * upper[:row, row])[:, None]).sum(axis=0)
            rest = matrix[row, row:] - explained
            if rest[0] > smallest_pivots[row]:
                pivots[row] = rest[0]
                upper[row, row:] = rest / rest[0]

    @property
    def kept(self) -> Bools:
        return self._pivots > 0

    def solve(self, right: Floats) -> Floats:
        """The x with matrix @ x = right among the kept rows, and zero elsewhere: (n,)."""
        upper = self._upper
        solution = right.copy()
        rows = np.flatnonzero(self.kept)
        for row in rows:
            solution[row + 1 :] -= upper[row, row + 1 :] * solution[row]
        solution = np.divide(solution, self._pivots, out=np.zeros(len(right)), where=self.kept)
        for row in rows[::-1]:
            solution[:row] -= upper[:row, row] * solution[row]
        return solution

    def inverse(self) -> Floats:
        """Among the kept rows, and zero elsewhere. BLAS makes it, so it must decide nothing."""
        root = np.linalg.inv(self._upper)[:, self.kept] / np.sqrt(self._pivots[self.kept])
        return np.asarray(root @ root.T)

    def collinear_with(self, rows: Bools) -> Bools:
        """Those ``rows``, which were left out, and the earlier ones that they are combinations of."""
        return (
            np.asarray((abs(np.linalg.inv(self._upper)[:, rows]) > 1e-4).any(axis=1)) if rows.any() else rows
        )


def log(values: Floats) -> Floats:
    """Of positive values, by the series of 2 artanh((m - 1) / (m + 1)) for the mantissa m."""
    mantissa, exponent = np.frexp(values)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = np.zeros(len(values))
    for odd in range(35, 0, -2):
        series = series * ratio * ratio + 1 / odd
    return np.asarray(2 * ratio * series + exponent * 0.6931471805599453)
