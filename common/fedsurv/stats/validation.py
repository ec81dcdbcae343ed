"""A model's performance on patients who stay at their sites.

Each measure is a ratio of two sums. Pairs are formed within a site. A site also sends the variances of its
two sums, which add too and so give an interval for the total. They are from the infinitesimal jackknife, as
in R's ``concordance``: a patient's influence is the slope of a sum in that patient's weight.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.stats.censoring import Horizon
from fedsurv.stats.curves import Curves
from fedsurv.stats.life_table import Z_95, life_table_counts
from fedsurv.stats.metrics.concordance import Comparable
from fedsurv.stats.response import Response

MEASURES = ("c_index", "harrell_c", "td_auc", "brier", "observed_over_expected")
RATIO_SUMS = 5
CALIBRATION_SUMS = 6
RISK_BINS = 100
INFLUENCE_READINGS = 12  # enough for a standard error, and far quicker

Ratio = tuple[Floats, Floats]  # two sums, and each patient's influence on them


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


def ratio_sums(response: Response, curves: Curves, horizon: Horizon) -> Floats:
    """A row per measure: both sums, then their variances and covariance."""
    sums = np.zeros((len(MEASURES), RATIO_SUMS))
    measures = [*_concordances(response, curves), *_at_horizon(response, curves, horizon)]
    for row, (both, (top, bottom)) in enumerate(measures):
        sums[row] = *both, top @ top, top @ bottom, bottom @ bottom
    return sums


def risk_bin(curves: Curves, horizon: float) -> Ints:
    """Public bins of the predicted chance of an event by the horizon, narrow where it is small."""
    bins = np.sqrt(curves.failure_at(horizon).clip(0)) * RISK_BINS
    return np.asarray(bins, dtype=np.int64).clip(0, RISK_BINS - 1)


def calibration_sums(response: Response, curves: Curves, horizon: Horizon, cuts: list[int]) -> Floats:
    """A row per risk group, as ``CalibrationGroup.of`` reads it."""
    group = np.searchsorted(cuts, risk_bin(curves, horizon.time), side="right")
    sums = np.zeros((len(cuts) + 1, CALIBRATION_SUMS))
    if (known := horizon.status(response)) is not None:
        failed, weight = known
        columns = (
            np.ones(len(response)),
            curves.failure_at(horizon.time),
            weight,
            weight * failed,
            weight**2,
        )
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


def validation_counts(response: Response, curves: Curves, horizon: float, edges: Floats) -> Weights:
    return {
        "life_table": life_table_counts(response, edges),
        "by_risk": np.bincount(risk_bin(curves, horizon), minlength=RISK_BINS).astype(np.float64),
    }


def _concordances(response: Response, curves: Curves) -> list[Ratio]:
    comparable = Comparable(response.stop, response.event, response.start)
    by_patient = comparable.pairs_by_patient(curves.risk)
    antolini = harrell = by_patient.sum(axis=1) / 2, by_patient
    if curves.may_cross:
        readings = comparable.read(curves, INFLUENCE_READINGS)
        by_patient = sum((comparable.pairs_by_patient(*each) for each in readings), 0 * by_patient)
        antolini = comparable.antolini_pairs(curves), by_patient
    return [antolini, harrell]


def _at_horizon(response: Response, curves: Curves, horizon: Horizon) -> list[Ratio]:
    if (known := horizon.status(response)) is None:
        return []
    (failed, weight), predicted = known, curves.failure_at(horizon.time)
    cases, controls = weight * failed, weight * ~failed
    rank = np.unique(curves.risk_at(horizon.time), return_inverse=True)[1]

    def lower(weights: Floats) -> Floats:
        """Their sum over the patients of lower risk, with ties as halves."""
        by_rank = np.bincount(rank, weights)
        return np.asarray((by_rank.cumsum() - by_rank / 2)[rank])

    concordant = cases * lower(controls) + controls * (cases.sum() - lower(cases))
    paired, error = cases * controls.sum() + controls * cases.sum(), weight * (failed - predicted) ** 2
    influence = horizon.influence(response, np.column_stack([concordant, paired, error, cases])).T
    return [
        (np.array([concordant.sum(), paired.sum()]) / 2, influence[:2]),
        (np.array([error.sum(), len(response)]), np.array([influence[2], np.ones(len(response))])),
        (np.array([cases.sum(), predicted.sum()]), np.array([influence[3], predicted])),
    ]
