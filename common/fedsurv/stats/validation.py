"""A model's performance on patients who stay at their sites.

Each measure is a ratio of two sums. Pairs are formed within a site. A site also sends the variances of its
two sums, which add too and so give an interval for the total. They are from the infinitesimal jackknife, as
in R's ``concordance``: a patient's influence is the derivative of a sum by that patient's weight.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.censoring import Horizon
from fedsurv.stats.curves import Curves, since_entry
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.metrics.concordance import Comparable, time_for_pairs
from fedsurv.stats.response import Response

AT_HORIZON = ("auc", "brier", "observed_over_expected")
MEASURES = ("c_index", "harrell_c", *AT_HORIZON)
RISK_BINS = 100
INFLUENCE_READINGS = 12  # enough for a standard error, and far quicker

Ratio = tuple[Floats, Floats]  # a numerator and denominator (2,), and each patient's influence (2, rows)


@dataclass(frozen=True)
class Measured:
    value: float
    se: float
    lower: float
    upper: float


@dataclass(frozen=True)
class RatioSums:
    """Each has shape (measures,)."""

    numerator: Floats
    denominator: Floats
    numerator_variance: Floats
    covariance: Floats
    denominator_variance: Floats

    @staticmethod
    def zeros() -> "RatioSums":
        return RatioSums(*np.zeros((5, len(MEASURES))))

    @staticmethod
    def of(
        response: Response, curves: Curves, horizon: Horizon, unit: float = 1.0, *, pairs: bool = True
    ) -> "RatioSums":
        """Sums are in units of ``unit``, which changes no ratio. Their variances grow as rows cubed."""
        sums = RatioSums.zeros()
        ratios = [
            *(_concordances(response, curves) if pairs else ()),
            *_at_horizon(response, curves, horizon),
        ]
        for row, (both, influence) in enumerate(ratios, 0 if pairs else len(MEASURES) - len(AT_HORIZON)):
            covariance = influence @ influence.T / unit**2
            sums.numerator[row], sums.denominator[row] = both / unit
            sums.numerator_variance[row], sums.denominator_variance[row] = np.diag(covariance)
            sums.covariance[row] = covariance[0, 1]
        return sums

    def measures(self) -> dict[str, Measured]:
        """By the delta method: var(a / b) = (var a - 2 r cov(a, b) + r^2 var b) / b^2, with r = a / b."""
        denominator = np.where(self.denominator > 0, self.denominator, np.nan)
        ratio = self.numerator / denominator
        variance = (
            self.numerator_variance - 2 * ratio * self.covariance + ratio**2 * self.denominator_variance
        )
        se = np.sqrt(np.maximum(variance, 0)) / denominator
        highest = [np.inf if name == "observed_over_expected" else 1 for name in MEASURES]
        lower, upper = np.clip([ratio - Z_95 * se, ratio + Z_95 * se], 0, highest)
        rows = np.column_stack([ratio, se, lower, upper]).tolist()
        return {name: Measured(*row) for name, row in zip(MEASURES, rows, strict=True)}


def risk_bin(curves: Curves, horizon: float) -> Ints:
    """Public bins of the predicted chance of an event by the horizon, narrow where it is small."""
    bins = np.sqrt(curves.failure_at(horizon).clip(0)) * RISK_BINS
    return np.asarray(bins, dtype=np.int64).clip(0, RISK_BINS - 1)


def counts_by_risk(response: Response, curves: Curves, horizon: float) -> Floats:
    """The patients in each bin: (RISK_BINS,)."""
    _, curves = since_entry(response, curves, horizon)
    return np.bincount(risk_bin(curves, horizon), minlength=RISK_BINS).astype(np.float64)


@dataclass(frozen=True)
class CalibrationGroup:
    patients: int
    predicted: float
    observed: float
    lower: float
    upper: float
    from_risk: float  # the least that its patients can have been predicted

    @staticmethod
    def of(
        patients: int, predicted: float, share: float, size: float, from_risk: float
    ) -> "CalibrationGroup":
        """With Wilson's interval for a ``share`` of events in a sample of this ``size``."""
        shrinkage = Z_95**2 / size
        centre = (share + shrinkage / 2) / (1 + shrinkage)
        margin = np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
        return CalibrationGroup(patients, predicted, share, centre - margin, centre + margin, from_risk)


