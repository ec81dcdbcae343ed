"""Each site's size, life table and covariate distributions, estimated from noisy statistics.

A site's own figures are pulled towards those of all sites, as far as noise can explain the differences.
So small sites borrow from each other, and large ones keep what sets them apart. Where sites differ in their
patients' risk, they are pulled towards what is usual at that risk, which keeps what those differences tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.life_table import CELLS, INTERVALS, LifeTable
from fedsurv.synthesis.probes import LARGEST
from fedsurv.synthesis.statistics import COUNT_WEIGHT, HISTOGRAM_POINTS, MISSING_WEIGHT, Marginals, Noisy
from fedsurv.synthesis.unit_scale import UnitScale

SMALLEST_SIZE = 10.0
PRIOR_SD_OF_MEANS = 0.22
PRIOR_SD_OF_SLOPES = 0.2
FEWEST_SITES_FOR_A_TREND = 3
PRIOR_SD_OF_TIMING = 0.4  # on its scale from -1 to 1
SD_OF_TIMING_BETWEEN_SITES = 0.2


@dataclass(frozen=True)
class Margins:
    size: float
    outcomes: LifeTable
    means: Floats  # (terms,), on the unit scale
    histograms: Floats | None  # (numeric terms, HISTOGRAM_POINTS), with rows that sum to one
    missing: Floats  # (terms,), the share of patients without a value
    size_error: float  # the variance of the size, over its square
    mean_error: float  # the variance of a typical mean, over that of its term


def estimate_margins(sites: Sequence[Marginals], scale: UnitScale, edges: Floats) -> list[Margins]:
    cells, cell_variance = _stack([site.life_table for site in sites])
    sums, sum_variance = _stack([site.means for site in sites])
    sizes, size_variance = _sizes(cells, cell_variance, sums[:, :1], sum_variance)

    sampling_variance = np.maximum(cells, 0) + 1
    risks, tilt = _site_risks(cells, sizes, cell_variance + sampling_variance, edges)
    by_risk = risks * tilt
    shares, share_variance = partially_pool(cells - sizes * by_risk, sizes, cell_variance + sampling_variance)
    shares += by_risk
    timings = _timings([site.timing for site in sites], sizes * np.maximum(shares[:, INTERVALS:-1], 0))
    tables = [
        LifeTable.smooth(*site, edges) for site in zip(shares, np.sqrt(share_variance), timings, strict=True)
    ]

    offsets = sums[:, 1 : 1 + len(scale)]
    missing = _missing_shares(sums[:, 1 + len(scale) :], sizes, sum_variance, scale)
    observed = sizes * (1 - missing)
    from_size = size_variance * (offsets.sum(axis=0) / sizes.sum()) ** 2
    offset_variance = sum_variance + from_size + sizes * scale.prior_sd**2
    by_risk = risks * _slopes(offsets / observed, offset_variance / observed**2, risks, scale.prior_sd)
    offsets, variance = partially_pool(offsets - observed * by_risk, observed, offset_variance)
    centres = scale.middle + by_risk + offsets * PRIOR_SD_OF_MEANS**2 / (PRIOR_SD_OF_MEANS**2 + variance)
    least_shares = np.clip(np.sqrt(variance.mean(axis=1)) / 2, 1e-4, 0.1)

    estimated_histograms = _histograms([site.histograms for site in sites], sizes)
    return [
        Margins(
            size=float(size),
            outcomes=tables[site],
            means=scale.feasible(centres[site], least_shares[site]),
            histograms=estimated_histograms[site],
            missing=missing[site],
            size_error=float(size_variance[site, 0] / size**2),
            mean_error=float(np.mean(variance[site] / scale.prior_sd**2)),
        )
        for site, size in enumerate(sizes[:, 0])
    ]


def partially_pool(sums: Floats, sizes: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return empirical Bayes estimates of ``sums / sizes``, and their variances.

    The sums and both results have shape (sites, statistics). The sizes and the sums' variance broadcast to
    it. With tau^2 the variance between sites, estimated by moments from all statistics together,

        estimate = overall + reliability * (sums / sizes - overall)
        reliability = tau^2 / (tau^2 + variance / sizes^2)
    """
    sizes = np.broadcast_to(sizes, sums.shape)
    variance = np.broadcast_to(variance, sums.shape)
    overall = sums.sum(axis=0) / sizes.sum(axis=0)
    overall_variance = variance.sum(axis=0) / sizes.sum(axis=0) ** 2
    residuals = sums - sizes * overall
    excess = np.sum(residuals**2) - variance.sum() * (1 - 1 / len(sums))
    between_variance = max(0.0, excess / np.sum(sizes**2))
    reliability = between_variance / (between_variance + variance / sizes**2)
    estimates = overall + reliability * residuals / sizes
    return estimates, reliability * variance / sizes**2 + (1 - reliability) ** 2 * overall_variance


