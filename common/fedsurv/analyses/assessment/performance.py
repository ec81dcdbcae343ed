"""Validation at the sites: how well the model predicts for patients who stay where they are."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.analyses.census.counts import require_fine_counts
from fedsurv.analyses.census.floors import FEWEST_PATIENTS, SMALLEST_CELL
from fedsurv.arrays import Floats, Ints
from fedsurv.design.time_grid import fine_counts, fine_grid_of
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, total_of
from fedsurv.protocol.layout import Reply, flatten, unflatten
from fedsurv.protocol.query import Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.censoring import CensoringCurve, Horizon
from fedsurv.stats.curves import Curves
from fedsurv.stats.life_table import FineCounts, ProductLimit
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import merge_sparse
from fedsurv.stats.validation import (
    RISK_BINS,
    CalibrationGroup,
    CalibrationSums,
    Measured,
    RatioSums,
    counts_by_risk,
)
from fedsurv.study import Outcome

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
    fine: FineCounts
    by_risk: Floats  # (RISK_BINS,): those who can be scored at the horizon
    reaching_horizon: float

    @staticmethod
    def of(response: Response, curves: Curves, outcome: Outcome) -> "RiskCounts":
        by_risk = counts_by_risk(response, curves, outcome.horizon)
        reaching = response.at_risk(np.ones(len(response)), np.array([outcome.horizon]))[0]
        return RiskCounts(fine_counts(response, outcome), by_risk, reaching)

    @property
    def patients(self) -> int:
        return self.fine.table.patients

    @property
    def can_score(self) -> bool:
        return bool(self.fine.table.events.sum() >= FEWEST_PATIENTS and self.patients >= SMALLEST_CELL)

    @property
    def cuts(self) -> Ints:
        """The risk bins at which a new calibration group begins."""
        size = max(self.by_risk.sum() / CALIBRATION_GROUPS, FEWEST_PER_CALIBRATION_GROUP)
        return merge_sparse(np.arange(RISK_BINS + 1.0), self.by_risk, size)[1:-1].astype(np.int64)

    def censoring(self, outcome: Outcome) -> CensoringCurve | None:
        """None if too few patients reach the horizon."""
        if self.reaching_horizon < FEWEST_PATIENTS:
            return None
        return CensoringCurve(ProductLimit.of(self.fine, fine_grid_of(outcome).edges))


@dataclass(frozen=True)
class RiskCountQuery(Sum[RiskCounts]):
    kind = "query.risk_counts"
    sentence = (
        "counts of the scored patients by predicted risk, and of their events and exits on the fine grid"
    )

    census: Census
    model: Model
    held_out: bool

    def blank(self) -> RiskCounts:
        fine = FineCounts.zeros(self.census.grid.overall.edges, delayed=bool(self.census.study.outcome.entry))
        return RiskCounts(fine, np.zeros(RISK_BINS), 0.0)

    def compute(self, site: Site) -> RiskCounts:
        return RiskCounts.of(*self.predictions(site), self.census.study.outcome)

    def check(self, total: RiskCounts) -> None:
        require_fine_counts(total.fine)
        counts = np.append(total.by_risk, [total.by_risk.sum(), total.reaching_horizon])
        require_counts(counts)
        require(counts <= total.patients, "no count is above the patients")
        if self.census.same_sites:
            counted = self.census.counts.held_out if self.held_out else self.census.counts.patients
            require(total.patients == counted, "its patients were counted")

    def predictions(self, site: Site) -> tuple[Response, Curves]:
        rows = self.census.rows(site)
        cohort = rows.scored(self.held_out)
        return cohort.response, rows.cached("curves", self, lambda: self.model.curves(cohort.values))


@dataclass(frozen=True)
class Scoring:
    """All that a site needs to measure the model's performance."""

    query: RiskCountQuery
    counts: RiskCounts

    def at_site(self, site: Site) -> tuple[Response, Curves, Horizon]:
        response, curves = self.query.predictions(site)
        outcome = self.query.census.study.outcome
        return response, curves, Horizon.at_site(response, outcome.horizon, self.counts.censoring(outcome))

    def ratio_sums(self, site: Site) -> RatioSums:
        unit = max(self.counts.patients, 1)  # so that a large site's sums fit in a share
        return site.frozen.cached("ratios", self, lambda: RatioSums.of(*self.at_site(site), unit))


@dataclass(frozen=True)
class ValidationSums:
    ratios: RatioSums
    calibration: CalibrationSums

    def performance(self, patients: int, *, held_out: bool) -> Performance:
        calibration = self.calibration
        shown = np.flatnonzero((calibration.patients >= SMALLEST_CELL) & (calibration.weight > 0))
        return Performance(
            held_out=held_out,
            patients=patients,
            at_horizon=round(calibration.patients.sum()),
            measures=self.ratios.measures(),
            calibration=[calibration.group(int(number)) for number in shown],
        )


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
    if not counts.can_score:
        return None
    sums = yield from total_of(ValidationQuery(scoring, counts.cuts))
    return sums.performance(counts.patients, held_out=scoring.query.held_out)


def performance_at_hand(
    predictions: dict[str, tuple[Response, Curves]], outcome: Outcome
) -> tuple[Performance | None, dict[str, dict[str, Measured]]]:
    """As the sites would measure it, each with its own model. Also gives the figures by site."""
    own_counts = {site: RiskCounts.of(*scored, outcome) for site, scored in predictions.items()}
    counts = _total(list(own_counts.values()))
    if not counts.can_score:
        return None, {}
    sums = {}
    for site, (response, curves) in predictions.items():
        horizon = Horizon.at_site(response, outcome.horizon, counts.censoring(outcome))
        sums[site] = ValidationSums(
            RatioSums.of(response, curves, horizon),
            CalibrationSums.of(response, curves, horizon, counts.cuts),
        )
    by_site = {site: own.ratios.measures() for site, own in sums.items() if own_counts[site].can_score}
    return _total(list(sums.values())).performance(counts.patients, held_out=True), by_site


def _total(replies: list[Reply]) -> Reply:
    return unflatten(replies[0], np.sum([flatten(reply) for reply in replies], axis=0))
