"""The knots of ``ns(x, df = ...)``, from counts on a public grid."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.privacy.small_numbers import rounded_to
from fedsurv.study import Covariates, Numeric
from fedsurv.study.formula import Formula
from fedsurv.study.variables import NaturalSpline

MOST_CELLS = 1000
TAIL = 0.05  # beyond each outer knot. The extremes, which R takes, are two patients' own values
SLACK = 0.01  # of the patients, by which a knot may move to a rounder value


def value_grid(covariate: Numeric) -> Floats:
    """Round values across the typical range."""
    return _round_values(*covariate.typical_range).copy()


@lru_cache(maxsize=1000)
def _round_values(low: float, high: float) -> Floats:
    least_step = (high - low) / MOST_CELLS
    step = rounded_to(least_step / 2, least_step, math.ceil)
    return np.array(
        [float(f"{step * at:.12g}") for at in range(math.ceil(low / step), math.floor(high / step) + 1)]
    )


def counts_by_value(cells: Floats, covariate: Numeric) -> Floats:
    """Of the known values: those up to each point of the grid, from the one before, and then the rest."""
    grid = value_grid(covariate)
    return np.bincount(np.searchsorted(grid, cells[~np.isnan(cells)]), minlength=len(grid) + 1).astype(
        np.float64
    )


def quantiles(counts: Floats, covariate: Numeric, shares: list[float], slack: float = 0) -> Floats:
    """For each share, the first grid point that has it at or below, or a rounder one within ``slack``."""
    grid = value_grid(covariate)
    below = np.cumsum(counts)[:-1] / max(counts.sum(), 1)
    steps = np.round(grid / (grid[1] - grid[0]))
    roundness = sum(steps % multiple == 0 for multiple in (5, 10, 50, 100))
    chosen = []
    for share in shares:
        first = min(int(np.searchsorted(below, share)), len(grid) - 1)
        near = np.union1d(np.flatnonzero(abs(below - share) < slack), first)
        chosen.append(near[np.lexsort((abs(near - first), -np.asarray(roundness)[near]))[0]])
    return grid[chosen]


def unplaced(formula: Formula) -> list[int]:
    """The covariates whose splines have no knots yet."""
    return sorted(
        {each.covariate for each in formula.variables if isinstance(each, NaturalSpline) and not each.knots}
    )


def with_knots(formula: Formula, covariates: Covariates, counts: dict[int, Floats], floor: int) -> Formula:
    """``counts`` are by value, for the ``unplaced`` covariates. Inner knots are at even quantiles."""
    placed = {}
    for spline in formula.variables:
        if isinstance(spline, NaturalSpline) and not spline.knots:
            column, covariate = list(covariates.items())[spline.covariate]
            assert isinstance(covariate, Numeric)
            own = counts[spline.covariate]
            tail = max(TAIL, floor / max(own.sum(), 1) + SLACK)
            shares = [tail, *(part / spline.df for part in range(1, spline.df)), 1 - tail]
            knots = [
                float(f"{knot:.12g}") for knot in spline.quantity.of(quantiles(own, covariate, shares, SLACK))
            ]
            if not (np.diff(knots) > 0).all():
                raise InputError(
                    f"{column!r} has too few patients or distinct values for ns with df = {spline.df}. Lower "
                    "df, give the knots, or give it typical bounds that fit the patients more closely"
                )
            placed[spline] = replace(spline, knots=tuple(knots))
    return formula.replacing(placed)
