"""Adjusted curves, and the summaries of them that results give."""

from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.sample import Sample
from fedsurv.analyses.treatment.arms import ARMS, Arms, unweighted_curves
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.privacy.small_numbers import rounded
from fedsurv.stats.wald import Coefficients, Intervals
from fedsurv.study import ExactCox

TIED_SHARE = 0.75  # above which a ``CellOrder`` is taken as that of tied times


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


def rounded_where_new(curves: AdjustedCurves, arms: Arms) -> AdjustedCurves:
    """To the floor's share of an arm, wherever a figure could be subtracted from another curve's.

    A risk times the patients is about their events. The errors allow for the rounding.
    """
    sample = arms.sample
    horizons = np.array(curves.horizons)
    shared = slice(-2 * len(horizons), None)
    by_arm = []
    for arm, times, own in zip(ARMS, curves.times, curves.by_arm, strict=True):
        step = (
            sample.floor
            / arms.counts[arm].patients
            * np.pad(horizons, (len(times) + len(horizons), 0), constant_values=1)
        )
        coarse = Intervals.of(rounded(own.estimate, step), _two_digits(np.sqrt(own.se**2 + step**2 / 12)))
        at = np.concatenate([times, horizons, horizons])
        by_arm.append(_either(_is_new(sample, arm, at) & (own.estimate > 0), coarse, own))
    changed = np.any(
        [new.se[shared] != old.se[shared] for new, old in zip(by_arm, curves.by_arm, strict=True)], axis=0
    )
    # The arms' rounded figures give the difference, or it would undo their rounding.
    added = sum(
        new.se[shared] ** 2 - old.se[shared] ** 2 for new, old in zip(by_arm, curves.by_arm, strict=True)
    )
    coarse = Intervals.of(
        by_arm[1].estimate[shared] - by_arm[0].estimate[shared],
        _two_digits(np.sqrt(curves.difference.se**2 + np.maximum(added, 0))),
    )
    return replace(curves, by_arm=by_arm, difference=_either(changed, coarse, curves.difference))


def _is_new(sample: Sample, arm: int, times: Floats) -> Bools:
    """Under the weights for the treated, that arm's incidence is its plain one, but at other points."""
    method = sample.study.method
    assert isinstance(method, ExactCox)
    if not sample.weighting:
        return np.full(len(times), sample.subset.is_subgroup)
    plain = unweighted_curves(sample)
    if not plain or (arm and method.estimand == "att" and sample.census.counts.has_competing):
        return np.ones(len(times), dtype=bool)
    return ~np.isin(times, sample.census.grid.overall.edges[plain[arm].cuts])


def _two_digits(errors: Floats) -> Floats:
    return np.array([float(f"{each:.2g}") for each in errors])


def _either(chosen: Bools, first: Intervals, second: Intervals) -> Intervals:
    return Intervals(*(np.where(chosen, own, vars(second)[name]) for name, own in vars(first).items()))
