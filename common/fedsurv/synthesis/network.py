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
SLOPE_STEPS = 6
SMALLEST_EIGENVALUE = 0.02
# Most pairs of clinical covariates are nearly unrelated and a few are close: a mixture of these widths.
CORRELATION_SPREADS = np.array([0.03, 0.1, 0.25, 0.5])
CORRELATION_PRIOR = np.array([0.3, 0.35, 0.25, 0.1])


@dataclass(frozen=True)
class Dependence:
    """What all sites share: the spread of each number, and the correlations within a site."""

    spread: Floats
    correlation: Floats
    error: float = 0.0  # the variance left in a typical correlation


def draw_covariates(
    margins: Margins, dependence: Dependence, scale: UnitScale, rows: int, random: np.random.Generator
) -> Floats:
    spread = _spread(margins, dependence.spread, scale)
    units, parents = np.empty((rows, len(scale))), np.empty(0, dtype=np.int64)
    standard = np.empty((rows, len(scale)), order="F")
    for block in sorted(scale.blocks, key=lambda block: not scale.is_numeric[block[0]]):
        covariance = dependence.correlation[np.ix_(parents, block)] * spread[block]
        among_parents = dependence.correlation[np.ix_(parents, parents)]
        mean = _conditional_mean(standard[:, : len(parents)], among_parents, covariance, margins.means[block])
        if not scale.is_numeric[block[0]]:
            above = random.random((rows, 1)) < mean.cumsum(axis=1)
            units[:, block] = np.diff(above.astype(float), prepend=0)
        else:
            drawn = _draw_number(mean[:, 0], spread[block[0]], random)
            if margins.histograms is not None:
                drawn = _reshape(drawn, margins.histograms[np.searchsorted(scale.numeric, block[0])], random)
            units[:, block[0]] = drawn
        centred = units[:, block] - units[:, block].mean(axis=0)
        standard[:, len(parents) : len(parents) + len(block)] = centred / spread[block]
        parents = np.concatenate([parents, block])
    return units


def estimate_dependence(
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    scale: UnitScale,
    rows: Sequence[int],
    random: np.random.Generator,
) -> Dependence:
    """Adjust the covariance until drawn patients, projected like the real ones, give the released moments."""
    size = len(scale)
    dependence = Dependence(scale.spread, np.eye(size))
    for _ in range(REFINEMENTS):
        covariance, total_weight, variance = np.zeros((size, size)), 0.0, np.zeros((size, size))
        for site, margin, count in zip(sites, margins, rows, strict=True):
            drawn = draw_covariates(margin, dependence, scale, count, random)
            projected, spread = site.projection(drawn), np.array(site.projection.spread)
            centred = drawn - drawn.mean(axis=0)
            shortening = projected.var(axis=0).sum() / max((centred / spread).var(axis=0).sum(), 1e-9)
            to_units = np.outer(spread, spread) / max(shortening, 0.1)
            released = unpack_symmetric(np.array(site.second_moments.values), size) / margin.size
            estimate = (centred.T @ centred) / count + (released - projected.T @ projected / count) * to_units
            noise = (site.second_moments.noise / margin.size) ** 2 / 2
            weight = 1 / (noise + 1 / margin.size)
            covariance, total_weight = covariance + weight * estimate, total_weight + weight
            variance = variance + weight**2 * noise * to_units**2
        dependence = _denoise(covariance / total_weight, variance / total_weight**2, margins, scale)
    return dependence


