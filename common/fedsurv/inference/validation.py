"""A model's performance on patients who stay at their sites.

Each measure is a ratio of two sums. Pairs are formed within a site. A site
also sends the jackknife variances of its two sums, which add too and so give an interval for the total.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.cohort import Cohort
from fedsurv.curves import Curves
from fedsurv.inference.groups import Z_95, life_table_counts
from fedsurv.inference.horizon import Horizon
from fedsurv.metrics.concordance import antolini_pairs, harrell_pairs, reading_times

MEASURES = ("c_index", "harrell_c", "td_auc", "brier", "observed_over_expected")
RATIO_SUMS = 5
CALIBRATION_SUMS = 6
JACKKNIFE_GROUPS, JACKKNIFE_READINGS = 30, 12
RISK_BINS = 100


@dataclass(frozen=True)
class Measured:
    value: float
    se: float

    @staticmethod
    def of(sums: Floats) -> "Measured":
        top, bottom, top_variance, covariance, bottom_variance = sums
        if bottom <= 0:
            return Measured(np.nan, np.nan)
        ratio = top / bottom
        variance = top_variance - 2 * ratio * covariance + ratio**2 * bottom_variance
        return Measured(float(ratio), float(np.sqrt(max(variance, 0)) / bottom))

    def interval(self, highest: float = 1.0) -> tuple[float, float]:
        low, high = np.clip(self.value + Z_95 * self.se * np.array([-1, 1]), 0, highest)
        return float(low), float(high)


def ratio_sums(cohort: Cohort, curves: Curves, horizon: Horizon) -> Floats:
    """A row per measure: both sums, then their jackknife variances and covariance."""
    if not len(cohort):
        return np.zeros((len(MEASURES), RATIO_SUMS))
    # Sorted first, so that the order of the table's rows does not matter.
    order = np.lexsort((curves.risk, cohort.entered, cohort.event, cohort.time))
    group = np.random.default_rng(0).permutation(len(cohort)) % JACKKNIFE_GROUPS
    # A few fixed times for all samples: quick, and the rounding cancels in their differences.
    coarse = reading_times(cohort.time[cohort.event], JACKKNIFE_READINGS)
    whole = _ratios(cohort, curves, horizon, coarse)
    without = [order[group != left_out] for left_out in np.unique(group)]
    influence = np.array(
        [whole - _ratios(cohort[rows], curves[rows], horizon, coarse, whole) for rows in without]
    )
    top, bottom = influence.T
    whole = _ratios(cohort, curves, horizon, reading_times(cohort.time[cohort.event]))
    return np.column_stack(
        [whole, (top * top).sum(axis=1), (top * bottom).sum(axis=1), (bottom**2).sum(axis=1)]
    )


def risk_bin(curves: Curves, horizon: float) -> Ints:
    """Public bins of the predicted chance of an event by the horizon, narrow where it is small."""
    return np.asarray(np.sqrt(_failure(curves, horizon)) * RISK_BINS, dtype=np.int64).clip(0, RISK_BINS - 1)


def calibration_sums(cohort: Cohort, curves: Curves, horizon: Horizon, cuts: list[int]) -> Floats:
    """A row per risk group, as ``CalibrationGroup.of`` reads it."""
    group = np.searchsorted(cuts, risk_bin(curves, horizon.time), side="right")
    sums = np.zeros((len(cuts) + 1, CALIBRATION_SUMS))
    if (known := horizon.status(cohort)) is not None:
        failed, weight = known
        columns = (np.ones(len(cohort)), _failure(curves, horizon.time), weight, weight * failed, weight**2)
        np.add.at(sums, group, np.column_stack([*columns, weight**2 * failed]))
    return sums


@dataclass(frozen=True)
class CalibrationGroup:
    patients: int
    predicted: float
    observed: float
    lower: float
    upper: float

    @staticmethod
    def of(sums: Floats) -> "CalibrationGroup":
        """With Wilson's interval, at the sample size that the censoring weights leave."""
        patients, predicted, weight, failed, squares, failed_squares = sums
        share = min(failed / weight, 1.0)
        variance = (failed_squares * (1 - 2 * share) + share**2 * squares) / weight**2
        size = share * (1 - share) / variance if variance > 1e-15 and 0 < share < 1 else weight**2 / squares
        pull = Z_95**2 / size
        centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        bounds = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
        return CalibrationGroup(round(patients), predicted / patients, share, *bounds)


def validation_counts(cohort: Cohort, curves: Curves, horizon: float, edges: Floats) -> Weights:
    return {
        "life_table": life_table_counts(cohort, edges),
        "by_risk": np.bincount(risk_bin(curves, horizon), minlength=RISK_BINS).astype(np.float64),
    }


def _failure(curves: Curves, horizon: float) -> Floats:
    return np.clip(1 - curves.survival(np.array([horizon]))[:, 0], 0, 1)


def _ratios(
    cohort: Cohort, curves: Curves, horizon: Horizon, read_at: Floats, whole: Floats | None = None
) -> Floats:
    """Each measure's two sums. ``whole`` stands in where a jackknife sample ends before the horizon."""
    harrell = harrell_pairs(cohort.time, cohort.event, curves.risk, cohort.entry)
    antolini = (
        antolini_pairs(cohort.time, cohort.event, curves, cohort.entry, read_at)
        if curves.may_cross
        else harrell
    )
    known = horizon.status(cohort)
    if known is None:
        return np.vstack([antolini, harrell, np.zeros((3, 2)) if whole is None else whole[2:]])
    (failed, weight), predicted, risk = known, _failure(curves, horizon.time), curves.risk_at(horizon.time)

    is_control = ~failed & (weight > 0)
    controls, cases = np.sort(risk[is_control]), risk[failed]
    outranked = (
        np.searchsorted(controls, cases, side="left") + np.searchsorted(controls, cases, side="right")
    ) / 2
    pair_weight = weight[failed] * weight[is_control].max(initial=0)
    auc = pair_weight @ outranked, pair_weight.sum() * len(controls)
    brier = weight @ (failed - predicted) ** 2, len(cohort)
    return np.array([antolini, harrell, auc, brier, (weight @ failed, predicted.sum())], dtype=np.float64)
