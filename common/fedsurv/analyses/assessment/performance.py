"""Validation at the sites: how well the model predicts for patients who stay where they are."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import FEWEST_PATIENTS, SMALLEST_CELL, Census
from fedsurv.arrays import Floats, Ints
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import CensoringCurve, Horizon
from fedsurv.stats.curves import Curves
from fedsurv.stats.life_table import LifeTable
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import merge_sparse
from fedsurv.stats.validation import (
    RISK_BINS,
    CalibrationGroup,
    CalibrationSums,
    Measured,
    RatioSums,
    risk_bin,
)

CALIBRATION_GROUPS = 10
FEWEST_PER_CALIBRATION_GROUP = 40


@dataclass(frozen=True)
class Performance:
    held_out: bool
    patients: int
    at_horizon: int  # the patients of those sites whose follow-up reaches it
    measures: dict[str, Measured]
    calibration: list[CalibrationGroup]


@dataclass(frozen=True)
class RiskCounts:
    life_table: LifeTable
    by_risk: Floats  # (RISK_BINS,)

    @property
    def patients(self) -> int:
        return int(self.by_risk.sum())


@dataclass(frozen=True)
class RiskCountQuery(Sum[RiskCounts]):
    kind = "query.risk_counts"
    sentence = "counts of the scored patients, by predicted risk and by interval of the public time grid"

    census: Census
    model: Model
    held_out: bool

    def blank(self) -> RiskCounts:
        return RiskCounts(LifeTable.zeros(len(self.census.study.outcome.edges) - 1), np.zeros(RISK_BINS))

    def compute(self, site: Site) -> RiskCounts:
        outcome = self.census.study.outcome
        response, curves = self.predictions(site)
        by_risk = np.bincount(risk_bin(curves, outcome.horizon), minlength=RISK_BINS).astype(np.float64)
        return RiskCounts(LifeTable.of(response, np.array(outcome.edges)), by_risk)

    def check(self, total: RiskCounts) -> None:
        require_counts(total)
        require(flatten(total.life_table) <= total.patients, "no count is above the patients")
        if self.census.same_sites:
            counted = self.census.counts.held_out if self.held_out else self.census.counts.patients
            require(total.patients == counted, "its patients were counted")

    def predictions(self, site: Site) -> tuple[Response, Curves]:
        cohort = site.rows.scored(self.held_out)
        return cohort.response, site.rows.cached("curves", self, lambda: self.model.curves(cohort.values))


@dataclass(frozen=True)
class Scoring:
    """All that a site needs to measure the model's performance."""

    query: RiskCountQuery
    counts: RiskCounts
    censoring: CensoringCurve | None  # of all sites together; None if too few patients reach the horizon

    @staticmethod
    def after(query: RiskCountQuery, counts: RiskCounts) -> "Scoring":
        outcome = query.census.study.outcome
        if counts.life_table.at_end[outcome.horizon_edge - 1] < FEWEST_PATIENTS or outcome.entry:
            return Scoring(query, counts, None)
        return Scoring(query, counts, CensoringCurve.of(counts.life_table, np.array(outcome.edges)))

    def at_site(self, site: Site) -> tuple[Response, Curves, Horizon]:
        response, curves = self.query.predictions(site)
        return (
            response,
            curves,
            Horizon.at_site(response, self.query.census.study.outcome.horizon, self.censoring),
        )

    def ratio_sums(self, site: Site) -> RatioSums:
        unit = max(self.counts.patients, 1)  # so that a large site's sums fit in a share
        return site.rows.cached("ratios", self, lambda: RatioSums.of(*self.at_site(site), unit))


@dataclass(frozen=True)
class ValidationSums:
    ratios: RatioSums
    calibration: CalibrationSums


@dataclass(frozen=True)
class ValidationQuery(Sum[ValidationSums]):
    kind = "query.validation"
    sentence = "sums for the C-index, AUC, Brier score and calibration"

    scoring: Scoring
    cuts: Ints

    def blank(self) -> ValidationSums:
        return ValidationSums(RatioSums.zeros(), CalibrationSums.zeros(len(self.cuts) + 1))

    def compute(self, site: Site) -> ValidationSums:
        calibration = CalibrationSums.of(*self.scoring.at_site(site), self.cuts)
        return ValidationSums(self.scoring.ratio_sums(site), calibration)

    def check(self, total: ValidationSums) -> None:
        require_counts(total.calibration.patients)
        require(flatten(total.calibration) >= -1e-6, "weights and risks are not negative")


def measure_performance(scoring: Scoring) -> Procedure[Performance | None]:
    counts = scoring.counts
    if counts.life_table.events.sum() < FEWEST_PATIENTS or counts.patients < SMALLEST_CELL:
        return None
    size = max(counts.patients / CALIBRATION_GROUPS, FEWEST_PER_CALIBRATION_GROUP)
    cuts = merge_sparse(np.arange(RISK_BINS + 1.0), counts.by_risk, size)[1:-1].astype(np.int64)
    sums = yield from total_of(ValidationQuery(scoring, cuts))
    calibration = sums.calibration
    shown = np.flatnonzero((calibration.patients >= SMALLEST_CELL) & (calibration.weight > 0))
    return Performance(
        held_out=scoring.query.held_out,
        patients=counts.patients,
        at_horizon=round(calibration.patients.sum()),
        measures=sums.ratios.measures(),
        calibration=[calibration.group(int(number)) for number in shown],
    )