def _denoise(
    covariance: Floats, variance: Floats, margins: Sequence[Margins], scale: UnitScale
) -> Dependence:
    sizes = [margin.size for margin in margins]
    means = np.average([margin.means for margin in margins], axis=0, weights=sizes)
    expected = means * (1 - means) / 4.5
    trust = (expected / 2) ** 2 / ((expected / 2) ** 2 + 2 * np.diag(variance))
    numeric = np.sqrt(
        np.maximum(expected + trust * (np.diag(covariance) - expected), expected * (1 - trust) / 3 + 1e-6)
    )
    spreads = [_spread(margin, numeric, scale) for margin in margins]
    spread = np.sqrt(np.average(np.square(spreads), axis=0, weights=sizes))

    pairs = scale.owner[:, None] != scale.owner
    units = np.outer(spread, spread)
    correlation = np.where(pairs, 0, -np.outer(means, means) / units)
    error = 0.0
    if pairs.any():
        noise = (variance / units**2)[pairs] + 1 / sum(sizes)
        correlation[pairs], error = _shrink_correlations((covariance / units)[pairs], noise)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    correlation = (vectors * np.maximum(values, SMALLEST_EIGENVALUE)) @ vectors.T
    return Dependence(numeric, correlation / np.sqrt(np.outer(*[np.diag(correlation)] * 2)), error)


def _shrink_correlations(noisy: Floats, noise: Floats) -> tuple[Floats, float]:
    """Posterior means under a mixture of widths whose weights are learnt from all pairs."""
    total = CORRELATION_SPREADS**2 + noise[:, None]
    log_density = -(noisy[:, None] ** 2 / total + np.log(total)) / 2
    density, weights = np.exp(log_density - log_density.max(axis=1, keepdims=True)), CORRELATION_PRIOR
    for _ in range(20):
        membership = density * weights / (density @ weights)[:, None]
        weights = (membership.sum(axis=0) + 20 * CORRELATION_PRIOR) / (len(noisy) + 20)
    kept = (membership * CORRELATION_SPREADS**2 / total).sum(axis=1)
    return np.clip(kept * noisy, -0.98, 0.98), float(np.mean(kept * noise))


def _spread(margins: Margins, numeric: Floats, scale: UnitScale) -> Floats:
    largest = np.sqrt(margins.means * (1 - margins.means))
    spread = np.where(scale.is_numeric, np.minimum(numeric, 0.98 * largest), largest)
    if margins.histograms is not None:
        points = np.linspace(0, 1, margins.histograms.shape[1])
        variance = margins.histograms @ points**2 - (margins.histograms @ points) ** 2
        spread[scale.numeric] = np.minimum(np.sqrt(variance + 4e-4), 0.98 * largest[scale.numeric])
    return np.asarray(spread)


def _conditional_mean(parents: Floats, among_parents: Floats, covariance: Floats, target: Floats) -> Floats:
    """Cutting off at the bounds weakens a linear mean, so its slopes are refitted a few times."""
    inverse = np.linalg.inv(among_parents)
    intercept, slopes = target, inverse @ covariance
    for _ in range(SLOPE_STEPS):
        mean = np.maximum(intercept + parents @ slopes, 0)
        mean /= np.maximum(mean.sum(axis=1, keepdims=True), 1)
        intercept = intercept + target - mean.mean(axis=0)
        slopes = slopes + 0.7 * inverse @ (covariance - parents.T @ mean / len(mean))
    return np.asarray(mean)


def _draw_number(mean: Floats, spread: float, random: np.random.Generator) -> Floats:
    mean = np.clip(mean, 1e-3, 1 - 1e-3)
    unexplained = max(spread**2 - mean.var(), 0.01 * spread**2)
    precision = max(np.mean(mean * (1 - mean)) / unexplained - 1, 0.05)
    return np.asarray(random.beta(mean * precision, (1 - mean) * precision))


def _reshape(drawn: Floats, histogram: Floats, random: np.random.Generator) -> Floats:
    """Values with the histogram's distribution, in the rank order of ``drawn``."""
    step = 1 / (len(histogram) - 1)
    bin_edges = np.clip(np.arange(len(histogram) + 1) * step - step / 2, 0, 1)
    ranks = np.lexsort((random.random(len(drawn)), drawn)).argsort()
    quantiles = (ranks + random.random(len(drawn))) / len(drawn)
    return np.asarray(np.interp(quantiles, np.concatenate([[0], histogram.cumsum()]), bin_edges))
