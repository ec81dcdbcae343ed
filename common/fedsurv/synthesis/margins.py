"""Each site's size, life table and covariate distributions, estimated from noisy statistics.

A site's own figures are pulled towards those of all sites, as far as noise can explain the differences.
So small sites borrow from each other, and large ones keep what sets them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.life_table import CELLS, LifeTable
from fedsurv.synthesis.statistics import COUNT_WEIGHT, HISTOGRAM_POINTS, MISSING_WEIGHT, Noisy
from fedsurv.synthesis.unit_scale import UnitScale

SMALLEST_SIZE = 10.0
PRIOR_SD_OF_MEANS = 0.22


@dataclass(frozen=True)
class Margins:
    size: float
    outcomes: LifeTable
    means: Floats  # (terms,), on the unit scale
    histograms: Floats | None  # (numeric terms, HISTOGRAM_POINTS), with rows that sum to one


def estimate_margins(
    life_tables: Sequence[Noisy],
    means: Sequence[Noisy],
    histograms: Sequence[Noisy | None],
    scale: UnitScale,
    edges: Floats,
) -> list[Margins]:
    """Estimate each site's margins. Each sequence has one release per site, in the same order."""
    cells, cell_variance = _stack(life_tables)
    sums, sum_variance = _stack(means)
    sizes, size_variance = _sizes(cells, cell_variance, sums[:, :1], sum_variance)

    sampling_variance = np.maximum(cells, 0) + 1
    shares, share_variance = partially_pool(cells, sizes, cell_variance + sampling_variance)
    tables = [LifeTable.smooth(*site, edges) for site in zip(shares, np.sqrt(share_variance), strict=True)]

    offsets = sums[:, 1 : 1 + len(scale)]
    observed = sizes * (1 - _missing_shares(sums[:, 1 + len(scale) :], sizes, sum_variance, scale))
    from_size = size_variance * (offsets.sum(axis=0) / sizes.sum()) ** 2
    offsets, variance = partially_pool(
        offsets, observed, sum_variance + from_size + sizes * scale.prior_sd**2
    )
    centres = scale.middle + offsets * PRIOR_SD_OF_MEANS**2 / (PRIOR_SD_OF_MEANS**2 + variance)
    least_shares = np.clip(np.sqrt(variance.mean(axis=1)) / 2, 1e-4, 0.1)

    return [
        Margins(float(size), table, scale.feasible(centre, least_share), histogram)
        for size, table, centre, least_share, histogram in zip(
            sizes[:, 0], tables, centres, least_shares, _histograms(histograms, sizes), strict=True
        )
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
        return np.zeros(len(scale))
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