def _site_risks(cells: Floats, sizes: Floats, variance: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Estimate each site's log hazard beside the others' (sites, 1), and the cells' slopes in it (CELLS,).

    It is a weighted regression of the site's departures from the pooled table on those slopes, shrunk by
    empirical Bayes. It is zero where noise explains the departures.
    """
    if len(cells) < FEWEST_SITES_FOR_A_TREND:
        return np.zeros_like(sizes), np.zeros(CELLS)
    overall = cells.sum(axis=0) / sizes.sum()
    pooled = LifeTable.smooth(
        overall, np.sqrt(variance.sum(axis=0)) / sizes.sum(), np.full(INTERVALS, 0.5), edges
    )
    above, below = (LifeTable(pooled.hazard * np.exp(by), pooled.censoring) for by in (0.5, -0.5))
    tilt = above.cell_shares() - below.cell_shares()
    weights = tilt / variance.mean(axis=0)
    weights /= weights @ tilt
    risks = (cells / sizes - overall) @ weights
    error = variance @ weights**2 / sizes[:, 0] ** 2
    between = max(0.0, np.sum((risks**2 - error) / error**2) / np.sum(error**-2.0))
    risks *= between / (between + error)
    return (risks - np.average(risks, weights=sizes[:, 0]))[:, None], tilt


def _slopes(means: Floats, variance: Floats, risks: Floats, sd: Floats) -> Floats:
    """Regress the sites' means (sites, terms) on their risks (sites, 1), with a normal prior on each slope.

    Its standard deviation is ``PRIOR_SD_OF_SLOPES`` times that of the term, ``sd``, per unit of log hazard.
    """
    precision = 1 / variance
    centred = risks - np.sum(precision * risks, axis=0) / precision.sum(axis=0)
    information = np.sum(precision * centred**2, axis=0) + (PRIOR_SD_OF_SLOPES * sd) ** -2.0
    return np.asarray(np.sum(precision * centred * means, axis=0) / information)


def _timings(releases: Sequence[Noisy | None], censored: Floats) -> Floats:
    """Return the posterior means of ``LifeTable.timing``, from the numbers censored (sites, INTERVALS)."""
    sums, variance = _stack([each or Noisy(values=[0.0] * INTERVALS, noise=LARGEST) for each in releases])
    weights = censored / (variance + (censored * SD_OF_TIMING_BETWEEN_SITES) ** 2)
    overall = (weights * sums).sum(axis=0) / ((weights * censored).sum(axis=0) + PRIOR_SD_OF_TIMING**-2)
    own = overall + SD_OF_TIMING_BETWEEN_SITES**2 * weights * (sums - censored * overall)
    return np.asarray(np.clip(0.5 + own / 2, 0.03, 0.97))


def _stack(releases: Sequence[Noisy]) -> tuple[Floats, Floats]:
    """Return the released values (sites, statistics) and the variance of their noise (sites, 1)."""
    return np.array([each.values for each in releases]), np.array([[each.noise**2] for each in releases])


def _sizes(
    cells: Floats, cell_variance: Floats, count: Floats, count_variance: Floats
) -> tuple[Floats, Floats]:
    """Estimate the sizes (sites, 1) and their variance, weighting two noisy counts by their precision."""
    cell_precision = 1 / (CELLS * cell_variance)
    count_precision = COUNT_WEIGHT**2 / count_variance
    variance = 1 / (cell_precision + count_precision)
    sizes = variance * (
        cell_precision * cells.sum(axis=1, keepdims=True) + count_precision * count / COUNT_WEIGHT
    )
    sizes, variance = partially_pool(sizes, np.ones_like(sizes), variance)
    return np.maximum(sizes, SMALLEST_SIZE), variance


def _missing_shares(counts: Floats, sizes: Floats, variance: Floats, scale: UnitScale) -> Floats:
    """Estimate how often each term is missing, as (sites, terms). It is zero if no count was released."""
    if not counts.size:
        return np.zeros((len(sizes), len(scale)))
    shares, share_variance = partially_pool(counts / MISSING_WEIGHT, sizes, variance / MISSING_WEIGHT**2)
    return np.clip(_garrote(shares, share_variance), 0, 0.95)[:, scale.owner]


def _histograms(releases: Sequence[Noisy | None], sizes: Floats) -> list[Floats | None]:
    estimates: list[Floats | None] = [None] * len(releases)
    if sent := {site: release for site, release in enumerate(releases) if release}:
        counts, variance = _stack(list(sent.values()))
        pooled = partially_pool(counts, sizes[list(sent)], variance + np.maximum(counts, 0))
        for site, shares in zip(sent, _garrote(*pooled), strict=True):
            shares = np.maximum(shares, 1e-9).reshape(-1, HISTOGRAM_POINTS)
            estimates[site] = shares / shares.sum(axis=1, keepdims=True)
    return estimates


def _garrote(estimates: Floats, variance: Floats) -> Floats:
    """Shrink x to x * max(0, 1 - variance / x^2): zero within its noise, and nearly x well beyond it."""
    return np.asarray(estimates * (1 - variance / np.maximum(estimates**2, variance)))
