"""The generative network for covariates: each is drawn given those before it.

A covariate's conditional mean is linear in its parents, cut off at its bounds. A number is then drawn
from a beta distribution and a category from its levels, so every row has the study's types and ranges.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.unit_scale import UnitScale

REFIT_STEPS = 6
MOST_PARENTS = 40


@dataclass(frozen=True)
class Dependence:
    """What all sites share: the standard deviation of each number, and the correlations within a site."""

    sd: Floats  # (terms,)
    correlation: Floats  # (terms, terms)
    error: float = 0.0  # the variance left in a typical correlation
    sd_error: float = 0.0  # and in the logarithm of a factor that is common to the numbers' deviations


def draw_covariates(
    margins: Margins, dependence: Dependence, scale: UnitScale, rows: int, random: np.random.Generator
) -> Floats:
    """Draw one site's covariates on the unit scale, with shape (rows, terms). Numbers are drawn first."""
    sd = site_sd(margins, dependence.sd, scale)
    units = np.empty((rows, len(scale)), order="F")
    earlier = np.empty(0, dtype=np.int64)
    standardised = np.empty((rows, len(scale)), order="F")
    for block in sorted(scale.blocks, key=lambda block: not scale.is_numeric[block[0]]):
        closeness = abs(dependence.correlation[np.ix_(earlier, block)]).max(axis=1, initial=0)
        parents = earlier[np.argsort(-closeness)[: min(MOST_PARENTS, np.count_nonzero(closeness))]]
        covariance = dependence.correlation[np.ix_(parents, block)] * sd[block]
        among_parents = dependence.correlation[np.ix_(parents, parents)]
        mean = _conditional_mean(standardised[:, parents], among_parents, covariance, margins.means[block])
        if not scale.is_numeric[block[0]]:
            above = random.random((rows, 1)) < mean.cumsum(axis=1)
            units[:, block] = np.diff(above.astype(float), prepend=0)
        else:
            drawn = _draw_number(mean[:, 0], sd[block[0]], random)
            if margins.histograms is not None:
                histogram = margins.histograms[np.searchsorted(scale.numeric, block[0])]
                drawn = _reshape(drawn, histogram, margins.means[block[0]], sd[block[0]], random)
            units[:, block[0]] = drawn
        centred = units[:, block] - units[:, block].mean(axis=0)
        standardised[:, block] = centred / sd[block]
        earlier = np.concatenate([earlier, block])
    return units


def with_missing(units: Floats, margins: Margins, scale: UnitScale, random: np.random.Generator) -> Floats:
    """Return the units as the statistics would see them, with each covariate missing as often as it is."""
    if not margins.missing.any():
        return units
    chance = random.random((len(units), len(scale.blocks)))[:, scale.owner]
    return np.where(chance < margins.missing, np.nan, units)


def site_sd(margins: Margins, numeric_sd: Floats, scale: UnitScale) -> Floats:
    """Return a site's standard deviations (terms,). On [0, 1], a mean m allows at most sqrt(m (1 - m))."""
    largest = np.sqrt(margins.means * (1 - margins.means))
    return np.where(scale.is_numeric, np.minimum(numeric_sd, 0.98 * largest), largest)


def _conditional_mean(parents: Floats, among_parents: Floats, covariance: Floats, target: Floats) -> Floats:
    """Return one covariate's mean (rows, its terms) given the standardised parents (rows, parents).

    The coefficients start as those of least squares, among_parents^-1 covariance. Cutting off at the bounds
    weakens a linear mean, so they are refitted a few times, towards the covariance and the ``target`` mean.
    """
    if not parents.shape[1]:
        return np.tile(target, (len(parents), 1))
    inverse = np.linalg.inv(among_parents)
    intercept = target
    coefficients = inverse @ covariance
    for _ in range(REFIT_STEPS):
        mean = np.maximum(intercept + parents @ coefficients, 0)
        mean /= np.maximum(mean.sum(axis=1, keepdims=True), 1)
        intercept = intercept + target - mean.mean(axis=0)
        coefficients = coefficients + 0.7 * inverse @ (covariance - parents.T @ mean / len(mean))
    return np.asarray(mean)


def _draw_number(mean: Floats, sd: float, random: np.random.Generator) -> Floats:
    """Draw from Beta(m k, (1 - m) k) for each conditional mean m, so that all draws have about this ``sd``.

    The precision k solves mean(m (1 - m)) / (k + 1) = sd^2 - var(m).
    """
    mean = np.clip(mean, 1e-3, 1 - 1e-3)
    unexplained = max(sd**2 - mean.var(), 0.01 * sd**2)
    precision = max(np.mean(mean * (1 - mean)) / unexplained - 1, 0.05)
    return np.asarray(random.beta(mean * precision, (1 - mean) * precision))


def _reshape(drawn: Floats, histogram: Floats, mean: float, sd: float, random: np.random.Generator) -> Floats:
    """Draw values with the histogram's shape, this mean and this ``sd``, in the rank order of ``drawn``."""
    step = 1 / (len(histogram) - 1)
    bin_edges = np.clip(np.arange(len(histogram) + 1) * step - step / 2, 0, 1)
    ranks = np.lexsort((random.random(len(drawn)), drawn)).argsort()
    quantiles = (ranks + random.random(len(drawn))) / len(drawn)
    values = np.interp(quantiles, np.concatenate([[0], histogram.cumsum()]), bin_edges)
    for _ in range(2):  # cutting off at the bounds moves both
        values = np.clip(mean + (values - values.mean()) * sd / max(values.std(), 1e-9), 0, 1)
    return np.asarray(values)
