"""Adjusted curves, and the summaries of them that results give."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.wald import Coefficients, Intervals


@dataclass(frozen=True)
class Summaries:
    """Linear in the risk F at ``edges``: F at ``points`` and at each horizon, then its integral to each."""

    edges: Floats
    points: Ints  # among the edges
    horizons: list[float]
    steps: bool  # whether F rises at the very end of each interval, or else evenly

    @property
    def weights(self) -> Floats:
        """(summaries, edges)"""
        ends = np.searchsorted(self.edges, self.horizons)
        at_points = np.append(self.points, ends)[:, None] == np.arange(len(self.edges))
        widths = np.diff(self.edges) * (np.arange(len(self.edges) - 1) < ends[:, None])
        later = 0 if self.steps else 0.5
        areas = (1 - later) * np.pad(widths, [(0, 0), (0, 1)]) + later * np.pad(widths, [(0, 0), (1, 0)])
        return np.vstack([at_points, areas])


@dataclass(frozen=True)
class AdjustedCurves:
    """Of the risk of the event of interest. The estimates are those of ``Summaries``."""

    times: list[Floats]  # by arm
    shown: list[Bools]  # those of them that results give
    horizons: list[float]
    by_arm: list[Intervals]
    difference: Intervals  # of the treated minus the controls: at each horizon, then of each integral


def pooled(estimates: Floats, variances: Floats) -> Intervals:
    """From (imputations, summaries) each. A variance is NaN where there is none."""
    within = np.array([np.diag(own) for own in np.nan_to_num(np.maximum(variances, 1e-30))])
    return Coefficients.pooled(estimates, within, complete_df=1e9).intervals()
