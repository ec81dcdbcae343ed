"""Pooling the sites' own estimates by random effects."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fedsurv.arrays import Floats
from fedsurv.stats.wald import ChiSquare


@dataclass(frozen=True)
class Pooled:
    estimate: float
    se: float
    tau_squared: float
    i_squared: float  # as a share
    heterogeneity: ChiSquare  # Cochran's Q
    margin_at_new_site: float  # of the 95% prediction interval (Higgins et al. 2009); NaN for two sites

    @staticmethod
    def of(estimates: Floats, errors: Floats) -> "Pooled":
        """From two or more of each, with the variance between sites by REML, as metafor's ``rma`` has it.

        The estimate is the mean with the weights w = 1 / (se^2 + tau^2). tau^2 maximises

            -(sum log(1 / w) + log sum w + sum w (y - estimate)^2) / 2
        """
        from scipy.optimize import brentq

        def weighted(between: float) -> tuple[Floats, float]:
            weights = 1 / (errors**2 + between)
            return weights, float(np.average(estimates, weights=weights))

        def slope(between: float) -> float:
            weights, mean = weighted(between)
            return float(
                weights**2 @ (estimates - mean) ** 2 - weights.sum() + weights @ weights / weights.sum()
            )

        def likelihood(between: float) -> float:
            weights, mean = weighted(between)
            return float(np.log(weights).sum() - np.log(weights.sum()) - weights @ (estimates - mean) ** 2)

        # It can have more than one peak.
        grid = np.append(0, np.geomspace(1e-8, 4, 80) * (np.ptp(estimates) ** 2 + errors.max() ** 2))
        rising = np.array([slope(each) > 0 for each in grid])
        peaks = [
            brentq(slope, grid[at], grid[at + 1], xtol=1e-14)
            for at in np.flatnonzero(rising[:-1] & ~rising[1:])
        ]
        between = max([0.0, *peaks], key=likelihood)
        fixed, common = weighted(0)
        weights, mean = weighted(between)
        sites = len(estimates)
        typical = (sites - 1) * fixed.sum() / (fixed.sum() ** 2 - fixed @ fixed)
        se = float(weights.sum() ** -0.5)
        return Pooled(
            estimate=mean,
            se=se,
            tau_squared=between,
            i_squared=float(between / (between + typical)),
            heterogeneity=ChiSquare.of(float(fixed @ (estimates - common) ** 2), sites - 1),
            margin_at_new_site=float(stdtrit(sites - 2, 0.975) * np.sqrt(between + se**2))
            if sites > 2
            else np.nan,
        )
