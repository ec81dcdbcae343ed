"""The covariates' standard deviations and correlations, estimated from noisy statistics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.network import Dependence, draw_covariates, site_sd, with_missing
from fedsurv.synthesis.statistics import Released, length_scores, unpack_symmetric
from fedsurv.synthesis.unit_scale import UnitScale

REFINEMENTS = 2
SMALLEST_EIGENVALUE = 0.02
# Most pairs of clinical covariates are nearly unrelated and a few are close: a mixture of these normals.
CORRELATION_SDS = np.array([0.03, 0.1, 0.25, 0.5])
CORRELATION_PRIOR = np.array([0.3, 0.35, 0.25, 0.1])
PRIOR_SD_OF_STRETCH = 0.3
STRETCHES = np.linspace(-1.5, 0.9, 13)  # logarithms


def estimate_dependence(
    sites: Sequence[Released],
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
    dependence = _denoise(np.zeros((size, size)), np.full((size, size), 1e6), margins, scale)
    dependence = _stretched(dependence, sites, margins, scale, random)
    for _ in range(REFINEMENTS if any(site.second_moments for site in sites) else 0):
        covariance = np.zeros((size, size))
        total_weight = 0.0
        variance = np.zeros((size, size))
        for site, margin, count in zip(sites, margins, rows, strict=True):
            if not site.second_moments:
                continue
            drawn = draw_covariates(margin, dependence, scale, count, random)
            projected = site.projection(with_missing(drawn, margin, scale, random))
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
        dependence = _stretched(dependence, sites, margins, scale, random)
    return dependence


def _stretched(
    dependence: Dependence,
    sites: Sequence[Released],
    margins: Sequence[Margins],
    scale: UnitScale,
    random: np.random.Generator,
) -> Dependence:
    """Multiply the numbers' standard deviations by the one factor that gives the released lengths."""
    if not len(scale.numeric):
        return dependence
    excess = np.zeros(len(STRETCHES))  # of the expected sum over the released one
    variance = 0.0
    for site, margin in zip(sites, margins, strict=True):
        if site.lengths:
            rows = 200 + 10_000 // (len(sites) * (2 + len(scale.numeric)))
            drawn = draw_covariates(margin, dependence, scale, rows, random)
            centred = with_missing(drawn - drawn.mean(axis=0), margin, scale, random)
            scores = [
                length_scores(margin.means + centred * np.exp(stretch), site.projection, scale).mean()
                for stretch in STRETCHES
            ]
            noise = site.lengths.noise**2 + margin.size / len(scale.numeric)
            excess += (margin.size * np.array(scores) - site.lengths.values[0]) * margin.size / noise
            variance += margin.size**2 / noise
    if not variance:
        return replace(dependence, sd_error=PRIOR_SD_OF_STRETCH**2)
    stretch = np.interp(0, excess, STRETCHES)
    slope = np.interp(stretch, STRETCHES, np.gradient(excess, STRETCHES))
    error = 1 / (slope**2 / variance + PRIOR_SD_OF_STRETCH**-2)
    stretch *= 1 - error / PRIOR_SD_OF_STRETCH**2
    return replace(dependence, sd=dependence.sd * np.exp(stretch), sd_error=float(error))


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
    site_sds = [site_sd(margin, numeric_sd, scale) for margin in margins]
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