@dataclass(frozen=True)
class CalibrationSums:
    """Each has shape (groups,). w is a patient's weight for censoring, and y is 1 for an event."""

    patients: Floats
    cases: Floats
    controls: Floats
    predicted: Floats
    weight: Floats  # of w
    failed: Floats  # of w y
    weight_squared: Floats  # of w^2
    failed_squared: Floats  # of w^2 y

    @staticmethod
    def zeros(groups: int) -> "CalibrationSums":
        return CalibrationSums(*np.zeros((8, groups)))

    @staticmethod
    def of(response: Response, curves: Curves, horizon: Horizon, cuts: Ints) -> "CalibrationSums":
        """``cuts`` are the risk bins at which a new group begins."""
        groups = len(cuts) + 1
        response, curves = since_entry(response, curves, horizon.time)
        if (status := horizon.status(response)) is None:
            return CalibrationSums.zeros(groups)
        failed, weight = status
        group = np.searchsorted(cuts, risk_bin(curves, horizon.time), side="right")

        def summed(per_row: Floats) -> Floats:
            return np.bincount(group, per_row, groups).astype(np.float64)

        return CalibrationSums(
            patients=summed(np.ones(len(response))),
            cases=summed(failed.astype(float)),
            controls=summed(np.sign(weight * ~failed)),
            predicted=summed(curves.failure_at(horizon.time)),
            weight=summed(weight),
            failed=summed(weight * failed),
            weight_squared=summed(weight**2),
            failed_squared=summed(weight**2 * failed),
        )

    def merged(self, edges: Ints) -> "CalibrationSums":
        return CalibrationSums(*(np.add.reduceat(sums, edges[:-1]) for sums in vars(self).values()))

    def group(self, number: int, first_bin: int) -> CalibrationGroup:
        """The weighted share of events, with an interval at the sample size that the weights leave."""
        patients = self.patients[number]
        weight = self.weight[number]
        squares = self.weight_squared[number]
        share = min(self.failed[number] / weight, 1.0)
        variance = (self.failed_squared[number] * (1 - 2 * share) + share**2 * squares) / weight**2
        size = share * (1 - share) / variance if variance > 1e-15 and 0 < share < 1 else weight**2 / squares
        return CalibrationGroup.of(
            round(patients), self.predicted[number] / patients, share, size, (first_bin / RISK_BINS) ** 2
        )


def _concordances(response: Response, curves: Curves) -> list[Ratio]:
    comparable = Comparable(time_for_pairs(response), response.event, response.start)
    by_patient = comparable.pairs_by_patient(curves.risk)
    antolini = harrell = by_patient.sum(axis=1) / 2, by_patient
    if curves.may_cross:
        readings = comparable.read(curves, INFLUENCE_READINGS)
        by_patient = sum((comparable.pairs_by_patient(*each) for each in readings), 0 * by_patient)
        antolini = comparable.antolini_pairs(curves), by_patient
    return [antolini, harrell]


def _at_horizon(response: Response, curves: Curves, horizon: Horizon) -> list[Ratio]:
    """The AUC (Uno et al. 2007), the Brier score (Graf et al. 1999), and observed over expected events."""
    response, curves = since_entry(response, curves, horizon.time)
    if (status := horizon.status(response)) is None:
        return []
    failed, weight = status
    predicted = curves.failure_at(horizon.time)
    cases = weight * failed
    controls = weight * ~failed
    rank = np.unique(curves.risk_at(horizon.time), return_inverse=True)[1]

    def lower(weights: Floats) -> Floats:
        """Their sum over the patients of lower risk, with ties as halves."""
        by_rank = np.bincount(rank, weights)
        return np.asarray((by_rank.cumsum() - by_rank / 2)[rank])

    concordant = cases * lower(controls) + controls * (cases.sum() - lower(cases))
    paired = cases * controls.sum() + controls * cases.sum()
    error = weight * (failed - predicted) ** 2
    influence = horizon.influence(response, np.column_stack([concordant, paired, error, cases])).T
    return [
        (np.array([concordant.sum(), paired.sum()]) / 2, influence[:2]),
        (np.array([error.sum(), len(response)]), np.array([influence[2], np.ones(len(response))])),
        (np.array([cases.sum(), predicted.sum()]), np.array([influence[3], predicted])),
    ]
