"""The regressions of chained equations (van Buuren 2007), from sums that add across sites.

Each is fitted to the completed rows, as in data augmentation (Tanner and Wong 1987), so every sum is over all
patients. Each site has its own intercept, whose prior is worth one patient, and keeps it to itself.
The first column of a matrix ``z`` (rows, columns) is one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedsurv.arrays import Bools, Floats, Ints

DONORS = 5
FEWEST_DONORS = 20
LINEAR_RIDGE = 1e-5  # as a share of each predictor's sum of squares
LOGISTIC_PRECISION = 0.25  # of the prior on each slope
LARGEST_STEP = 2.0


@dataclass(frozen=True)
class Draw:
    """Coefficients (columns,), which are zero for the columns that do not predict."""

    best: Floats
    drawn: Floats
    sd: float = 1.0  # of a linear regression's residuals


def products(z: Floats, weight: Floats | None = None) -> Floats:
    """The sum of weight z z', less what the site's own intercept explains: (columns, columns)."""
    raw = z.T @ z if weight is None else (z.T * weight) @ z
    return np.asarray(raw - np.outer(raw[0], raw[0]) / (raw[0, 0] + 1))


def logistic_sums(z: Floats, outcome: Floats, among: Floats, coef: Floats) -> tuple[Floats, Floats]:
    """The gradient (columns,), and each row's weight in the information. ``among`` marks the rows used."""
    log_odds = z @ coef
    chance = expit(log_odds + _own_intercept(log_odds, outcome, among)[0])
    return (among * (outcome - chance)) @ z, among * chance * (1 - chance)


def draw_linear(
    products: Floats, column: int, predictors: Ints, patients: int, random: np.random.Generator
) -> Draw:
    """From the posterior under a flat prior (Rubin 1987)."""
    information = products[np.ix_(predictors, predictors)]
    information = information + np.diag(LINEAR_RIDGE * np.diag(information) + 1e-9)
    best = np.linalg.solve(information, products[predictors, column])
    residual = max(products[column, column] - best @ products[predictors, column], 1e-12)
    sd = np.sqrt(residual / random.chisquare(max(patients - len(predictors), 1)))
    return _drawn(best, information, sd, predictors, len(products), random)


def draw_logistic(
    last: Floats, gradient: Floats, products: Floats, predictors: Ints, random: np.random.Generator
) -> Draw:
    """After one of Newton's steps from the coefficients ``last``, from the normal approximation."""
    precision = np.where(predictors == 0, 1e-3, LOGISTIC_PRECISION)
    information = products[np.ix_(predictors, predictors)] + np.diag(precision)
    step = np.linalg.solve(information, gradient[predictors] - precision * last[predictors])
    best = last[predictors] + step / max(1, abs(step).max() / LARGEST_STEP)
    return _drawn(best, information, 1.0, predictors, len(last), random)


def impute_number(
    z: Floats, cells: Floats, missing: Bools, draw: Draw, random: np.random.Generator
) -> tuple[Floats, Ints | None]:
    """Values for the ``missing`` rows, and the rows that they were taken from if any.

    They come from one of the patients with the nearest prediction (Little 1988), or from the regression where
    the site has too few of those.
    """
    known = np.flatnonzero(~missing)
    fitted = (z @ draw.best)[known]
    wanted = (z @ draw.drawn)[missing]
    if len(known) >= max(FEWEST_DONORS, len(wanted) / 2):
        order = np.argsort(fitted + 1e-9 * random.random(len(known)))
        first = np.searchsorted(fitted[order], wanted) - (DONORS + random.integers(2, size=len(wanted))) // 2
        donors = known[
            order[np.clip(first, 0, len(known) - DONORS) + random.integers(DONORS, size=len(wanted))]
        ]
        return cells[donors], donors
    intercept = np.sum(cells[known] - fitted) / (len(known) + 1)
    intercept += random.normal(0, draw.sd * bool(len(known)) / np.sqrt(len(known) + 1))
    return wanted + intercept + random.normal(0, draw.sd, len(wanted)), None


def impute_choice(
    z: Floats, outcome: Floats, known: Floats, missing: Bools, draw: Draw, random: np.random.Generator
) -> Bools:
    """For the ``missing`` rows. ``known`` is 1 for the rows that tell the site's own intercept."""
    log_odds = z @ draw.drawn
    intercept, information = _own_intercept(log_odds, outcome, known)
    intercept += random.normal(0, known.any() / np.sqrt(information))
    return np.asarray(random.random(missing.sum()) < expit(log_odds[missing] + intercept))


def _own_intercept(log_odds: Floats, outcome: Floats, among: Floats) -> tuple[float, float]:
    """Its mode under a standard normal prior, and its information."""
    intercept = 0.0
    for _ in range(20):
        chance = expit(log_odds + intercept)
        information = float(among @ (chance * (1 - chance))) + 1
        step = (among @ (outcome - chance) - intercept) / information
        intercept += float(np.clip(step, -1, 1))
        if abs(step) < 1e-3:
            break
    return intercept, information


def _drawn(
    best: Floats, information: Floats, sd: float, predictors: Ints, columns: int, random: np.random.Generator
) -> Draw:
    """Only the slopes are drawn. The intercept follows them, since each site then draws its own."""
    noise = random.standard_normal(len(best)) * (predictors > 0)
    both = np.zeros((2, columns))
    both[:, predictors] = best, best + sd * np.linalg.solve(np.linalg.cholesky(information).T, noise)
    return Draw(both[0], both[1], sd)
