"""Adjusted curves, and the summaries of them that results give."""

from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.treatment.arms import ARMS, Balance, unweighted_curves
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.privacy.small_numbers import rounded
from fedsurv.stats.wald import Coefficients, Intervals
from fedsurv.study import ExactCox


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


def rounded_where_new(curves: AdjustedCurves, balance: Balance) -> AdjustedCurves:
    """To the floor's share of an arm, wherever a figure could be subtracted from another curve's.

    A risk times the patients is about their events. The errors allow for the rounding.
    """
    arms = balance.arms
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
        is_new = np.full(len(step), sample.subset.is_subgroup)
        risks = slice(-len(horizons))
        is_new[risks] |= _tells_events(balance, arm, np.append(times, horizons), own.estimate[risks])
        by_arm.append(_either(is_new & (own.estimate > 0), coarse, own))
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


def _tells_events(balance: Balance, arm: int, times: Floats, risk: Floats) -> Bools:
    """Where the plain curve has no point, and the weights blur the events less than rounding would."""
    sample = balance.arms.sample
    method = sample.study.method
    assert isinstance(method, ExactCox)
    patients, weight = balance.sums.patients[arm]
    spread = patients * balance.sums.squared_weights[arm, 1] / weight**2 - 1  # of the weights, relatively
    is_sharp = bool(method.propensity) & (spread * patients * risk * (1 - risk) < sample.floor**2 / 12)
    # An incidence has only some of the points of the curve for any event.
    plain = {} if sample.census.counts.has_competing else unweighted_curves(sample)
    known = sample.census.grid.overall.edges[plain[arm].cuts] if plain else np.zeros(0)
    return np.asarray(is_sharp & ~np.isin(times, known))


def _two_digits(errors: Floats) -> Floats:
    return np.array([float(f"{each:.2g}") for each in errors])


def _either(chosen: Bools, first: Intervals, second: Intervals) -> Intervals:
    return Intervals(*(np.where(chosen, own, vars(second)[name]) for name, own in vars(first).items()))
