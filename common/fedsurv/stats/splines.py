"""Natural cubic splines, in the basis of R's ``ns``."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fedsurv.arrays import Floats

DEGREE = 3


def natural_spline(x: Floats, knots: tuple[float, ...], index: int) -> Floats:
    """One of the len(knots) - 1 columns. It is zero at the first knot, and linear beyond the outer ones."""
    spline = _basis(knots)[index]
    inside = np.clip(x, knots[0], knots[-1])
    below, above = spline(np.array([knots[0], knots[-1]]), 1)
    return np.asarray(spline(inside, 0) + (x - inside) * np.where(x < inside, below, above))


def straight_line(knots: tuple[float, ...]) -> Floats:
    """The coefficients with which the columns add up to x - knots[0]."""
    later = np.array(knots[1:])
    columns = np.column_stack([natural_spline(later, knots, index) for index in range(len(later))])
    return np.asarray(np.linalg.solve(columns, later - knots[0]), dtype=np.float64)


def cubic_pieces(knots: tuple[float, ...], index: int) -> Floats:
    """One column's Taylor coefficients at each knot, from the right: (knots, 4)."""
    spline = _basis(knots)[index]
    pieces = np.column_stack(
        [spline(np.array(knots), order) / math.factorial(order) for order in range(DEGREE + 1)]
    )
    pieces[-1, 2:] = 0
    return pieces


@functools.lru_cache(maxsize=256)
def _basis(knots: tuple[float, ...]) -> list[Callable[[Floats, int], Floats]]:
    """The B-splines but the first, rotated so that all but two have no curvature at the outer knots."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, DEGREE, mode="edge")
    splines = np.eye(len(knots) + 2)[:, 1:]
    curvature = BSpline(padded, splines, DEGREE)([knots[0], knots[-1]], 2)
    natural = splines @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return [BSpline(padded, column, DEGREE) for column in natural.T]
