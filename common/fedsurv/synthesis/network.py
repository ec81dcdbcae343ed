"""The generative network for covariates: each is drawn given those before it.

A covariate's conditional mean is linear in its parents, cut off at its bounds. A number is then drawn
from a beta distribution and a category from its levels, so every row has the study's types and ranges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.statistics import SiteStatistics, unpack_symmetric
from fedsurv.synthesis.unit_scale import UnitScale

REFINEMENTS = 2
REFIT_STEPS = 6
SMALLEST_EIGENVALUE = 0.02
# Most pairs of clinical covariates are nearly unrelated and a few are close: a mixture of these normals.
CORRELATION_SDS = np.array([0.03, 0.1, 0.25, 0.5])
CORRELATION_PRIOR = np.array([0.3, 0.35, 0.25, 0.1])


@dataclass(frozen=True)
class Dependence:
    """What all sites share: the standard deviation of each number, and the correlations within a site."""

    sd: Floats  # (terms,)
    correlation: Floats  # (terms, terms)
    error: float = 0.0  # the variance left in a typical correlation


def draw_covariates(
    margins: Margins, dependence: Dependence, scale: UnitScale, rows: int, random: np.random.Generator
) -> Floats:
    """Draw one site's covariates on the unit scale, with shape (rows, terms). Numbers are drawn first."""
    sd = _site_sd(margins, dependence.sd, scale)
    units = np.empty((rows, len(scale)))
    parents = np.empty(0, dtype=np.int64)
    standardised = np.empty((rows, len(scale)), order="F")
    for block in sorted(scale.blocks, key=lambda block: not scale.is_numeric[block[0]]):
        covariance = dependence.correlation[np.ix_(parents, block)] * sd[block]
        among_parents = dependence.correlation[np.ix_(parents, parents)]
        mean = _conditional_mean(
            standardised[:, : len(parents)], among_parents, covariance, margins.means[block]
        )
        if not scale.is_numeric[block[0]]:
            above = random.random((rows, 1)) < mean.cumsum(axis=1)
            units[:, block] = np.diff(above.astype(float), prepend=0)
        else:
            drawn = _draw_number(mean[:, 0], sd[block[0]], random)
            if margins.histograms is not None:
                drawn = _reshape(drawn, margins.histograms[np.searchsorted(scale.numeric, block[0])], random)
            units[:, block[0]] = drawn
        centred = units[:, block] - units[:, block].mean(axis=0)
        standardised[:, len(parents) : len(parents) + len(block)] = centred / sd[block]
        parents = np.concatenate([parents, block])
    return units


def estimate_dependence(
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    scale: UnitScale,
    rows: Sequence[int],
    random: np.random.Generator,
) -> Dependence:
    """Adjust the covariance until drawn patients, projected like the real ones, give the released moments.

    A site's estimate is the covariance of its ``rows`` drawn patients, plus the released second moments minus
    theirs, scaled back to units. Sites are averaged by the inverse of their noise and sampling variance.
    """
    size = len(scale)
    dependence = Dependence(scale.prior_sd, np.eye(size))
    for _ in range(REFINEMENTS):
        covariance = np.zeros((size, size))
        total_weight = 0.0
        variance = np.zeros((size, size))
        for site, margin, count in zip(sites, margins, rows, strict=True):
            drawn = draw_covariates(margin, dependence, scale, count, random)
            projected = site.projection(drawn)
            sd = np.array(site.projection.spread)
            centred = drawn - drawn.mean(axis=0)
            shortening = projected.var(axis=0).sum() / max((centred / sd).var(axis=0).sum(), 1e-9)
            to_units = np.outer(sd, sd) / max(shortening, 0.1)
            released = unpack_symmetric(np.array(site.second_moments.values), size) / margin.size
            estimate = (centred.T @ centred) / count + (released - projected.T @ projected / count) * to_units
            noise = (site.second_moments.noise / margin.size) ** 2 / 2
            weight = 1 / (noise + 1 / margin.size)
            covariance = covariance + weight * estimate
            total_weight = total_weight + weight
            variance = variance + weight**2 * noise * to_units**2
        dependence = _denoise(covariance / total_weight, variance / total_weight**2, margins, scale)
    return dependence


def _denoise(
    covariance: Floats, variance: Floats, margins: Sequence[Margins], scale: UnitScale
) -> Dependence:
    """Shrink a noisy covariance (terms, terms), whose entries have the given variance, towards the priors.

    Levels of one covariate get the covariance -p_a p_b of a multinomial. Small eigenvalues are then raised,
    so that the correlation matrix is positive definite.
    """
    sizes = [margin.size for margin in margins]
    means = np.average([margin.means for margin in margins], axis=0, weights=sizes)
    expected = means * (1 - means) / 4.5
    reliability = (expected / 2) ** 2 / ((expected / 2) ** 2 + 2 * np.diag(variance))
    numeric_sd = np.sqrt(
        np.maximum(
            expected + reliability * (np.diag(covariance) - expected), expected * (1 - reliability) / 3 + 1e-6
        )
    )
    site_sds = [_site_sd(margin, numeric_sd, scale) for margin in margins]
    sd = np.sqrt(np.average(np.square(site_sds), axis=0, weights=sizes))

    pairs = scale.owner[:, None] != scale.owner
    sd_products = np.outer(sd, sd)
    correlation = np.where(pairs, 0, -np.outer(means, means) / sd_products)
    error = 0.0
    if pairs.any():
        noise = (variance / sd_products**2)[pairs] + 1 / sum(sizes)
        correlation[pairs], error = _shrink_correlations((covariance / sd_products)[pairs], noise)
    np.fill_diagonal(correlation, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    correlation = (eigenvectors * np.maximum(eigenvalues, SMALLEST_EIGENVALUE)) @ eigenvectors.T
    return Dependence(numeric_sd, correlation / np.sqrt(np.outer(*[np.diag(correlation)] * 2)), error)


def _shrink_correlations(noisy: Floats, noise: Floats) -> tuple[Floats, float]:
    """Return the posterior means of correlations (pairs,), and the mean variance that is left in them.

    The prior is a mixture of normals with mean zero and standard deviations s_k, whose weights are fitted to
    all pairs by EM. A correlation r with the noise variance v becomes

        r * sum_k P(k | r) s_k^2 / (s_k^2 + v)
    """
    total = CORRELATION_SDS**2 + noise[:, None]
    log_density = -(noisy[:, None] ** 2 / total + np.log(total)) / 2
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weights = CORRELATION_PRIOR
    for _ in range(20):
        responsibility = density * weights / (density @ weights)[:, None]
        weights = (responsibility.sum(axis=0) + 20 * CORRELATION_PRIOR) / (len(noisy) + 20)
    shrinkage = (responsibility * CORRELATION_SDS**2 / total).sum(axis=1)
    return np.clip(shrinkage * noisy, -0.98, 0.98), float(np.mean(shrinkage * noise))


def _site_sd(margins: Margins, numeric_sd: Floats, scale: UnitScale) -> Floats:
    """Return a site's standard deviations (terms,). On [0, 1], a mean m allows at most sqrt(m (1 - m))."""
    largest = np.sqrt(margins.means * (1 - margins.means))
    sd = np.where(scale.is_numeric, np.minimum(numeric_sd, 0.98 * largest), largest)
    if margins.histograms is not None:
        points = np.linspace(0, 1, margins.histograms.shape[1])
        variance = margins.histograms @ points**2 - (margins.histograms @ points) ** 2
        sd[scale.numeric] = np.minimum(np.sqrt(variance + 4e-4), 0.98 * largest[scale.numeric])
    return np.asarray(sd)


def _conditional_mean(parents: Floats, among_parents: Floats, covariance: Floats, target: Floats) -> Floats:
    """Return one covariate's mean (rows, its terms) given the standardised parents (rows, parents).

    The coefficients start as those of least squares, among_parents^-1 covariance. Cutting off at the bounds
    weakens a linear mean, so they are refitted a few times, towards the covariance and the ``target`` mean.
    """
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


def _reshape(drawn: Floats, histogram: Floats, random: np.random.Generator) -> Floats:
    """Draw values with the histogram's distribution, in the rank order of ``drawn``."""
    step = 1 / (len(histogram) - 1)
    bin_edges = np.clip(np.arange(len(histogram) + 1) * step - step / 2, 0, 1)
    ranks = np.lexsort((random.random(len(drawn)), drawn)).argsort()
    quantiles = (ranks + random.random(len(drawn))) / len(drawn)
    return np.asarray(np.interp(quantiles, np.concatenate([[0], histogram.cumsum()]), bin_edges))
